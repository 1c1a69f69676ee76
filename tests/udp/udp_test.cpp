// What is special to the udp link. Runs under `netns --rails 2`.

#include <netinet/ip.h>
#include <netinet/udp.h>

#include "driver/ip/address.hpp"
#include "driver/selection.hpp"
#include "driver/udp/socket.hpp"
#include "tests/link/rig.hpp"

namespace braid::driver::rig {
namespace {

Locator at(std::string_view text) {
    return parse_locator(text).value();
}

/// The parameter is the IP version.
class Udp : public LinkPair, public ::testing::WithParamInterface<int> {
protected:
    void TearDown() override {
        for (const char* undo : {"offload on", "mtu 0 0 1500", "mark off"}) control(undo);
    }

    static std::string device(const std::string& options = "") {
        return "udp:wire0+ip=" + std::to_string(GetParam()) + options;
    }

    /// An ordinary socket beside link b.
    struct PlainSocket {
        udp::Socket socket;
        Locator locator;
    };

    PlainSocket plain_socket(std::uint16_t port) const {
        const Visit visit(1);
        const Locator locator = ip::make_locator(ip::host_of(b.traits().locator), port);
        return {udp::bound_socket({locator, 0}), locator};
    }
};

TEST_P(Udp, AGsoBatchCrossesBothKernelsAsOne) {
    open(device(), device());
    EXPECT_EQ(mtu(), GetParam() == 4 ? 1472U : 1452U);
    const Payloads batch = patterns(a.traits().path_burst / mtu(), mtu());
    EXPECT_GT(a.traits().path_burst, 60'000U);
    EXPECT_EQ(deliver(a, b, batch), 0U);
    EXPECT_EQ(a.counter("segmented_sends"), 1U);
    EXPECT_EQ(b.counter("coalesced_receives"), 1U);
}

TEST_P(Udp, OneEndMayDoWithoutOffloads) {
    open(device("+offload=off"), device());
    EXPECT_EQ(deliver(a, b, patterns(100, mtu())), 0U);
    EXPECT_EQ(deliver(b, a, patterns(100, mtu(), 100)), 0U);
    EXPECT_EQ(a.counter("segmented_sends") + a.counter("coalesced_receives"), 0U);
    EXPECT_GT(b.counter("segmented_sends"), 0U);
}

// Before Linux 6.11 the kernel refuses to segment for a device that cannot compute checksums.
TEST_P(Udp, NothingIsLostWhenTheDeviceDropsItsOffloads) {
    open(device(), device());
    control("offload off");
    EXPECT_EQ(deliver(a, b, patterns(100, mtu())), 0U);
    EXPECT_EQ(a.counter("send_errors"), 0U);
}

TEST_P(Udp, AFullWindowFitsTheReceiveQueue) {
    open(device(), device());
    control("offload off");
    const Payloads window = patterns(b.traits().max_window / mtu(), mtu());
    ASSERT_EQ(a.link->send(a.route, datagrams(window)), window.size());
    EXPECT_TRUE(poll_until([&] { return b.received.size() == window.size(); }));
    EXPECT_EQ(b.counter("dropped_queue_full"), 0U);
}

TEST_P(Udp, EachPathHasASourcePortOfItsOwn) {
    open(device("+paths=5"), device());
    const PlainSocket other = plain_socket(7001);
    Route route = 0;
    connect(a, other.locator, route);
    std::map<std::uint8_t, std::set<std::uint16_t>> ports;
    for (int i = 0; i < 200; ++i) {
        const std::uint8_t path = i % 5;
        send(a, route, datagrams({pattern(8, i)}, path));
        sockaddr_storage source{};
        socklen_t length = sizeof source;
        auto* const as_socket = reinterpret_cast<sockaddr*>(&source);
        ASSERT_TRUE(
            eventually([&] { return recvfrom(other.socket.get(), nullptr, 0, 0, as_socket, &length) == 0; }));
        ports[path].insert(ip::port_of(ip_locator(*as_socket).value()));
    }
    std::set<std::uint16_t> all;
    for (const auto& [path, used] : ports) {
        EXPECT_EQ(used.size(), 1U);
        all.insert(used.begin(), used.end());
    }
    EXPECT_EQ(all.size(), 5U);
}

TEST_P(Udp, ReportsCongestionMarks) {
    open(device(), device());
    deliver(a, b, patterns(10, 500));
    EXPECT_EQ(b.congested, 0U);
    control("mark on");
    deliver(a, b, patterns(10, 500, 10));
    deliver(a, b, patterns(1, 20, 20));
    EXPECT_EQ(b.congested, 11U);
}

TEST_P(Udp, WhatNoLongerFitsIsLostAndNotFragmented) {
    open(device(), device());
    control("mtu 0 0 1400");
    Payloads payloads = patterns(4, mtu());
    payloads.push_back(pattern(1300, 4));
    EXPECT_EQ(a.link->send(a.route, datagrams(payloads)), payloads.size());
    ASSERT_TRUE(poll_until([&] { return !b.received.empty(); }));
    settle();
    EXPECT_EQ(b.received, Payloads{payloads.back()});
    EXPECT_EQ(a.counter("send_errors"), 4U);
}

TEST_P(Udp, AFirewallsRefusalIsALoss) {
    open(device(), device());
    run_on(0,
           "nft 'add table inet wall; add chain inet wall out { type filter hook output priority 0; };"
           "add rule inet wall out meta l4proto udp drop'");
    EXPECT_EQ(a.link->send(a.route, datagrams(patterns(6, 700))), 6U);
    EXPECT_EQ(a.counter("send_errors"), 6U);
    run_on(0, "nft delete table inet wall");
    EXPECT_EQ(deliver(a, b, patterns(6, 700, 6)), 0U);
}

// The busy route gets the socket connected, and then its ICMP errors are reported to whoever sends next.
TEST_P(Udp, ADeadPeerCostsAnotherNoDatagram) {
    open(device("+paths=1"), device());
    Route to_nobody = 0;
    connect(a, plain_socket(7002).locator, to_nobody);
    for (std::uint32_t round = 0; round < 30; ++round) {
        for (std::uint32_t i = 0; i < round + 10; ++i) send(a, to_nobody, datagrams({pattern(8, i)}));
        ASSERT_EQ(deliver(a, b, patterns(1 + round % 3, 600, 3 * round)), 0U);
    }
}

TEST_P(Udp, AReusedRouteForgetsItsOldPeer) {
    open(device("+paths=1"), device());
    const PlainSocket other = plain_socket(7003);
    Route route = 0;
    connect(a, other.locator, route);
    for (int i = 0; i < 100; ++i) send(a, route, datagrams({pattern(8, i)}));
    a.link->disconnect(route);
    connect(a, b.traits().locator, route);
    EXPECT_EQ(deliver(a, route, b, datagrams(patterns(1, 64))), 0U);
}

TEST_P(Udp, AFullSendQueueRefusesAndBoundsTheSleep) {
    open(device(), device());
    run_on(0, "tc qdisc add dev wire0 root tbf rate 1mbit burst 128kb limit 100mb");
    const Payloads payloads = patterns(40, mtu());
    EXPECT_EQ(a.link->arm(), forever);
    EXPECT_TRUE(eventually([&] { return a.link->send(a.route, datagrams(payloads)) < payloads.size(); }));
    EXPECT_LT(a.link->arm(), std::chrono::milliseconds(10));
    EXPECT_EQ(a.counter("send_errors"), 0U);
    run_on(0, "tc qdisc delete dev wire0 root");
    EXPECT_EQ(a.link->send(a.route, datagrams(payloads)), payloads.size());
}

TEST_P(Udp, ADatagramAboveItsMtuIsDroppedAndCounted) {
    for (const char* offload : {"+offload=on", "+offload=off"}) {
        open(device(), device("+mtu=1280") + offload);
        send(a, a.route, datagrams({pattern(b.traits().mtu + 1, 1)}));
        deliver(a, b, patterns(1, b.traits().mtu));
        EXPECT_EQ(b.counter("dropped_oversized"), 1U);
    }
}

INSTANTIATE_TEST_SUITE_P(Ip, Udp, ::testing::Values(4, 6), ::testing::PrintToStringParamName());

TEST(UdpAddresses, TheOwnSubnetIsClosestAndSomePlacesAreOutOfReach) {
    const auto link = open_on(0, "udp:wire0");
    EXPECT_GT(link->affinity(at("10.77.0.2:5")), link->affinity(at("10.77.1.2:5")));
    EXPECT_GT(link->affinity(at("10.77.1.2:5")), 0);
    for (const char* place :
         {"[fd77::2]:5", "0.0.0.0:5", "10.77.0.2:0", "224.0.0.1:5", "255.255.255.255:5"}) {
        Route route = 0;
        EXPECT_EQ(link->affinity(at(place)), 0) << place;
        EXPECT_EQ(link->connect(at(place), 0, route), Status::unreachable) << place;
    }
    const auto loopback = open_on(0, "udp:lo");
    EXPECT_GT(loopback->affinity(at("10.77.0.1:5")), 0);
    EXPECT_EQ(loopback->affinity(at("10.77.0.2:5")), 0);
}

class UdpListening : public LinkPair {};

TEST_F(UdpListening, TakesTheInterfaceOfTheAddress) {
    a.link = open_on(0, "udp", at("[fd77:1::1]:7471"));
    EXPECT_EQ(a.traits().device, "udp:wire1");
    EXPECT_EQ(a.traits().locator, at("[fd77:1::1]:7471"));
    const std::string error =
        error_of(Status::address_in_use, [] { open_on(0, "udp", at("[fd77:1::1]:7471")); });
    EXPECT_NE(error.find("[fd77:1::1]:7471"), std::string::npos) << error;
}

TEST_F(UdpListening, AWildcardHearsEveryInterfaceButNamesOne) {
    a.link = open_on(0, "udp:wire0", at("0.0.0.0:7471"));
    b.link = open_on(1, "udp:wire1");
    EXPECT_EQ(a.traits().locator, at("10.77.0.1:7471"));
    connect(b, at("10.77.1.1:7471"), b.route);
    deliver(b, a, patterns(1, 30));
}

TEST(UdpDiscovery, PrefersTheWayOutAndExplainsTheRest) {
    run_on(0,
           "ip route add default via 10.77.1.2 && ip link add bare type veth peer name tiny mtu 500 &&"
           "ip link add idle type veth peer name off && ip address add 10.78.0.1/24 dev tiny &&"
           "ip link set bare addrgenmode none up && ip link set tiny up && ip link set idle up");
    const Visit visit(0);
    std::map<std::string, std::string> reasons;
    ASSERT_TRUE(eventually([&] {
        for (const Device& device : survey(all_drivers(), "udp")) reasons[device.name] = device.reason;
        return (reasons["udp:bare"] + reasons["udp:tiny"]).find("carrier") == std::string::npos;
    }));
    EXPECT_EQ(survey(all_drivers(), "udp")[0].address, "10.77.1.1");
    EXPECT_EQ(reasons["udp:lo"], "udp:wire1 is preferred: loopback reaches no other host");
    EXPECT_EQ(reasons["udp:off"], "it is down; run `ip link set off up`");
    EXPECT_EQ(reasons["udp:idle"], "it has no carrier; check its cable or its other end");
    EXPECT_EQ(reasons["udp:bare"], "it has no IP address; add one with `ip address add`");
    EXPECT_EQ(reasons["udp:tiny"], "its MTU is 500; raise it to 576 or more");
    run_on(0, "ip route delete default && ip link delete bare && ip link delete idle");
}

TEST(UdpDiscovery, WrongOptionsAreRefusedWithTheirRange) {
    const auto error = [](const std::string& option) {
        return refusal(Status::invalid_argument, "udp:WIRE0+" + option);
    };
    const std::string start = "BRAID_DEVICES: the option ";
    EXPECT_EQ(error("mtu=9000"),
              start + "'mtu' of udp:WIRE0 is '9000'; it must be a number from 576 to 1500");
    EXPECT_EQ(error("paths=0"), start + "'paths' of udp:WIRE0 is '0'; it must be a number from 1 to 16");
    EXPECT_EQ(error("offload=maybe"), start + "'offload' of udp:WIRE0 is 'maybe'; it must be on or off");
    EXPECT_NE(error("ip=10.77.1.1").find("10.77.0.1 (wire0)"), std::string::npos);
}

}  // namespace
}  // namespace braid::driver::rig
