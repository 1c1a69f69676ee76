// RC connections and registrations, in the Soft-RoCE guest. A hub has routes to several peers.

#include <fmt/core.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <deque>

#include "driver/rdma.hpp"
#include "tests/link/rig.hpp"
#include "tests/support/allocations.hpp"
#include "verbs/eviction_budget.hpp"

namespace braid::driver::rig {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t size = 40'000;

/// How many objects of a kind, such as "pd" or "mr", the kernel holds for this process on a device.
int kernel_objects(const char* kind, const char* device) {
    const std::string command = fmt::format("rdma resource show {} dev {} pid {}", kind, device, getpid());
    FILE* listing = popen(command.c_str(), "r");
    int lines = 0;
    for (int letter = 0; (letter = fgetc(listing)) != EOF;) lines += letter == '\n';
    EXPECT_EQ(pclose(listing), 0) << command;
    return lines;
}

/// A window, and the bytes behind it.
struct Exposed {
    Window window{};
    Bytes bytes{};

    RemoteSpot spot() const { return {window.key, window.address}; }
};

/// One end of a route.
struct End {
    Side& side;
    Route route;
    MemoryHandle* memory = nullptr;

    Rdma& rdma() const { return *side.link->rdma(); }
    Exposed expose(Bytes bytes, Access access = Access::read) const {
        return {rdma().expose(route, {bytes, memory}, access).value(), bytes};
    }
    void close(const Exposed& exposed, Revocation why = Revocation::finished) const {
        EXPECT_TRUE(rdma().revoke(exposed.window, why, 0));
    }
};

class Rc : public testing::Test {
protected:
    void open(std::size_t count, const std::string& hub_options = "") {
        hub.link = open_on(0, devices_of(0) + hub_options);
        for (std::size_t i = 0; i < count; ++i) {
            Side& peer = peers.emplace_back(Side{.link = open_on(1, devices_of(1))});
            ASSERT_EQ(peer.link->connect(hub.traits().locator, 0, peer.route), Status::ok);
            ASSERT_EQ(hub.link->connect(peer.traits().locator, owner_of(i), routes.emplace_back()),
                      Status::ok);
        }
    }

    static std::uint32_t owner_of(std::size_t index) { return 100 + index; }
    End hub_to(std::size_t index) { return {hub, routes[index], pinned.get()}; }
    End peer(std::size_t index) { return {peers[index], peers[index].route}; }

    std::uint64_t start(const End& reader, const Exposed& exposed, Bytes into) {
        EXPECT_EQ(reader.rdma().read(reader.route, {into}, exposed.spot(), ++last_cookie), Status::ok);
        return last_cookie;
    }

    bool succeeds(Side& side, std::uint64_t cookie) {
        const auto result = [&] { return std::ranges::find(side.copied, cookie, &RdmaResult::cookie); };
        const bool ended = eventually([&] {
            hub.poll();
            for (Side& each : peers) each.poll();
            return result() != side.copied.end();
        });
        EXPECT_EQ(std::ranges::count(side.copied, cookie, &RdmaResult::cookie), 1);
        return ended && result()->succeeded;
    }

    bool reads(const End& reader, const Exposed& exposed) {
        Payload into(exposed.bytes.size());
        return succeeds(reader.side, start(reader, exposed, into)) && std::ranges::equal(into, exposed.bytes);
    }

    /// Whether a read is declined at once, at no cost.
    bool is_declined(const End& reader, const Exposed& exposed) {
        const Status status = reader.rdma().read(reader.route, {sink}, exposed.spot(), ++last_cookie);
        if (status == Status::ok) succeeds(reader.side, last_cookie);
        return status == Status::unreachable;
    }

    /// Tries until the route has stopped backing off and a read succeeds.
    bool reads_at_last(const End& reader, const Exposed& exposed) {
        return eventually([&] {
            hub.poll();
            for (Side& each : peers) each.poll();
            const Status status = reader.rdma().read(reader.route, {sink}, exposed.spot(), ++last_cookie);
            return status == Status::ok && succeeds(reader.side, last_cookie);
        });
    }

