// The NICs that a GPU gets, on hosts whose sysfs is made up.

#include "driver/gpus.hpp"

#include <fmt/core.h>

#include "driver/sysfs.hpp"
#include "driver/topology.hpp"
#include "tests/link/fake_sysfs.hpp"
#include "tests/link/rig.hpp"

namespace braid::driver {
namespace {

/// NICs, by the order in which they were added.
using Numbers = std::vector<int>;

class Gpus : public Sysfs {
protected:
    /// `above` is the path of its bridges.
    void add_function(const std::string& above, const std::string& address, int node, const char* vendor,
                      const char* pci_class) const {
        const std::string folder = fmt::format("devices/pci0000:00{}/{}", above, address);
        write(folder + "/vendor", vendor);
        write(folder + "/class", pci_class);
        write(folder + "/numa_node", std::to_string(node));
        create_directories(root / "bus/pci/devices");
        create_symlink(root / folder, root / "bus/pci/devices" / address);
    }

    void add_gpu(const std::string& above, const std::string& address, int node) const {
        add_function(above, address, node, "0x10de", "0x030200");
    }

    void add_nic(const std::string& above, const std::string& address, int node) {
        add_function(above, address, node, "0x1d0f", "0x020000");
        nics.push_back({.name = std::to_string(nics.size()),
                        .pci_address = address,
                        .numa_node = node,
                        .pci_bridges = sysfs::pci_bridges(address)});
    }

    /// A root port and a switch, each device behind a downstream port of its own. It takes 16 buses.
    void add_switch(int node, int gpu_count, int nic_count) {
        const int bus = 16 * ++switches;
        for (int port = 0; port < gpu_count + nic_count; ++port) {
            const std::string above = fmt::format("/0000:{:02x}:00.0/0000:{:02x}:00.0/0000:{:02x}:{:02x}.0",
                                                  bus, bus + 1, bus + 2, port);
            const std::string address = fmt::format("0000:{:02x}:00.0", bus + 3 + port);
            port < gpu_count ? add_gpu(above, address, node) : add_nic(above, address, node);
        }
    }

    NicShare share(const std::string& gpu) {
        placement.gpu = choose_gpu(gpu, std::nullopt);
        return share_nics(nics, placement);
    }

    static Numbers numbers(const std::vector<Device>& devices) {
        Numbers found;
        for (const Device& device : devices) found.push_back(std::stoi(device.name));
        return found;
    }

    Numbers chosen(int gpu) { return numbers(share(std::to_string(gpu)).chosen); }
    std::string why(int gpu) { return share(std::to_string(gpu)).chosen.at(0).why_chosen; }

    static std::string refusal(const char* setting) {
        return rig::error_of(Status::invalid_argument, [&] { choose_gpu(setting, std::nullopt); });
    }

