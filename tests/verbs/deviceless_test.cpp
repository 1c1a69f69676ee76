// What can be checked without an RDMA device, InfiniBand's addressing included.

#include <arpa/inet.h>

#include "tests/link/rig.hpp"
#include "verbs/addressing.hpp"
#include "verbs/context.hpp"
#include "verbs/driver.hpp"
#include "verbs/eviction_budget.hpp"
#include "verbs/flow_labels.hpp"
#include "verbs/options.hpp"
#include "verbs/rc_handshake.hpp"

namespace braid::verbs {
namespace {

using driver::rig::error_of;
using testing::IsSubstring;

ibv_gid gid(const char* text) {
    ibv_gid parsed{};
    EXPECT_EQ(inet_pton(AF_INET6, text, parsed.raw), 1);
    return parsed;
}

UdAddress roce(const char* text) {
    return {.network = Network::roce_ipv4, .gid = gid(text), .queue_pair = 0x12'3456, .qkey = 0x7654'3210};
}

UdAddress infiniband(const char* text, std::uint16_t lid) {
    return {.network = Network::infiniband, .gid = gid(text), .lid = lid, .queue_pair = 0x48, .qkey = 1};
}

TEST(Locator, HasAFixedLayout) {
    EXPECT_EQ(to_string(infiniband("fe80::2:c903:1:2", 0x0a0b).to_locator()),
              "verbs:01"
              "fe800000000000000002c90300010002"
              "0a0b"
              "00000048"
              "00000001");
    const driver::Locator locator = roce("::ffff:10.0.0.1").to_locator();
    EXPECT_EQ(UdAddress::from_locator(locator).value().to_locator(), locator);
}

TEST(Locator, MustNameOneQueuePairOfOnePort) {
    const auto refused = [](const std::function<void(UdAddress&)>& spoil) {
        UdAddress address = roce("::ffff:10.0.0.1");
        spoil(address);
        return !UdAddress::from_locator(address.to_locator());
    };
    EXPECT_FALSE(refused([](UdAddress&) {}));
    EXPECT_TRUE(refused([](UdAddress& address) { address.network = {}; }));
    EXPECT_TRUE(refused([](UdAddress& address) { address.queue_pair = 1; }));
    EXPECT_TRUE(refused([](UdAddress& address) { address.queue_pair = 0xff'ffff; }));
    EXPECT_TRUE(refused([](UdAddress& address) { address.qkey = 0x8001'0000; }));
    EXPECT_TRUE(refused([](UdAddress& address) { address.lid = 7; }));
    EXPECT_TRUE(refused([](UdAddress& address) { address.gid = gid("::ffff:224.0.0.1"); }));
    EXPECT_TRUE(refused([](UdAddress& address) { address = infiniband("fe80::1", 0); }));
    EXPECT_TRUE(refused([](UdAddress& address) { address = infiniband("fe80::1", 0xc001); }));

    driver::Locator other_family = roce("::ffff:10.0.0.1").to_locator();
    other_family.family = driver::Family::efa;
    EXPECT_FALSE(UdAddress::from_locator(other_family));
}

TEST(Affinity, PairsRailsBySubnetAndKeepsNetworksApart) {
    const UdAddress here = roce("::ffff:10.0.1.1");
    EXPECT_GT(affinity(here, roce("::ffff:10.0.1.200")), affinity(here, roce("::ffff:10.0.2.1")));
    EXPECT_GT(affinity(here, roce("::ffff:192.168.0.1")), 0);
    EXPECT_EQ(affinity(here, infiniband("fe80::1", 1)), 0);
    EXPECT_GT(affinity(infiniband("fe80::1", 1), infiniband("fe80::f:2", 2)), 0);
    EXPECT_EQ(affinity(infiniband("fe80::1", 1), infiniband("fec0::2", 2)), 0);
}

TEST(Gid, TheMostRoutableIsChosen) {
    // Best last.
    std::vector<ibv_gid_entry> table = {
        {.gid = gid("fe80::1"), .gid_type = IBV_GID_TYPE_ROCE_V1},
        {.gid = gid("::ffff:10.0.0.1"), .gid_type = IBV_GID_TYPE_ROCE_V1},
        {.gid = gid("fe80::1"), .gid_type = IBV_GID_TYPE_ROCE_V2},
        {.gid = gid("::ffff:169.254.0.1"), .gid_type = IBV_GID_TYPE_ROCE_V2},
        {.gid = gid("fd00::1"), .gid_type = IBV_GID_TYPE_ROCE_V2},
        {.gid = gid("::ffff:10.0.0.1"), .gid_type = IBV_GID_TYPE_ROCE_V2},
    };
    for (; !table.empty(); table.pop_back()) EXPECT_EQ(most_routable(table), &table.back());
    EXPECT_EQ(most_routable(table), nullptr);
}

TEST(Partition, TheFirstWithFullMembershipIsChosen) {
    const auto best = [](const std::vector<std::uint16_t>& keys) { return best_partition(keys); };
    EXPECT_EQ(best({0xffff, 0x8001}), 0U);
    EXPECT_EQ(best({0x7fff, 0, 0x8000, 0x8002, 0x8003}), 3U);
    EXPECT_EQ(best({0, 0x8000, 0x0005, 0x7fff}), 2U);
    EXPECT_EQ(best({}), 0U);
}

TEST(TrafficClass, IsThePortsOwnOrDscp26) {
    EXPECT_EQ(default_traffic_class("Global tclass=160"), 160U);
    EXPECT_EQ(default_traffic_class("Global tclass=0\n"), 0U);
    for (const char* none : {"", "Global tclass=-1", "Global tclass=256", "src_ip=10.0.0.1,tclass=8"}) {
        EXPECT_EQ(default_traffic_class(none), 106U) << none;
    }
}

TEST(FlowLabels, EachGivesAUdpPortOfItsOwn) {
    std::set<std::uint16_t> ports;
    for (unsigned i = 0; i < 16'000; ++i) {
        const std::uint32_t label = i < driver::max_paths ? flow_label_of_path(i) : new_flow_label();
        ASSERT_NE(label, 0U);
        ports.insert(ibv_flow_label_to_udp_sport(label));
    }
    EXPECT_EQ(ports.size(), 16'000U);
}

TEST(EvictionBudget, AllowsABurstAndThenOneInEachInterval) {
    EvictionBudget budget;
    const auto allowed_at = [&](Duration time) {
        int count = 0;
        while (count < 1000 && budget.take(Time(std::chrono::hours(1) + time))) ++count;
        return count;
    };
    EXPECT_EQ(allowed_at({}), EvictionBudget::burst);
    EXPECT_EQ(allowed_at(3 * EvictionBudget::interval), 3);
    EXPECT_EQ(allowed_at(std::chrono::hours(1)), EvictionBudget::burst);
}

TEST(Grh, OnlyCongestionExperiencedCounts) {
    for (const unsigned ecn : {0, 1, 2, 3}) {
        std::array<std::byte, grh_size> v4{};
        v4[20] = std::byte{0x45};
        v4[21] = static_cast<std::byte>(0xb8 | ecn);
        EXPECT_EQ(has_congestion_mark(Network::roce_ipv4, v4), ecn == 3);

        const std::array<std::byte, grh_size> v6{std::byte{0x6b}, static_cast<std::byte>(0x8f | ecn << 4)};
        EXPECT_EQ(has_congestion_mark(Network::roce_ipv6, v6), ecn == 3);
        EXPECT_FALSE(has_congestion_mark(Network::infiniband, v6));
    }
}

TEST(Handshake, HasAFixedLayout) {
    const Handshake handshake{.step = Handshake::accept,
                              .ticket = 3,
                              .attempt = 4,
                              .queue_pair = 5,
                              .first_sequence = 6,
                              .mtu = IBV_MTU_256,
                              .reads_in_flight = 7,
                              .qkey = 8};
    EXPECT_EQ(handshake.encode(), (Handshake::Words{htonl(2), htonl(3), htonl(4), htonl(5), htonl(6),
                                                    htonl(1), htonl(7), htonl(8)}));
    EXPECT_EQ(window_key(0xaabb'ccdd, 0x1122'3344), 0xaabb'ccdd'1122'3344U);
}

TEST(Handshake, IsRefusedUnlessEveryFieldIsInRange) {
    const Handshake sound{Handshake::accept, 0xdead'beef, 7, 0x11, 0xab'cdef, IBV_MTU_4096, 16};
    const Handshake::Words words = sound.encode();
    const ConstBytes bytes = std::as_bytes(std::span(words));
    EXPECT_EQ(bytes[4], std::byte{0xde});
    EXPECT_EQ(Handshake::decode(bytes).value().encode(), words);
    EXPECT_FALSE(Handshake::decode(bytes.first(bytes.size() - 1)));

    for (const auto field : {&Handshake::step, &Handshake::queue_pair, &Handshake::first_sequence,
                             &Handshake::mtu, &Handshake::reads_in_flight}) {
        Handshake spoiled = sound;
        spoiled.*field = 1 << 24;
        const Handshake::Words spoiled_words = spoiled.encode();
        EXPECT_FALSE(Handshake::decode(std::as_bytes(std::span(spoiled_words))));
    }
}

TEST(Options, AWrongValueIsNamedWithTheRange) {
    const auto parse = [](const char* name, const char* value) {
        return Options::parse({.kind = "verbs", .name = "mlx5_0", .options = {{name, value}}});
    };
    EXPECT_EQ(parse("rc", "0").rc, 0U);
    EXPECT_PRED_FORMAT2(IsSubstring, "it must be on or off",
                        error_of(Status::invalid_argument, [&] { parse("relaxed", "1"); }));
    EXPECT_EQ(error_of(Status::invalid_argument, [&] { parse("paths", "17"); }),
              "BRAID_DEVICES: the option 'paths' of verbs:mlx5_0 is '17'; it must be a number from 1 to 16");
    EXPECT_PRED_FORMAT2(IsSubstring, "'rc' of verbs:mlx5_0 is 'off'",
                        error_of(Status::invalid_argument, [&] { parse("rc", "off"); }));
}

TEST(HcaPort, SpeedIsLanesTimesTheirRate) {
    EXPECT_EQ(bits_per_second({.active_width = 2, .active_speed = 64}), 200'000'000'000U);
    EXPECT_EQ(bits_per_second({.active_width = 16, .active_speed = 128}), 200'000'000'000U);
    EXPECT_EQ(bits_per_second({}), 0U);
}

TEST(Discovery, ReadsSysfsAndLeavesEfaAlone) {
    std::string root = testing::TempDir() + "sysfs-XXXXXX";
    ASSERT_NE(mkdtemp(root.data()), nullptr);
    const std::string make = "cd '" + root + R"(' &&
        mkdir -p 0000:3b:00.0 0000:00:06.0 class/infiniband/made_up class/infiniband/rdmap0s6 &&
        ln -s ../../../0000:3b:00.0 class/infiniband/made_up/device &&
        ln -s ../../../0000:00:06.0 class/infiniband/rdmap0s6/device &&
        echo pci:v000015B3d0000101B >0000:3b:00.0/modalias && echo 1 >0000:3b:00.0/numa_node &&
        echo pci:v00001D0Fd0000EFA1 >0000:00:06.0/modalias && echo -1 >0000:00:06.0/numa_node)";
    EXPECT_EQ(std::system(make.c_str()), 0);
    setenv("SYSFS_PATH", root.c_str(), 1);
    const std::vector<Device> devices = driver::verbs::driver().discover();
    const std::vector<Adapter> efa = list_adapters(Kind::efa);
    unsetenv("SYSFS_PATH");
    EXPECT_EQ(std::system(("rm -r '" + root + "'").c_str()), 0);

    ASSERT_EQ(devices.size(), 1U);
    EXPECT_EQ(devices[0].name, "verbs:made_up");
    EXPECT_EQ(devices[0].pci_address, "0000:3b:00.0");
    EXPECT_EQ(devices[0].numa_node, 1);
    EXPECT_FALSE(devices[0].usable);
    EXPECT_PRED_FORMAT2(IsSubstring, "modprobe ib_uverbs", devices[0].reason);
    ASSERT_EQ(efa.size(), 1U);
    EXPECT_EQ(efa[0].label(), "efa:rdmap0s6");
    EXPECT_EQ(efa[0].numa_node, -1);
}

}  // namespace
}  // namespace braid::verbs