    /// A peer that is connected writes to the hub, which does not poll.
    bool writes_with_immediate(std::size_t index, const Exposed& exposed, std::uint32_t data) {
        const End writer = peer(index);
        EXPECT_EQ(
            writer.rdma().write_with_immediate(writer.route, {source}, exposed.spot(), data, ++last_cookie),
            Status::ok);
        EXPECT_TRUE(eventually([&] {
            writer.side.poll();
            return !writer.side.copied.empty() && writer.side.copied.back().cookie == last_cookie;
        }));
        return writer.side.copied.back().succeeded;
    }

    void transfer(const End& owner, const End& reader) {
        const Exposed exposed = owner.expose(source);
        EXPECT_TRUE(reads(reader, exposed));
        owner.close(exposed);
    }

    /// Sleeps as the datapath would, until the hub's descriptor or its timer says so.
    void sleep_on_hub() const {
        const Duration limit = hub.link->arm();
        ASSERT_NE(limit, forever);
        pollfd descriptor{hub.link->descriptor(), POLLIN, 0};
        ::poll(&descriptor, 1, std::chrono::ceil<std::chrono::milliseconds>(limit).count());
    }

    Payload source = pattern(size, 1);
    Payload sink = Payload(size);
    Side hub;
    std::deque<Side> peers;
    std::vector<Route> routes;
    std::uint64_t last_cookie = 0;
    std::unique_ptr<MemoryHandle> pinned;  ///< Of the hub.
};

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
    transfer(hub_to(0), peer(0));  // After a silence, the route would be backing off.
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
    testing::internal::CaptureStderr();
    EXPECT_FALSE(reads(hub_to(0), exposed));
    EXPECT_TRUE(is_declined(hub_to(0), exposed));
    const std::string log = testing::internal::GetCapturedStderr();
    control("port 0 up");
    EXPECT_LE(hub.counter("rc_requests_sent"), requests + 1);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "verbs:rxe0: port 1 is down; check the cable", log);
    EXPECT_TRUE(reads_at_last(hub_to(0), exposed));
}