    std::vector<Device> nics;
    Placement placement;
    int switches = 0;
};

TEST_F(Gpus, AreNvidiasDisplayControllersInPciOrder) {
    EXPECT_TRUE(list_gpus(Settings{.devices = "shm"}).empty());
    add_gpu("", "10000:01:00.0", 1);
    add_function("", "2000:01:00.0", -1, "0x10de", "0x030000");
    add_function("", "2000:01:00.1", 0, "0x10de", "0x040300");  // Its audio.
    add_function("", "0000:02:00.0", 0, "0x10de", "0x068000");  // An NVSwitch.
    add_function("", "0000:03:00.0", 0, "0x1a03", "0x030000");  // The board's own display.

    const std::vector<Gpu> gpus = list_gpus(Settings{.devices = "shm"});
    ASSERT_EQ(gpus.size(), 2U);
    EXPECT_EQ(gpus[0].pci_address, "2000:01:00.0");
    EXPECT_EQ(gpus[0].numa_node, -1);
    EXPECT_EQ(gpus[1].pci_address, "10000:01:00.0");
    EXPECT_EQ(gpus[1].numa_node, 1);
}

TEST_F(Gpus, AreNamedAsPeopleTypeThem) {
    add_gpu("", "0000:53:00.0", 0);
    add_gpu("", "0000:ca:00.0", 1);
    for (const char* setting : {"1", " 01 ", "0000:ca:00.0", "00000000:CA:00.0", " Ca:00.0 ", "ca:0"}) {
        EXPECT_EQ(choose_gpu(setting, "0000:53:00.0").value().index, 1U) << setting;
    }
    EXPECT_EQ(choose_gpu(" ", "0000:ca:00.0").value().index, 1U);
    EXPECT_FALSE(choose_gpu(" None", "0000:ca:00.0"));
    EXPECT_FALSE(choose_gpu("", std::nullopt));
    EXPECT_FALSE(choose_gpu("", "0000:99:00.0")) << "a container may hide it from sysfs";
}

TEST_F(Gpus, AWrongNameListsTheChoices) {
    EXPECT_EQ(refusal("0"), "BRAID_GPU is '0'; sysfs shows no NVIDIA GPU on this host, so unset it");
    add_gpu("", "0001:00:00.0", 0);
    add_gpu("", "0002:00:00.0", 0);
    for (const char* setting :
         {"2", "-1", "0,1", "gpu0", "00:00.0", "3:00:00.0", "1:00:00.1", "1:0:0.0.0", ":"}) {
        EXPECT_EQ(
            refusal(setting),
            fmt::format("BRAID_GPU is '{}'; the choices are 0 or 0001:00:00.0, 1 or 0002:00:00.0, and none",
                        setting));
    }
    const Settings wrong{.devices = "shm", .gpu = "2"};
    EXPECT_THROW(Domain{wrong}, Error);
    EXPECT_THROW(list_devices(wrong), Error);
    EXPECT_THROW(list_gpus(wrong), Error);
}

TEST_F(Gpus, OnAP5EachTakesTheFourNicsOfItsSwitchWhateverTheRank) {
    for (int i = 0; i < 8; ++i) add_switch(i / 4, 1, 4);
    placement.rank = {{3, 16}, "LOCAL_RANK"};
    placement.binding = {{0}, {0, 2}, {{0, 0}}};
    for (int gpu = 0; gpu < 8; ++gpu) {
        EXPECT_EQ(chosen(gpu), (Numbers{4 * gpu, 4 * gpu + 1, 4 * gpu + 2, 4 * gpu + 3}));
    }
    EXPECT_EQ(why(5), "GPU 0000:63:00.0 takes 4 of the 4 NICs below its PCIe bridge 0000:61:00.0");

    const std::vector<Device> spares = share("7").spares;
    ASSERT_EQ(spares.size(), 28U);
    for (std::size_t i = 0; i < spares.size(); ++i) EXPECT_EQ(spares[i].numa_node, i < 12 ? 1 : 0) << i;
    EXPECT_EQ(spares[0].reason, "other NICs are nearer to GPU 0000:83:00.0");
    EXPECT_EQ(numbers(share("none").chosen), (Numbers{6, 7})) << "the rank's";
}

TEST_F(Gpus, OnAP4dTwoShareTheNicOfTheirSwitch) {
    for (int i = 0; i < 4; ++i) add_switch(i / 2, 2, 1);
    for (int gpu = 0; gpu < 8; ++gpu) EXPECT_EQ(chosen(gpu), Numbers{gpu / 2});
    EXPECT_EQ(
        why(1),
        "GPU 0000:14:00.0 takes the one NIC below its PCIe bridge 0000:11:00.0; 2 GPUs are equally near");
}

TEST_F(Gpus, WithTheSwitchesHiddenNeighboursShareANicOfTheirNode) {
    for (int node = 0; node < 2; ++node) {
        const auto address = [&](int slot) { return fmt::format("0000:{}0:{:02x}.0", node + 1, slot); };
        for (int slot = 0; slot < 2; ++slot) add_nic("", address(slot), node);
        for (int slot = 2; slot < 6; ++slot) add_gpu("", address(slot), node);
    }
    for (int gpu = 0; gpu < 8; ++gpu) EXPECT_EQ(chosen(gpu), Numbers{gpu / 2});
    EXPECT_EQ(why(4), "GPU 0000:20:02.0 takes 1 of the 2 NICs on its NUMA node, 1; 4 GPUs are equally near");
}

TEST_F(Gpus, ThoseOfOneSwitchDivideItsNics) {
    add_switch(0, 2, 4);
    add_switch(0, 2, 4);
    for (int gpu = 0; gpu < 4; ++gpu) EXPECT_EQ(chosen(gpu), (Numbers{2 * gpu, 2 * gpu + 1}));
    const Device spare = share("3").spares.at(0);
    EXPECT_EQ(spare.name, "4");
    EXPECT_EQ(spare.reason, "left to others: " + why(3));
}

TEST_F(Gpus, OneWithNoNicOnItsSwitchTakesThoseOfItsNodeOrElseAny) {
    add_switch(0, 1, 2);
    add_switch(0, 1, 0);
    add_switch(1, 1, 2);
    add_switch(2, 1, 0);
    EXPECT_EQ(chosen(0), (Numbers{0, 1})) << "the nearer GPU gives up nothing";
    EXPECT_EQ(chosen(1), (Numbers{0, 1}));
    EXPECT_EQ(why(1), "GPU 0000:23:00.0 takes 2 of the 2 NICs on its NUMA node, 0");
    EXPECT_EQ(chosen(3), (Numbers{0, 1, 2, 3}));
    EXPECT_EQ(why(3), "GPU 0000:43:00.0 takes 4 of the 4 NICs of this host");
}

TEST_F(Gpus, TheDeeperOfTwoSwitchesCounts) {
    const std::string outer = "/0000:00:01.0/0000:01:00.0";
    const std::string inner = outer + "/0000:02:01.0/0000:04:00.0";
    add_nic(outer + "/0000:02:00.0", "0000:03:00.0", 0);
    add_nic(inner + "/0000:05:00.0", "0000:06:00.0", 0);
    add_gpu(inner + "/0000:05:01.0", "0000:07:00.0", 0);
    EXPECT_EQ(chosen(0), Numbers{1});
}

TEST_F(Gpus, AStorageNicIsLeftOutHoweverNear) {
    add_switch(0, 1, 1);
    add_switch(0, 0, 10);
    for (Device& nic : nics) nic.bits_per_second = nic.name == "0" ? 25 : 400;
    EXPECT_EQ(chosen(0), (Numbers{1, 2, 3, 4, 5, 6, 7, 8})) << "and eight are the most";
}

TEST_F(Gpus, EachTakesAShareOfEachSubnetNearIt) {
    add_switch(0, 2, 4);
    for (int i = 0; i < 4; ++i) nics[i].address = fmt::format("fec0:0:0:{}::{}", i / 2, i + 1);
    EXPECT_EQ(chosen(0), (Numbers{0, 2}));
    EXPECT_EQ(chosen(1), (Numbers{1, 3}));
}

}  // namespace
}  // namespace braid::driver
