// BRAID_DEVICES, over drivers whose devices are made up.

#include "driver/selection.hpp"

#include <sched.h>

#include "tests/link/rig.hpp"

namespace braid::driver {
namespace {

using Names = std::vector<std::string>;

/// Remembers how it was opened, in its traits.
class FakeLink final : public Link {
public:
    explicit FakeLink(Traits traits) : traits_(std::move(traits)) {}

    const Traits& traits() const noexcept override { return traits_; }
    Status connect(const Locator&, std::uint32_t, Route&) noexcept override { return Status::unreachable; }
    void disconnect(Route) noexcept override {}
    std::size_t send(Route, std::span<const Outgoing>) noexcept override { return 0; }
    Events poll() noexcept override { return {}; }
    Duration arm() noexcept override { return forever; }
    int descriptor() const noexcept override { return -1; }

private:
    Traits traits_;
};

struct FakeDriver final : Driver {
    FakeDriver(std::string_view own_kind, std::vector<Device> own_devices)
        : name(own_kind), devices(std::move(own_devices)) {}

    std::string_view kind() const override { return name; }
    std::vector<Device> discover() const override { return devices; }

    std::vector<std::string_view> option_names() const override {
        if (name != "udp") return {};
        return {"mtu", "offload"};
    }

    std::unique_ptr<Link> open(const DeviceSpec& spec, const LinkRequest& request) const override {
        std::string opened = spec.name.empty() ? spec.kind : spec.kind + ':' + spec.name;
        for (const auto& [option, value] : spec.options) opened.append("+" + option).append("=" + value);
        if (request.listen) opened += " on " + to_string(*request.listen);
        return std::make_unique<FakeLink>(Traits{.device = opened});
    }

    std::string_view name;
    std::vector<Device> devices;
};

int this_node() {
    unsigned cpu = 0;
    unsigned node = 0;
    getcpu(&cpu, &node);
    return static_cast<int>(node);
}

class Selecting : public ::testing::Test {
protected:
    Names opened(std::string_view devices, std::string_view listen = "") const {
        Names names;
        LinkRequest request{parse_locator(listen)};
        const Selection selection = select_devices(drivers, devices, request.listen);
        for (const LinkChoice& choice : selection.links) {
            names.push_back(choice.open(std::exchange(request, {}))->traits().device);
        }
        if (selection.open_local) names.emplace_back("shm");
        return names;
    }

    std::string reason(std::string_view devices, std::string_view name) const {
        for (const Device& device : survey(drivers, devices)) {
            if (device.name == name) return device.chosen ? "chosen" : device.reason;
        }
        return "not listed";
    }

    std::string error(Status status, std::string_view devices) const {
        return rig::error_of(status, [&] { survey(drivers, devices); });
    }

    static void add_nics(FakeDriver& driver, int count, int node) {
        for (int i = 0; i < count; ++i) {
            const std::string name =
                std::string(driver.name) + ":nic" + std::to_string(driver.devices.size());
            driver.devices.push_back({.name = name, .numa_node = node});
        }
    }

