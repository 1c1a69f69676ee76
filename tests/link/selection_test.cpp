// BRAID_DEVICES: its syntax, its defaults, the order of the links and the errors.

#include "tests/link/selection.hpp"

#include <sys/mman.h>

#include "driver/registration_cache.hpp"

namespace braid::driver {
namespace {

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

TEST_F(Selecting, WhatWasAskedForMustOpen) {
    const auto failure = [&](std::string_view devices, std::string_view listen = "") {
        return rig::error_of(Status::device_error, [&] { opened(devices, listen); });
    };
    add_nics(efa, 2, 0);
    refuse_to_open(efa, {"nic1"});
    EXPECT_EQ(failure("efa,efa:nic1"), "nic1 is full");
    refuse_to_open(efa, {"nic0", "nic1"});
    EXPECT_EQ(failure(""), "nic0 is full");
    EXPECT_EQ(failure("efa,udp"), "nic0 is full");
    EXPECT_EQ(opened("", "0.0.0.0:7"), (Names{"udp:enP1s0 on 0.0.0.0:7", "shm"}));
    refuse_to_open(efa, {});
    refuse_to_open(udp, {"enP1s0"});
    EXPECT_EQ(failure("", "0.0.0.0:7"), "enP1s0 is full");
}

TEST_F(Selecting, CachedRegistrationsMakeRoomForALink) {
    const auto cache = RegistrationCache::share();
    constexpr std::size_t size = 1 << 20;
    void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ASSERT_NE(cache->acquire({static_cast<std::byte*>(pages), size}, size), nullptr);

    add_nics(efa, 1, 0);
    int attempts = 0;
    efa.before_open = [&](const std::string& /*name*/) {
        if (++attempts != 2) throw Error(Status::out_of_memory, "memlock");
    };
    EXPECT_EQ(opened("efa:nic0"), Names{"efa:nic0"});
    EXPECT_EQ(rig::error_of(Status::out_of_memory, [&] { opened("efa:nic0"); }), "memlock");
    EXPECT_EQ(attempts, 3) << "an empty cache is no reason to try again";
    munmap(pages, size);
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
              "BRAID_DEVICES: verbs:nic8 is one too many; an endpoint has at most 8 devices besides shm");
    EXPECT_EQ(opened("shm," + devices.substr(0, devices.find("verbs:nic8"))).size(), 9U);
}

}  // namespace
}  // namespace braid::driver
