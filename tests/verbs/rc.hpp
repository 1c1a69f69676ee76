// The fixture of the RC tests, which run in the Soft-RoCE guest: a hub link with routes to several peers.
#pragma once

#include <poll.h>

#include <algorithm>
#include <deque>

#include "driver/rdma.hpp"
#include "tests/link/rig.hpp"

namespace braid::driver::rig {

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
    static constexpr std::size_t size = 40'000;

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

    void poll_all() {
        hub.poll();
        for (Side& each : peers) each.poll();
    }

    std::uint64_t start(const End& reader, const Exposed& exposed, Bytes into) {
        EXPECT_EQ(reader.rdma().read(reader.route, {into}, exposed.spot(), ++last_cookie), Status::ok);
        return last_cookie;
    }

    bool succeeds(Side& side, std::uint64_t cookie) {
        const auto result = [&] { return std::ranges::find(side.copied, cookie, &RdmaResult::cookie); };
        const bool ended = eventually([&] {
            poll_all();
            return result() != side.copied.end();
        });
        EXPECT_EQ(std::ranges::count(side.copied, cookie, &RdmaResult::cookie), 1);
        return ended && result()->succeeded;
    }

    bool reads(const End& reader, const Exposed& exposed) {
        Payload into(exposed.bytes.size());
        return succeeds(reader.side, start(reader, exposed, into)) && std::ranges::equal(into, exposed.bytes);
    }

    /// Whether a read is declined when it is posted.
    bool is_declined(const End& reader, const Exposed& exposed) {
        const Status status = reader.rdma().read(reader.route, {sink}, exposed.spot(), ++last_cookie);
        if (status == Status::ok) succeeds(reader.side, last_cookie);
        return status == Status::unreachable;
    }

    /// Tries until the route has stopped backing off and a read succeeds.
    bool reads_at_last(const End& reader, const Exposed& exposed) {
        return eventually([&] {
            poll_all();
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

    /// Sleeps until the hub's descriptor is readable or its timer expires.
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
    std::unique_ptr<MemoryHandle> pinned;  ///< If set, the hub's windows use this registration.
};

}  // namespace braid::driver::rig
