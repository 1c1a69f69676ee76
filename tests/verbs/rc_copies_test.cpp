// RDMA reads and writes over RC: failures, immediate data and wake-ups.

#include <poll.h>

#include <algorithm>
#include <cstring>

#include "tests/support/log.hpp"
#include "tests/verbs/rc.hpp"

namespace braid::driver::rig {
namespace {

using namespace std::chrono_literals;

TEST_F(Rc, CopiesOnACutRailFailAndItIsUsedAgainOnceItHeals) {
    open(1);
    const Exposed exposed = peer(0).expose(source);
    ASSERT_TRUE(reads(hub_to(0), exposed));
    control("rail 0 cut");
    const std::uint64_t requests = hub.counter("rc_requests_sent");
    EXPECT_FALSE(reads(hub_to(0), exposed));
    EXPECT_LE(hub.counter("rc_requests_sent"), requests + 9) << "a probe each 100 ms, for a second";
    const auto until = std::chrono::steady_clock::now() + 300ms;
    EXPECT_TRUE(eventually([&] {
        hub.poll();
        EXPECT_TRUE(is_declined(hub_to(0), exposed));
        return std::chrono::steady_clock::now() > until;
    }));
    control("rail 0 heal");
    EXPECT_TRUE(reads_at_last(hub_to(0), exposed));
    EXPECT_EQ(hub.counter("rc_copies_failed"), 1U);
}

TEST_F(Rc, CopiesOnAPortThatIsDownFailAndTheCauseIsLogged) {
    open(1);
    const Exposed exposed = peer(0).expose(source);
    ASSERT_TRUE(reads(hub_to(0), exposed));
    const std::uint64_t requests = hub.counter("rc_requests_sent");
    control("port 0 down");
    const std::string log = test::log_of([&] {
        EXPECT_FALSE(reads(hub_to(0), exposed));
        EXPECT_TRUE(is_declined(hub_to(0), exposed));
    });
    control("port 0 up");
    EXPECT_LE(hub.counter("rc_requests_sent"), requests + 1);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "verbs:rxe0: port 1 is down; check the cable", log);
    EXPECT_TRUE(reads_at_last(hub_to(0), exposed));
}

TEST_F(Rc, AWriteThatIsCutShortFailsOnlyWhenItCanNoLongerArrive) {
    open(2);
    const auto cut_short = [&](std::size_t index) {
        const Exposed exposed = peer(index).expose(sink, Access::write);
        EXPECT_EQ(hub_to(index).rdma().write(routes[index], {source}, exposed.spot(), ++last_cookie),
                  Status::ok);
        const auto began = std::chrono::steady_clock::now();
        hub.link->disconnect(routes[index]);
        EXPECT_FALSE(succeeds(hub, last_cookie));
        return std::chrono::steady_clock::now() - began;
    };
    for (const std::size_t index : {0, 1}) transfer(peer(index), hub_to(index));
    const Duration answered = cut_short(0);
    EXPECT_TRUE(peers[0].counter("rc_inbound_open") == 0 || answered >= 500ms);
    control("rail 0 cut");
    EXPECT_GE(cut_short(1), 500ms);
    control("rail 0 heal");
}

TEST_F(Rc, AnImmediateNamesItsRouteAndComesBeforeLaterDatagrams) {
    open(2);
    std::vector<Exposed> windows;
    for (const std::size_t index : {0, 1}) {
        ASSERT_TRUE(hub_to(index).rdma().accept_immediates(routes[index]));
        transfer(hub_to(index), peer(index));
        windows.push_back(hub_to(index).expose(sink, Access::write));
    }
    // More than the receives of a queue pair.
    for (std::uint32_t round = 0; round < 12; ++round) {
        const std::size_t index = round % 2;
        source = pattern(size, round);
        ASSERT_TRUE(writes_with_immediate(index, windows[index], 0x0102'0300 + round));
        peers[index].link->send(peers[index].route, datagrams(patterns(3, 10)));

        const Events events = hub.link->poll();
        ASSERT_EQ(std::ranges::count_if(events.received, &Incoming::is_immediate), 1);
        ASSERT_TRUE(events.received[0].is_immediate);
        Immediate immediate;
        std::memcpy(&immediate, events.received[0].bytes.data(), sizeof immediate);
        EXPECT_EQ(immediate.owner, owner_of(index));
        EXPECT_EQ(immediate.data, 0x0102'0300 + round);
        EXPECT_EQ(immediate.length, size);
        EXPECT_TRUE(sink == source);
    }
    EXPECT_EQ(hub.counter("rc_immediates_received"), 12U);
}

TEST_F(Rc, AnImmediateWakesASleeperUnlessItsRouteIsGone) {
    open(1);
    transfer(hub_to(0), peer(0));
    ASSERT_TRUE(hub_to(0).rdma().accept_immediates(routes[0]));
    const Exposed exposed = hub_to(0).expose(sink, Access::write);
    hub.link->arm();
    ASSERT_TRUE(writes_with_immediate(0, exposed, 1));
    EXPECT_TRUE(eventually([&] { return hub.is_readable(); }));

    hub.link->disconnect(routes[0]);
    ASSERT_EQ(hub.link->connect(peers[0].traits().locator, 7, routes[0]), Status::ok);
    ASSERT_TRUE(hub_to(0).rdma().accept_immediates(routes[0]));
    hub_to(0).expose(sink, Access::write);
    EXPECT_TRUE(hub.link->poll().received.empty());
}

TEST_F(Rc, AnAccessErrorEndsEveryCopyAndTheNextConnectsAnew) {
    open(1);
    transfer(peer(0), hub_to(0));
    const Exposed good = peer(0).expose(source);
    const Exposed gone = peer(0).expose(source);
    peer(0).close(gone, Revocation::aborted);

    const std::uint64_t first = start(hub_to(0), gone, sink);
    for (int i = 0; i < 8; ++i) start(hub_to(0), good, sink);
    for (std::uint64_t cookie = first; cookie <= last_cookie; ++cookie) EXPECT_FALSE(succeeds(hub, cookie));
    EXPECT_TRUE(reads(hub_to(0), good));
    EXPECT_EQ(hub.counter("rc_outbound_made"), 2U);
    EXPECT_EQ(hub.copied.size(), last_cookie);
}

// After a loss, the rest of the read is asked for again, and that request is refused.
TEST_F(Rc, AReadWhoseKeyIsRevokedHalfWayDoesNotSucceed) {
    open(1);
    source = pattern(256 << 10, 2);
    control("impair 100 0");
    for (int cut_short = 0; cut_short < 5 && !HasFailure();) {
        sink.assign(source.size(), {});
        const Exposed exposed = peer(0).expose(source);
        EXPECT_TRUE(eventually([&] {
            poll_all();
            return hub_to(0).rdma().read(routes[0], {sink}, exposed.spot(), ++last_cookie) == Status::ok;
        }));
        EXPECT_TRUE(eventually([&] {
            poll_all();
            const bool has_ended = !hub.copied.empty() && hub.copied.back().cookie == last_cookie;
            return has_ended || std::ranges::equal(std::span(sink).first(8), std::span(source).first(8));
        }));
        peer(0).close(exposed, Revocation::aborted);
        const bool has_succeeded = succeeds(hub, last_cookie);
        if (sink == source) continue;
        EXPECT_FALSE(has_succeeded);
        ++cut_short;
    }
    control("impair 10 20");
}

TEST_F(Rc, WhatADestroyedQueuePairCompletedIsNotTakenForALaterCopy) {
    open(2);
    transfer(peer(0), hub_to(0));
    const std::uint64_t cut_short = start(hub_to(0), peer(0).expose(source), sink);
    EXPECT_TRUE(eventually([&] { return sink == source; }));  // Its completion now waits in the queue.
    hub.link->disconnect(routes[0]);

    const Exposed gone = peer(1).expose(source);
    peers[1].link.reset();
    const std::uint64_t hopeless = start(hub_to(1), gone, sink);
    EXPECT_FALSE(succeeds(hub, cut_short));
    EXPECT_FALSE(succeeds(hub, hopeless));
    EXPECT_GT(hub.counter("rc_requests_sent"), 5U) << "an unanswered request is sent again";
    EXPECT_EQ(hub.counter("rc_outbound_open"), 0U);
}

TEST_F(Rc, ACompletionWakesASleeper) {
    open(1);
    transfer(peer(0), hub_to(0));
    hub.link->arm();
    const std::uint64_t cookie = start(hub_to(0), peer(0).expose(source), sink);
    pollfd descriptor{hub.link->descriptor(), POLLIN, 0};
    EXPECT_EQ(::poll(&descriptor, 1, 60'000), 1);
    EXPECT_TRUE(succeeds(hub, cookie));
}

TEST_F(Rc, CopiesToAPeerThatVanishedEndAndWakeASleeper) {
    open(1);
    transfer(peer(0), hub_to(0));
    const Exposed exposed = peer(0).expose(source);
    peers[0].link.reset();
    hub.copied.clear();
    for (int i = 0; i < 4; ++i) start(hub_to(0), exposed, sink);

    for (int naps = 0; naps < 20 && hub.copied.size() < 4; ++naps) {
        ASSERT_NO_FATAL_FAILURE(sleep_on_hub());
        hub.poll();
    }
    EXPECT_EQ(hub.counter("rc_copies_failed"), 4U);
}

}  // namespace
}  // namespace braid::driver::rig