TEST_F(Rc, AWriteThatIsCutShortFailsOnlyWhenItCanNoLongerLand) {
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

TEST_F(Rc, ARevokeThatWaitsForALeaseIsReported) {
    open(1);
    pinned = std::make_unique<MemoryHandle>(nullptr, source);
    const Exposed exposed = hub_to(0).expose(source);
    const Outgoing datagram{.body = ConstBytes(source).first(1000), .memory = pinned.get()};
    ASSERT_EQ(hub.link->send(routes[0], {&datagram, 1}), 1U);
    ASSERT_FALSE(hub_to(0).rdma().revoke(exposed.window, Revocation::aborted, ++last_cookie));
    EXPECT_LE(hub.link->arm(), 1ms);
    EXPECT_TRUE(succeeds(hub, last_cookie));
    EXPECT_EQ(hub.link->arm(), forever);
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

TEST_F(Rc, AKeyOpensNothingToAnotherRoute) {
    open(2);
    const Exposed exposed = hub_to(0).expose(source);
    EXPECT_FALSE(reads(peer(1), exposed)) << "with the whole key";
    Exposed guessed = exposed;
    guessed.window.key ^= std::uint64_t{1} << 40;
    EXPECT_FALSE(reads(peer(1), guessed)) << "with the NIC's key alone";
    EXPECT_GT(hub.counter("rc_unknown_tickets"), 0U);
    EXPECT_EQ(hub.counter("rc_inbound_made"), 0U);
    EXPECT_TRUE(reads(peer(0), exposed));
}

TEST_F(Rc, AWindowForReadingCannotBeWritten) {
    open(1);
    pinned = std::make_unique<MemoryHandle>(nullptr, source);
    ASSERT_TRUE(hub_to(0).rdma().expose(routes[0], {source, pinned.get()}, Access::write));
    const Exposed exposed = hub_to(0).expose(source);
    ASSERT_EQ(peer(0).rdma().write(peers[0].route, {sink}, exposed.spot(), 1), Status::ok);
    EXPECT_FALSE(succeeds(peers[0], 1));
    EXPECT_TRUE(source == pattern(size, 1));
}

TEST_F(Rc, PinnedMemoryIsRegisteredOnceAndAgainAfterAnAbort) {
    open(1);
    pinned = std::make_unique<MemoryHandle>(nullptr, source);
    EXPECT_EQ(hub.counter("registrations_pinned"), 0U);
    for (int i = 0; i < 3; ++i) transfer(hub_to(0), peer(0));
    EXPECT_EQ(hub.counter("registrations_pinned"), 1U);
    EXPECT_EQ(peers[0].counter("registrations_single"), 3U);

    hub_to(0).close(hub_to(0).expose(source), Revocation::aborted);
    transfer(hub_to(0), peer(0));
    EXPECT_EQ(hub.counter("registrations_pinned"), 2U);
    EXPECT_EQ(hub.counter("registrations_single"), 0U);

    pinned.reset();
    transfer(hub_to(0), peer(0));
    EXPECT_EQ(hub.counter("registrations_single"), 1U);
    EXPECT_EQ(hub.counter("windows_open"), 0U);
}

// The peers' links are on one NIC, and here they own the memory.
TEST_F(Rc, LinksOnOneNicShareAProtectionDomainAndARegistration) {
    open(3);
    EXPECT_EQ(kernel_objects("pd", "rxe1"), 1);
    const int before = kernel_objects("mr", "rxe1");
    {
        MemoryHandle memory(nullptr, source);
        for (std::size_t i = 0; i < 3; ++i) transfer({peers[i], peers[i].route, &memory}, hub_to(i));
        EXPECT_EQ(kernel_objects("mr", "rxe1"), before + 1);
        EXPECT_EQ(peers[0].counter("registrations_pinned") + peers[2].counter("registrations_reused"), 2U);
        EXPECT_EQ(peers[2].counter("address_handles"), peers[2].traits().paths);
    }
    EXPECT_EQ(kernel_objects("mr", "rxe1"), before);
    peers.clear();
    EXPECT_EQ(kernel_objects("pd", "rxe1"), 0);
}

TEST_F(Rc, AnAbortOnOneLinkEndsAccessThroughAnother) {
    open(2);
    MemoryHandle memory(nullptr, source);
    const End first{peers[0], peers[0].route, &memory};
    const End second{peers[1], peers[1].route, &memory};
    const Exposed kept = second.expose(source);
    ASSERT_TRUE(reads(hub_to(1), kept));
    first.close(first.expose(source), Revocation::aborted);
    EXPECT_FALSE(reads(hub_to(1), kept));
    second.close(kept);
    transfer(second, hub_to(1));
}

TEST_F(Rc, LinksThatDifferInTrafficClassShareNoAddressHandle) {
    open(1);
    const auto marked = open_on(0, devices_of(0) + "+tclass=96");
    Route route = 0;
    ASSERT_EQ(marked->connect(peers[0].traits().locator, 0, route), Status::ok);
    EXPECT_EQ(hub.counter("address_handles"), 2 * hub.traits().paths);
}

TEST_F(Rc, AForkedChildOpensItsOwnProtectionDomain) {
    open(1);
    const pid_t child = fork();
    if (child == 0) {
        const auto own = open_on(0, devices_of(0));
        hub.link.reset();
        _exit(kernel_objects("pd", "rxe0") == 1 ? 0 : 1);
    }
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
    transfer(hub_to(0), peer(0));
}

TEST_F(Rc, AForkTakesRegisteredMemoryFromNeitherProcess) {
    open(1);
    const Exposed exposed = hub_to(0).expose(source);
    const pid_t child = fork();
    if (child == 0) _exit(source == pattern(size, 1) ? 0 : 1);
    std::ranges::fill(source, std::byte{7});
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
    EXPECT_TRUE(reads(peer(0), exposed));
}

}  // namespace
}  // namespace braid::driver::rig
