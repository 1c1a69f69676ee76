// RC connections and registrations, in the Soft-RoCE guest. A hub has routes to several peers.

#include <fmt/core.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <deque>

#include "driver/rdma.hpp"
#include "tests/link/rig.hpp"

namespace braid::driver::rig {
namespace {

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

    RemoteSpot spot() const { return {window.key, reinterpret_cast<std::uintptr_t>(bytes.data())}; }
};

/// One end of a route.
struct End {
    Side& side;
    Route route;
    MemoryHandle* memory = nullptr;

    Rdma& rdma() const { return *side.link->rdma(); }
    Exposed expose(Bytes bytes) const {
        return {rdma().expose(route, {bytes, memory}, Access::read).value(), bytes};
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
            ASSERT_EQ(hub.link->connect(peer.traits().locator, 0, routes.emplace_back()), Status::ok);
        }
    }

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
    EXPECT_TRUE(reads(peer(1), other));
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

    for (int naps = 0; naps < 5 && hub.copied.size() < 4; ++naps) {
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
    pinned = std::make_unique<MemoryHandle>(MemoryKind::host, source);
    ASSERT_TRUE(hub_to(0).rdma().expose(routes[0], {source, pinned.get()}, Access::write));
    const Exposed exposed = hub_to(0).expose(source);
    ASSERT_EQ(peer(0).rdma().write(peers[0].route, {sink}, exposed.spot(), 1), Status::ok);
    EXPECT_FALSE(succeeds(peers[0], 1));
    EXPECT_TRUE(source == pattern(size, 1));
}

TEST_F(Rc, PinnedMemoryIsRegisteredOnceAndAgainAfterAnAbort) {
    open(1);
    pinned = std::make_unique<MemoryHandle>(MemoryKind::host, source);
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
        MemoryHandle memory(MemoryKind::host, source);
        for (std::size_t i = 0; i < 3; ++i) transfer({peers[i], peers[i].route, &memory}, hub_to(i));
        EXPECT_EQ(kernel_objects("mr", "rxe1"), before + 1);
        EXPECT_EQ(peers[0].counter("registrations_pinned") + peers[2].counter("registrations_reused"), 2U);
        EXPECT_EQ(peers[2].counter("address_handles"), 1U);
    }
    EXPECT_EQ(kernel_objects("mr", "rxe1"), before);
    peers.clear();
    EXPECT_EQ(kernel_objects("pd", "rxe1"), 0);
}

TEST_F(Rc, AnAbortOnOneLinkEndsAccessThroughAnother) {
    open(2);
    MemoryHandle memory(MemoryKind::host, source);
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
    const auto marked = open_on(0, devices_of(0) + "+tclass=104");
    Route route = 0;
    ASSERT_EQ(marked->connect(peers[0].traits().locator, 0, route), Status::ok);
    EXPECT_EQ(hub.counter("address_handles"), 2U);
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
