// What the UD side does beyond the link contract, in the Soft-RoCE guest.

#include <thread>

#include "driver/registration.hpp"
#include "tests/link/rig.hpp"
#include "verbs/ud_receiver.hpp"
#include "verbs/ud_sender.hpp"

namespace braid::driver::rig {
namespace {

using namespace braid::verbs;

class Ud : public Contract {
protected:
    /// Sends one datagram repeatedly, as the wire loses some.
    void bombard(Route route, const Payload& payload) {
        send(a, route, datagrams(Payloads(20, payload)));
        settle();
    }
};

TEST_F(Ud, SendsAreInlinedBatchedAndSeldomSignalled) {
    const auto before = a.link->counters();
    const auto grown = [&](const char* name) { return a.counter(name) - before.at(name); };
    send(a, a.route, datagrams(patterns(64, 100)));
    EXPECT_EQ(grown("ud_doorbells"), 2U);
    settle();
    send(a, a.route, datagrams(patterns(64, 1000), 1));
    EXPECT_TRUE(poll_until([&] { return grown("ud_sends_signalled") == 8; }));
    EXPECT_EQ(grown("ud_sends"), 128U);
    EXPECT_EQ(grown("ud_sends_inline"), 64U);
}

TEST_F(Ud, ABodyWithAHandleGoesInPlace) {
    ASSERT_TRUE(a.traits().sends_in_place);
    const Payload head = pattern(24, 1);
    Payload body = pattern(3000, 2);
    Payload elsewhere = pattern(3000, 3);
    // The second has I/O virtual addresses of its own.
    for (const Rights one_sided : {Rights{0}, right::remote_read}) {
        MemoryHandle memory(nullptr, body, Tenure::pinned, one_sided);
        const std::uint64_t before = a.counter("ud_sends_in_place");
        const std::vector<Outgoing> batch = {
            {.head = head, .body = body, .memory = &memory},
            {.body = ConstBytes(body).subspan(7), .memory = &memory},
            {.head = head, .body = ConstBytes(body).first(8), .memory = &memory},  // Inline.
            {.head = head, .body = elsewhere, .memory = &memory},                  // Copied.
        };
        ASSERT_EQ(a.link->send(a.route, batch), batch.size());
        EXPECT_EQ(a.counter("ud_sends_in_place"), before + 2);
        EXPECT_TRUE(a.link->borrows(a.route));
        EXPECT_LE(a.link->arm(), std::chrono::milliseconds(1));
        EXPECT_FALSE(memory.registrations().close()) << "the sends hold no lease";

        EXPECT_TRUE(poll_until([&] { return !a.link->borrows(a.route); }));
        EXPECT_TRUE(memory.registrations().close());
        deliver(a, a.route, b, batch);
    }
    EXPECT_EQ(a.counter("ud_restarts"), 0U);
}

TEST_F(Ud, ABodyComesBackWhileEveryPollReceives) {
    Payload body = pattern(3000, 1);
    MemoryHandle memory(nullptr, body);
    const Payloads flood = patterns(20 * UdReceiver::batch, 10);
    for (const Outgoing& datagram : datagrams(flood)) {
        ASSERT_TRUE(eventually([&] { return b.link->send(b.route, {&datagram, 1}) == 1; }));
    }
    const Outgoing datagram{.body = body, .memory = &memory};
    ASSERT_EQ(a.link->send(a.route, {&datagram, 1}), 1U);
    std::this_thread::sleep_for(std::chrono::milliseconds(100));  // The device sends it meanwhile.
    while (a.link->borrows(a.route)) ASSERT_FALSE(a.link->poll().received.empty());
}

TEST_F(Ud, RoutesToOnePortShareAddressHandlesUntilTheirSendsEnd) {
    const auto neighbour = open_on(1, devices_of(1));
    Route second = 0;
    Route own = 0;
    connect(a, neighbour->traits().locator, second);
    EXPECT_EQ(a.counter("address_handles"), a.traits().paths);

    connect(a, a.traits().locator, own);
    send(a, own, datagrams(patterns(1, 10)));
    a.link->disconnect(own);
    EXPECT_EQ(a.counter("address_handles"), 2 * a.traits().paths);
    deliver(a, b, patterns(32, 10));
    EXPECT_TRUE(poll_until([&] { return a.counter("address_handles") == a.traits().paths; }));
}

TEST_F(Ud, ADatagramForAnEarlierQueuePairIsNotReceived) {
    UdAddress earlier = UdAddress::from_locator(b.traits().locator).value();
    EXPECT_NE(earlier.qkey,
              UdAddress::from_locator(open_on(1, devices_of(1))->traits().locator).value().qkey);
    earlier.qkey ^= 1;
    Route stale = 0;
    connect(a, earlier.to_locator(), stale);
    bombard(stale, pattern(100, 1));
    EXPECT_TRUE(b.received.empty());
}

TEST_F(Ud, ACongestionMarkIsReported) {
    deliver(a, b, patterns(10, 100));
    EXPECT_EQ(b.congested, 0U);
    // A sender that sets both ECN bits stands in for a switch.
    open(devices_of(0) + "+tclass=3", devices_of(1));
    b.congested = 0;
    deliver(a, b, patterns(10, 100));
    EXPECT_GE(b.congested, 10U);
}

TEST_F(Ud, WhatWasSentJustBeforeClosingArrives) {
    send(a, a.route, datagrams(patterns(100, 4000)));
    a.link.reset();
    EXPECT_TRUE(poll_until([&] { return b.received.size() > 85; })) << b.received.size();
}

TEST_F(Ud, ControlDatagramsNeitherSurfaceNorHideAPacket) {
    LinkPort port(require_adapter(Kind::verbs, "rxe0"), {});
    Registrations registrations(port.shared_context());
    UdSender sender(port, registrations);
    Route route = 0;
    ASSERT_EQ(sender.connect(UdAddress::from_locator(b.traits().locator).value(), owner, route), Status::ok);
    for (std::uint32_t length = 0; length < 100; ++length) sender.send_control(route, pattern(length, 1));
    const Payloads packets(8, pattern(50, 2));
    ASSERT_EQ(sender.send(route, datagrams(packets)), packets.size());
    std::this_thread::sleep_for(std::chrono::milliseconds(500));

    b.poll();
    ASSERT_FALSE(b.received.empty());
    settle();
    for (const Payload& payload : b.received) EXPECT_TRUE(payload == packets[0]);
}

TEST_F(Ud, ABrokenReceiveQueueRestartsUnderTheSameAddress) {
    const LinkPort port(require_adapter(Kind::verbs, "rxe1"), {});
    const Channel channel(port.context());
    UdReceiver receiver(port, channel, 1);
    Route route = 0;
    connect(a, port.address(receiver.queue_pair()->qp_num, 1).to_locator(), route);

    ibv_qp_attr broken{.qp_state = IBV_QPS_ERR};
    ASSERT_EQ(ibv_modify_qp(receiver.queue_pair(), &broken, IBV_QP_STATE), 0);
    EXPECT_TRUE(eventually([&] {
        bombard(route, pattern(100, 1));
        return !receiver.poll().datagrams.empty();
    }));
    std::map<std::string, std::uint64_t> counters;
    receiver.add_counters(counters);
    EXPECT_EQ(counters.at("ud_restarts"), 1U);
}

}  // namespace
}  // namespace braid::driver::rig
