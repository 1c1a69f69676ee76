// RC connections: how many are kept, and how they are evicted, refused and closed.

#include "tests/verbs/rc.hpp"

#include "tests/support/allocations.hpp"
#include "verbs/eviction_budget.hpp"

namespace braid::driver::rig {
namespace {

TEST_F(Rc, TheLeastRecentlyUsedConnectionMakesRoom) {
    open(3, "+rc=2");
    EXPECT_EQ(hub.counter("rc_outbound_open") + hub.counter("rc_inbound_open"), 0U);
    // 2 evicts 1, and then 1 evicts 2: the one to 0 is always the more recently used.
    for (const std::size_t index : {0, 1, 0, 2, 0, 1, 0}) {
        transfer(peer(index), hub_to(index));
        transfer(hub_to(index), peer(index));
    }
    for (const std::string direction : {"rc_outbound", "rc_inbound"}) {
        EXPECT_EQ(hub.counter(direction + "_made"), 4U);
        EXPECT_EQ(hub.counter(direction + "_evicted"), 2U);
        EXPECT_EQ(hub.counter(direction + "_open"), 2U);
    }
    EXPECT_EQ(hub.counter("rc_bytes_read"), 7 * size);
    EXPECT_TRUE(hub.received.empty()) << "a handshake was taken for a packet";
}

TEST_F(Rc, ABusyConnectionIsNeverEvicted) {
    open(2, "+rc=1");
    const std::uint64_t first = start(hub_to(0), peer(0).expose(source), sink);
    const Exposed waiting = peer(1).expose(source);
    EXPECT_EQ(hub_to(1).rdma().read(routes[1], {sink}, waiting.spot(), 0), Status::again);
    EXPECT_TRUE(succeeds(hub, first));
    EXPECT_TRUE(reads(hub_to(1), waiting));

    const Exposed held = hub_to(0).expose(source);
    const Exposed other = hub_to(1).expose(source);
    EXPECT_TRUE(reads(peer(0), held));
    EXPECT_FALSE(reads(peer(1), other));
    EXPECT_EQ(hub.counter("rc_inbound_refused"), 1U);
    hub_to(0).close(held);
    EXPECT_TRUE(reads_at_last(peer(1), other));
}

TEST_F(Rc, ARefusedInitiatorBacksOff) {
    open(2, "+rc=1");
    ASSERT_TRUE(reads(peer(0), hub_to(0).expose(source)));
    peers[0].link.reset();  // It never gives its connection back.
    const Exposed exposed = hub_to(1).expose(source);
    int declined = 0;
    for (int i = 0; i < 100; ++i) declined += is_declined(peer(1), exposed);
    EXPECT_GE(declined, 90);
    EXPECT_EQ(peers[1].counter("rc_copies_declined"), declined);
    EXPECT_EQ(hub.counter("rc_inbound_refused"), 100 - declined);
}

TEST_F(Rc, AnIdleConnectionIsGivenBackThoughItsWindowStaysOpen) {
    open(2, "+rc=1");
    const Exposed first = hub_to(0).expose(source);
    ASSERT_TRUE(reads(peer(0), first));
    EXPECT_TRUE(reads_at_last(peer(1), hub_to(1).expose(source)));
    EXPECT_EQ(peers[0].counter("rc_outbound_evicted"), 1U);
    EXPECT_TRUE(reads_at_last(peer(0), first));
}

TEST_F(Rc, AConnectionWhoseCloseWasLostIsGivenBack) {
    open(2, "+rc=1");
    ASSERT_TRUE(reads(peer(0), hub_to(0).expose(source)));
    control("rail 0 cut");
    peers[0].link->disconnect(peers[0].route);
    control("rail 0 heal");
    ASSERT_EQ(peers[0].link->connect(hub.traits().locator, 0, peers[0].route), Status::ok);
    EXPECT_TRUE(reads_at_last(peer(1), hub_to(1).expose(source)));
    EXPECT_GT(hub.counter("rc_inbound_refused"), 0U) << "the first close arrived";
}

TEST_F(Rc, AConnectionCanBeClosedWithoutMemory) {
    open(1);
    ASSERT_TRUE(reads(hub_to(0), peer(0).expose(source)));
    test::without_memory([&] { hub.link->disconnect(routes[0]); });
    EXPECT_EQ(hub.counter("rc_outbound_open"), 0U);
}

TEST_F(Rc, EvictionsAreRationed) {
    open(2, "+rc=1");
    const std::array exposed = {peer(0).expose(Bytes(source).first(8)),
                                peer(1).expose(Bytes(source).first(8))};
    const auto began = std::chrono::steady_clock::now();
    for (int i = 0; i < 3 * verbs::EvictionBudget::burst; ++i) {
        const Status status = hub_to(i % 2).rdma().read(routes[i % 2], {Bytes(sink).first(8)},
                                                        exposed[i % 2].spot(), ++last_cookie);
        EXPECT_TRUE(status == Status::ok ? succeeds(hub, last_cookie) : status == Status::unreachable);
    }
    const auto earned = (std::chrono::steady_clock::now() - began) / verbs::EvictionBudget::interval;
    EXPECT_GE(hub.counter("rc_outbound_evicted"), verbs::EvictionBudget::burst);
    EXPECT_LE(hub.counter("rc_outbound_evicted"), verbs::EvictionBudget::burst + earned);
}

TEST_F(Rc, AForgottenTicketIsAnsweredAndCostsTheRouteNothing) {
    open(1);
    const Exposed stale = hub_to(0).expose(source);
    hub_to(0).close(stale);
    EXPECT_FALSE(reads(peer(0), stale));
    EXPECT_GT(hub.counter("rc_unknown_tickets"), 0U);
    transfer(hub_to(0), peer(0));  // Had it got no answer, the route would back off.
}

TEST_F(Rc, ACopyOnAConnectionThatTheResponderDroppedFailsWithoutAStall) {
    open(2, "+rc=1");
    const Exposed stale = hub_to(0).expose(source);
    ASSERT_TRUE(reads(peer(0), stale));
    hub_to(0).close(stale);
    auto unaware = std::move(peers[0].link);  // It is not polled, so it does not hear of its eviction.
    transfer(hub_to(1), peer(1));
    peers[0].link = std::move(unaware);
    EXPECT_FALSE(reads(peer(0), stale));
    transfer(hub_to(0), peer(0));  // After a stall, the route would be backing off.
}

}  // namespace
}  // namespace braid::driver::rig