    FakeDriver shm{"shm", {{.name = "shm"}}};
    FakeDriver efa{"efa", {}};
    FakeDriver verbs{"verbs", {}};
    FakeDriver udp{"udp",
                   {{.name = "udp:eth9", .usable = false, .reason = "it is down"},
                    {.name = "udp:enP1s0"},
                    {.name = "udp:eth1"},
                    {.name = "udp:lo"}}};
    FakeDriver dpdk{"dpdk", {{.name = "dpdk:0000:00:06.0", .address = "10.9.8.7"}}};
    std::array<const Driver*, 5> drivers = {&shm, &efa, &verbs, &udp, &dpdk};
};

TEST_F(Selecting, UnsetMeansShmAndTheBestNetwork) {
    EXPECT_EQ(opened(" "), (Names{"udp:enP1s0", "shm"}));
    add_nics(verbs, 1, -1);
    EXPECT_EQ(opened(""), (Names{"verbs:nic0", "shm"}));
    add_nics(efa, 1, -1);
    EXPECT_EQ(opened(""), (Names{"efa:nic0", "shm"}));
    efa.devices[0].usable = false;
    EXPECT_EQ(opened(""), (Names{"verbs:nic0", "shm"}));
}

TEST_F(Selecting, DpdkIsNeverChosenUnasked) {
    udp.devices.clear();
    EXPECT_EQ(opened(""), Names{"shm"});
    EXPECT_EQ(reason("", "dpdk:0000:00:06.0"), "used only when BRAID_DEVICES names it");
}

TEST_F(Selecting, RailsAreTheNicsOfThisNumaNode) {
    cpu_set_t here{};
    CPU_SET(sched_getcpu(), &here);
    ASSERT_EQ(sched_setaffinity(0, sizeof here, &here), 0);

    add_nics(efa, 5, this_node() + 1);
    EXPECT_EQ(opened("efa"), (Names{"efa:nic0", "efa:nic1", "efa:nic2", "efa:nic3"}));
    EXPECT_EQ(reason("", "efa:nic4"), "only 4 rails are chosen unasked");
    add_nics(efa, 2, this_node());
    EXPECT_EQ(opened(""), (Names{"efa:nic5", "efa:nic6", "shm"}));
    EXPECT_TRUE(reason("", "efa:nic0").starts_with("not on this thread's NUMA node"));
    EXPECT_EQ(opened("efa:nic0"), Names{"efa:nic0"});
}

TEST_F(Selecting, EveryDeviceIsListedWithItsReason) {
    add_nics(verbs, 1, -1);
    EXPECT_EQ(reason("", "verbs:nic0"), "chosen");
    EXPECT_EQ(reason("", "udp:eth1"), "verbs is preferred");
    EXPECT_EQ(reason("", "udp:eth9"), "it is down");
    EXPECT_EQ(reason("udp", "udp:eth1"), "udp:enP1s0 is preferred");
    EXPECT_EQ(reason("udp", "shm"), "not in BRAID_DEVICES");
    const std::vector<Device> all = survey(drivers, "udp:lo");
    ASSERT_EQ(all.size(), 7U);
    EXPECT_EQ(all[0].name, "udp:lo");
}

TEST_F(Selecting, SpacesCaseAndRepeatsAreForgiven) {
    EXPECT_EQ(opened(" SHM , Udp : ENP1S0 + MTU = 1400 +offload=OFF,, shm,"),
              (Names{"udp:enP1s0+mtu=1400+offload=off", "shm"}));
    EXPECT_EQ(opened("udp+mtu=1400"), Names{"udp:enP1s0+mtu=1400"});
    EXPECT_EQ(opened("DPDK:0000:00:06.0"), Names{"dpdk:0000:00:06.0"});
}

TEST_F(Selecting, TheBestNetworkIsHomeAndRailsKeepTheirOrder) {
    add_nics(verbs, 1, -1);
    EXPECT_EQ(opened("shm,udp:lo,udp:eth1,verbs"), (Names{"verbs:nic0", "udp:lo", "udp:eth1", "shm"}));
}

TEST_F(Selecting, TheListeningLinkIsHome) {
    add_nics(verbs, 1, -1);
    EXPECT_EQ(opened("", "0.0.0.0:7"), (Names{"udp:enP1s0 on 0.0.0.0:7", "verbs:nic0", "shm"}));
    EXPECT_EQ(opened("udp:eth1,udp:lo", "0.0.0.0:7"), (Names{"udp:eth1 on 0.0.0.0:7", "udp:lo"}));
    EXPECT_EQ(opened("udp:eth1,udp:lo", "127.0.0.1:7"), (Names{"udp:lo on 127.0.0.1:7", "udp:eth1"}));
    EXPECT_EQ(opened("udp:eth1", "127.0.0.1:7"), (Names{"udp:lo on 127.0.0.1:7", "udp:eth1"}));
    EXPECT_EQ(opened("udp+mtu=1400", "127.0.0.1:7"), Names{"udp:lo+mtu=1400 on 127.0.0.1:7"});
    EXPECT_EQ(opened("shm", "127.0.0.1:7"), (Names{"udp:lo on 127.0.0.1:7", "shm"}));
    EXPECT_EQ(opened("dpdk", "10.9.8.7:7"), Names{"dpdk:0000:00:06.0 on 10.9.8.7:7"});
    EXPECT_TRUE(
        rig::error_of(Status::invalid_argument, [&] {
            opened("udp", "203.0.113.9:7");
        }).starts_with("cannot listen on 203.0.113.9: it is not an address of this host, which has "));
}

TEST_F(Selecting, OnlyEqualDevicesOptionsAndAddressesShareALink) {
    const auto key = [&](std::string_view devices, std::string_view listen = "") {
        return select_devices(drivers, devices, parse_locator(listen)).links.at(0).key;
    };
    EXPECT_EQ(key("udp"), key("shm, UDP:enp1s0"));
    EXPECT_NE(key("udp"), key("udp:eth1"));
    EXPECT_NE(key("udp"), key("udp+mtu=1400"));
    EXPECT_EQ(key("udp:lo", "127.0.0.1:7"), key("udp:lo", "127.0.0.1:8"));
    EXPECT_NE(key("udp:lo", "127.0.0.1:7"), key("udp:lo", "127.0.0.2:7"));
}

TEST_F(Selecting, AnErrorNamesTheMistakeAndTheChoices) {
    EXPECT_EQ(
        error(Status::invalid_argument, "shm,tcp:eth0"),
        "BRAID_DEVICES: 'tcp' is no kind of device in this build; the choices are shm, efa, verbs, udp, "
        "dpdk");
    EXPECT_EQ(error(Status::device_error, "udp:eth7"),
              "BRAID_DEVICES: there is no device 'udp:eth7'; the choices are udp:enP1s0, udp:eth1, udp:lo");
    EXPECT_EQ(error(Status::device_error, "udp:eth9"), "BRAID_DEVICES: udp:eth9 cannot be used: it is down");
    EXPECT_EQ(error(Status::device_error, "efa"), "BRAID_DEVICES: this host has no usable efa device");
    EXPECT_EQ(error(Status::invalid_argument, "udp:lo+speed=9"),
              "BRAID_DEVICES: udp has no option 'speed'; the choices are mtu, offload");
    EXPECT_EQ(error(Status::invalid_argument, "shm+mtu=9"),
              "BRAID_DEVICES: shm has no option 'mtu'; it takes none");
    EXPECT_EQ(error(Status::invalid_argument, "udp+mtu"),
              "BRAID_DEVICES: the option 'mtu' needs a value: +mtu=VALUE");
    EXPECT_EQ(error(Status::invalid_argument, "udp+mtu=1+mtu=2"),
              "BRAID_DEVICES: the option 'mtu' is given twice");
    EXPECT_TRUE(error(Status::invalid_argument, ",").starts_with("BRAID_DEVICES: ',' names no device"));
}

TEST_F(Selecting, TheNumberOfLinksIsLimited) {
    add_nics(verbs, 9, -1);
    std::string devices;
    for (const Device& device : verbs.devices) devices += device.name + ',';
    EXPECT_EQ(error(Status::invalid_argument, devices),
              "BRAID_DEVICES: verbs:nic8 is one too many; an endpoint has at most 8 devices");
}

}  // namespace
}  // namespace braid::driver
