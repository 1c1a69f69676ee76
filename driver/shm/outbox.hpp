// The sending half of a link: routes, the segments they lead to, and their failures.
#pragma once

#include <unordered_map>
#include <vector>

#include "driver/shm/inbox.hpp"
#include "driver/shm/numbered.hpp"
#include "driver/shm/outbound.hpp"

namespace braid::driver::shm {

class Outbox {
public:
    Outbox(std::uint64_t incarnation, Watch& watch, Inbox& inbox)
        : incarnation_(incarnation), watch_(watch), inbox_(inbox) {}

    /// Throws std::bad_alloc.
    Status connect(std::uint64_t peer, std::uint32_t owner, Route& route);
    void disconnect(Route route);

    Outbound& behind(Route route) const { return *routes_[route].outbound; }
    /// Null unless there is one that works.
    Outbound* to_peer(std::uint64_t peer) const;
    const Numbered<Outbound>& all() const { return outbounds_; }

    void read_notes(std::uint32_t id);
    void fail(Outbound& outbound, Status cause);

    bool has_failures() const { return !unreported_.empty(); }
    /// The routes to failed peers whose datagrams have all been received.
    std::span<const RouteFailure> take_failures();

    /// Frees it if it has failed and nothing refers to it.
    void collect(Outbound& outbound);

    void count(std::map<std::string, std::uint64_t>& counters) const;

private:
    struct RouteState {
        Outbound* outbound = nullptr;
        std::uint32_t owner = 0;
    };

    Status open(std::uint64_t peer, Outbound*& outbound);
    void reserve_route();

    std::vector<RouteState> routes_;
    std::vector<Route> free_routes_;
    std::uint64_t incarnation_;
    Watch& watch_;
    Inbox& inbox_;
    Numbered<Outbound> outbounds_;
    std::unordered_map<std::uint64_t, Outbound*> by_peer_;
    std::vector<Route> unreported_;
    std::array<RouteFailure, 64> failures_{};
    std::uint64_t past_wakes_ = 0;
};

}  // namespace braid::driver::shm
