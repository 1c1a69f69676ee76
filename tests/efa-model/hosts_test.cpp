// What a host is made of, and what its processes share.
#include "tests/support/hosts.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <set>

#include "tests/efa-model/nic.hpp"
#include "tests/gpu-model/cuda.hpp"
#include "tests/support/log.hpp"

namespace braid::test {
namespace {

namespace fs = std::filesystem;
using Gpus = ModelTest;
using Hosts = ModelTest;

fs::path sysfs_of(int devices, int nodes) {
    setenv("EFA_MODEL_DEVICES", std::to_string(devices).c_str(), 1);
    setenv("EFA_MODEL_NODES", std::to_string(nodes).c_str(), 1);
    const fs::path root = getenv("SYSFS_PATH");
    unsetenv("EFA_MODEL_DEVICES");
    unsetenv("EFA_MODEL_NODES");
    return root;
}

std::string line_of(const fs::path& file) {
    std::string line;
    EXPECT_TRUE(std::getline(std::ifstream(file), line)) << file;
    return line;
}

fs::path pci_device(const fs::path& root, int device) {
    return fs::canonical(root / "class/infiniband" / ("efa_" + std::to_string(device)) / "device");
}

fs::path switch_of(const fs::path& device) {
    return device.parent_path().parent_path();
}

fs::path switch_of(const fs::path& root, int device) {
    return switch_of(pci_device(root, device));
}

std::string cpus_of(const fs::path& root, int node) {
    return line_of(root / "devices/system/node" / ("node" + std::to_string(node)) / "cpulist");
}

std::uint32_t device_id(const Nic& nic) {
    ibv_device_attr attributes{};
    EXPECT_EQ(ibv_query_device(nic.context, &attributes), 0);
    return attributes.vendor_part_id;
}

TEST_F(Hosts, FourDevicesShareASwitchAndNodesShareThemEvenly) {
    const fs::path root = sysfs_of(32, 2);
    EXPECT_EQ(fs::relative(pci_device(root, 5), root),
              "devices/pci0000:08/0000:08:00.0/0000:09:00.0/0000:0a:01.0/0000:0c:00.0");
    std::set<fs::path> switches;
    for (int device = 0; device < 32; ++device) {
        switches.insert(switch_of(root, device));
        EXPECT_EQ(switch_of(root, device), switch_of(root, device / 4 * 4));
        EXPECT_EQ(line_of(pci_device(root, device) / "numa_node"), std::to_string(device / 16));
        EXPECT_EQ(line_of(pci_device(root, device) / "local_cpulist"), cpus_of(root, device / 16));
    }
    EXPECT_EQ(switches.size(), 8u);

    const fs::path small = sysfs_of(4, 2);
    EXPECT_EQ(switch_of(small, 0), switch_of(small, 1));
    EXPECT_NE(switch_of(small, 1), switch_of(small, 2));
}

TEST_F(Hosts, HwlocFindsTheNicsAmongThisMachinesDevices) {
    const fs::path devices = getenv("HWLOC_FSROOT") / fs::path("sys/bus/pci/devices");
    const fs::path nic = pci_device(getenv("SYSFS_PATH"), 0).filename();
    EXPECT_EQ(line_of(devices / nic / "vendor"), "0x1d0f");
    std::error_code has_no_pci;
    for (const auto& real : fs::directory_iterator("/sys/bus/pci/devices", has_no_pci)) {
        EXPECT_TRUE(fs::exists(devices / real.path().filename())) << real;
    }
    EXPECT_TRUE(fs::equivalent(getenv("HWLOC_FSROOT") / fs::path("sys/devices"), "/sys/devices"));
    EXPECT_STREQ(getenv("HWLOC_THISSYSTEM"), "1");

    setenv("HWLOC_XMLFILE", "own.xml", 1);
    EXPECT_EQ(getenv("HWLOC_FSROOT"), nullptr);
    EXPECT_EQ(getenv("HWLOC_THISSYSTEM"), nullptr);
    unsetenv("HWLOC_XMLFILE");
}

TEST_F(Hosts, NodesShareTheCpusOfThisMachine) {
    EXPECT_EQ(cpus_of(sysfs_of(1, 1), 0), line_of("/sys/devices/system/cpu/online"));
    const fs::path root = sysfs_of(1, 32);
    std::set<std::string> lists;
    for (int node = 0; node < 32; ++node) lists.insert(cpus_of(root, node));
    lists.erase("");
    EXPECT_EQ(std::ssize(lists), std::min(32L, sysconf(_SC_NPROCESSORS_ONLN)));
    EXPECT_TRUE(cpus_of(root, 0).starts_with("0"));
}

TEST_F(Hosts, APeerInAnotherZoneGetsNoAddressHandle) {
    Nic nic({.settings = {{"DEVICES", "2"}, {"ZONE", "7,0"}}});
    const Nic near({.host = 1, .settings = {{"ZONE", "7"}}});
    const Nic far({.host = 2});
    EXPECT_EQ(nic.create_handle(far.card().gid), nullptr);
    EXPECT_EQ(errno, EINVAL);
    near.receive({near.slice(0, 8)});
    nic.send(nic.meet(near.card()), {nic.slice(0, 8)});
    EXPECT_EQ(nic.outcome(), 0u);

    const std::string message =
        log_of([&] { EXPECT_EQ(open_device({.settings = {{"ZONE", "1,2"}}}), nullptr); });
    EXPECT_NE(message.find("EFA_MODEL_ZONE has 2 numbers"), std::string::npos) << message;
}

TEST_F(Hosts, ReadsFailBetweenTheFirstGenerationAndLaterOnes) {
    EXPECT_EQ(device_id(Nic()), 0xefa1u);
    EXPECT_EQ(device_id(Nic({.settings = {{"CAPS", "sub-cqs"}}})), 0xefa0u);
    for (const std::uint32_t own : {0, 1, 3}) {
        for (const std::uint32_t other : {0, 2}) {
            Nic reader({.settings = {{"GENERATION", std::to_string(own)}}});
            Nic owner({.host = 1, .settings = {{"GENERATION", std::to_string(other)}}});
            EXPECT_EQ(device_id(reader), 0xefa0 + own);
            owner.meet(reader.card());
            const Peer peer = reader.meet(owner.card());
            reader.read(peer, reader.slice(0, 8));
            EXPECT_EQ(reader.outcome(), (own == 0) == (other == 0) ? 0u : feature_mismatch);
            owner.receive({owner.slice(0, 8)});
            reader.send(peer, {reader.slice(0, 8)});
            EXPECT_EQ(reader.outcome(), 0u);
        }
    }
}

TEST_F(Hosts, LimitsHoldAcrossProcessesAndAKilledOneGivesItsShareBack) {
    run_hosts(2, [](Host& host) {
        Nic nic({.settings = {{"LIMITS", "pd=2,ah=2,pages=3"}}, .memory = 4096});
        nic.meet(nic.card());
        const Mapping pages(8192);
        host.barrier();
        if (host.index() == 1) return host.await(0);

        const auto expect_full = [](const void* made) {
            EXPECT_EQ(errno, ENOMEM);
            EXPECT_EQ(made, nullptr);
        };
        expect_full(ibv_alloc_pd(nic.context));
        expect_full(nic.create_handle(nic.card().gid));
        expect_full(ibv_reg_mr(nic.domain, pages.data() + 4095, 2, 0));
        const Nic other_host({.host = 1, .settings = {{"LIMITS", "pd=1"}}});

        host.kill(1);
        for (int round = 0; round < 2; ++round) {
            ibv_pd* domain = ibv_alloc_pd(nic.context);
            ibv_ah* handle = nic.create_handle(nic.card().gid);
            ibv_mr* region = ibv_reg_mr(nic.domain, pages.data() + 4095, 2, 0);
            ASSERT_TRUE(domain && handle && region);
            // Pages that are registered twice count twice.
            expect_full(ibv_reg_mr(nic.domain, pages.data(), 1, 0));
            ibv_dereg_mr(region);
            ibv_destroy_ah(handle);
            ibv_dealloc_pd(domain);
        }
    });
}

/// Sends from two devices, and keeps them open until the pipe is closed. The devices are on two hosts, since
/// libibverbs caches its list, which has one device.
[[noreturn]] void send_twice_and_wait(const Card& to, int pipe) try {
    Nic first({.host = 1, .memory = 4096});
    Nic second({.host = 2, .memory = 4096});
    for (Nic* nic : {&first, &second}) nic->send(nic->meet(to), {nic->slice(0, 8)});
    char byte = 0;
    _exit(static_cast<int>(read(pipe, &byte, 1)));
} catch (...) {
    _exit(1);
}

// run_hosts would need a socket for each pair of them.
TEST_F(Hosts, OneHasRoomFor192ProcessesWithTwoQueuePairsEach) {
    static constexpr std::uint32_t processes = 192;
    run_hosts(1, [](Host&) {
        const Nic receiver({.depth = 512, .completions = 512});
        const Card card = receiver.card();
        for (std::uint32_t i = 0; i < 2 * processes; ++i) receiver.receive({receiver.slice(0, 8)});
        int ends[2];
        ASSERT_EQ(pipe(ends), 0);
        for (std::uint32_t i = 0; i < processes; ++i) {
            if (fork() != 0) continue;
            close(ends[1]);
            send_twice_and_wait(card, ends[0]);
        }
        std::set<std::uint32_t> queue_pairs;
        for (std::uint32_t i = 0; i < 2 * processes; ++i) queue_pairs.insert(receiver.next().src_qp);
        EXPECT_EQ(queue_pairs.size(), processes);
        close(ends[1]);
        for (int status = 0; wait(&status) > 0;) EXPECT_EQ(status, 0);
    });
}

TEST_F(Hosts, TheDefaultLimits) {
    const Nic nic;
    ibv_device_attr limits{};
    ASSERT_EQ(ibv_query_device(nic.context, &limits), 0);
    EXPECT_EQ(limits.max_qp, 256);
    EXPECT_EQ(limits.max_pd, 256);
    EXPECT_EQ(limits.max_ah, 1024);
    efadv_device_attr offered{};
    ASSERT_EQ(efadv_query_device(nic.context, &offered, sizeof offered), 0);
    EXPECT_EQ(offered.inline_buf_size, 32);
    ibv_qp_init_attr wide{
        .send_cq = nic.queue, .recv_cq = nic.queue, .cap = {1, 1, 1, 1, 33}, .qp_type = IBV_QPT_UD};
    EXPECT_EQ(ibv_create_qp(nic.domain, &wide), nullptr);
}

/// Sets up a host, and returns each GPU's folder in sysfs, by the address that CUDA gives it.
std::vector<fs::path> gpus_of_host(int nics, int nodes, int gpus) {
    setenv("EFA_MODEL_DEVICES", std::to_string(nics).c_str(), 1);
    setenv("EFA_MODEL_NODES", std::to_string(nodes).c_str(), 1);
    setenv("EFA_MODEL_GPUS", std::to_string(gpus).c_str(), 1);
    setenv("GPU_MODEL", ("gpus=" + std::to_string(gpus)).c_str(), 1);
    cuda::start();
    std::vector<fs::path> folders;
    for (int gpu = 0; gpu < gpus; ++gpu) {
        char address[16] = {};
        cuda::must(cuda::cuDeviceGetPCIBusId(address, sizeof address, gpu));
        for (char& letter : address) letter = static_cast<char>(std::tolower(letter));
        folders.push_back(fs::canonical(getenv("SYSFS_PATH") / fs::path("bus/pci/devices") / address));
        EXPECT_EQ(line_of(folders.back() / "vendor"), "0x10de");
        EXPECT_EQ(line_of(folders.back() / "class"), "0x030200");
    }
    return folders;
}

TEST_F(Gpus, ShareASwitchWithFourNicsAsOnAP5) {
    run_hosts(1, [](Host&) {
        const std::vector<fs::path> gpus = gpus_of_host(32, 2, 8);
        const fs::path root = getenv("SYSFS_PATH");
        for (int nic = 0; nic < 32; ++nic) {
            EXPECT_EQ(switch_of(root, nic), switch_of(gpus[nic / 4]));
            EXPECT_EQ(line_of(gpus[nic / 4] / "numa_node"), std::to_string(nic / 16));
        }

        // hwloc sees the bridges, and /sys has what hwloc sees.
        const fs::path bridge = switch_of(gpus[7]).filename();
        EXPECT_TRUE(fs::exists(getenv("HWLOC_FSROOT") / fs::path("sys/bus/pci/devices") / bridge / "config"));
        EXPECT_EQ(line_of("/sys/bus/pci/devices" / bridge / "max_link_width"), "16");
    });
}

TEST_F(Gpus, OutnumberTheSwitchesWithoutClashing) {
    run_hosts(1, [](Host&) {
        std::map<fs::path, std::set<fs::path>> by_switch;
        for (const fs::path& gpu : gpus_of_host(2, 2, 16)) by_switch[switch_of(gpu)].insert(gpu.filename());
        EXPECT_EQ(by_switch.size(), 2u);
        for (const auto& [pcie_switch, gpus] : by_switch) EXPECT_EQ(gpus.size(), 8u) << pcie_switch;
    });
}

}  // namespace
}  // namespace braid::test
