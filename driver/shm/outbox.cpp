#include "driver/shm/outbox.hpp"

#include <bit>

namespace braid::driver::shm {

Status Outbox::connect(std::uint64_t peer, std::uint32_t owner, Route& route) {
    reserve_route();
    // The peer may have gone since the last poll.
    if (const Outbound* known = to_peer(peer); known != nullptr && !watch_.is_quiet()) read_notes(known->id);
    Outbound* outbound = to_peer(peer);
    if (outbound == nullptr) {
        const Status status = open(peer, outbound);
        if (status != Status::ok) return status;
    }
    route = free_routes_.back();
    free_routes_.pop_back();
    routes_[route] = {outbound, owner};
    ++outbound->routes;
    if (outbound->failure != Status::ok) {
        unreported_.push_back(route);
        watch_.request_poll();
    }
    return Status::ok;
}

// With room in every list of routes, so that failing or freeing one needs no memory.
void Outbox::reserve_route() {
    if (!free_routes_.empty()) return;
    const std::size_t room = std::bit_ceil(routes_.size() + 1);
    free_routes_.reserve(room);
    unreported_.reserve(room);
    routes_.emplace_back();
    free_routes_.push_back(routes_.size() - 1);
}

Status Outbox::open(std::uint64_t peer, Outbound*& outbound) {
    outbound = &outbounds_.add(std::make_unique<Outbound>(peer));
    Status status = Status::ok;
    try {
        by_peer_[peer] = outbound;
        status = outbound->open(incarnation_, watch_);
    } catch (const std::bad_alloc&) {
        status = Status::out_of_memory;
    }
    if (status == Status::ok) return status;
    by_peer_.erase(peer);

    // A peer's end is told after all that it sent, even to those who connect too late.
    if (status == Status::peer_died) {
        inbox_.admit();
        watch_.request_poll();
        if (inbox_.expedite(peer)) {
            outbound->failure = status;
            return Status::ok;
        }
    }
    outbounds_.remove(*outbound);
    return status;
}

void Outbox::disconnect(Route route) {
    Outbound& outbound = *std::exchange(routes_[route].outbound, nullptr);
    free_routes_.push_back(route);
    std::erase(unreported_, route);
    --outbound.routes;
    collect(outbound);
}

Outbound* Outbox::to_peer(std::uint64_t peer) const {
    const auto found = by_peer_.find(peer);
    return found == by_peer_.end() ? nullptr : found->second;
}

void Outbox::read_notes(std::uint32_t id) {
    Outbound* outbound = outbounds_.find(id);
    if (outbound == nullptr) return;
    const Status status = outbound->check_receiver();
    if (status == Status::ok) return;
    outbound->receiver_left = true;
    fail(*outbound, status);
    inbox_.admit();  // Its own connection, with all that it sent, may still be queued.
}

void Outbox::fail(Outbound& outbound, Status cause) {
    if (outbound.failure == Status::ok) {
        outbound.failure = cause;
        outbound.ring.close();
        by_peer_.erase(outbound.peer);
        for (Route route = 0; route < routes_.size(); ++route) {
            if (routes_[route].outbound == &outbound) unreported_.push_back(route);
        }
    }
    watch_.request_poll();
    collect(outbound);
}

std::span<const RouteFailure> Outbox::take_failures() {
    std::size_t count = 0;
    std::erase_if(unreported_, [&](Route route) {
        const auto [outbound, owner] = routes_[route];
        if (count == failures_.size() || inbox_.expedite(outbound->peer)) return false;
        failures_[count++] = {route, owner, outbound->failure};
        return true;
    });
    return std::span(failures_).first(count);
}

void Outbox::collect(Outbound& outbound) {
    if (outbound.failure == Status::ok || outbound.routes != 0 || outbound.commands.in_use() != 0) return;
    past_wakes_ += outbound.wakes;
    outbounds_.remove(outbound);
}

void Outbox::count(std::map<std::string, std::uint64_t>& counters) const {
    std::uint64_t wakes = past_wakes_;
    std::uint64_t commands = 0;
    for (std::size_t id = 0; id < outbounds_.bound(); ++id) {
        const Outbound* outbound = outbounds_.find(id);
        if (outbound == nullptr) continue;
        wakes += outbound->wakes;
        commands += outbound->commands.in_use();
    }
    counters["rings_out"] = outbounds_.count();
    counters["commands_open"] = commands;
    counters["wakes_sent"] = wakes;
}

}  // namespace braid::driver::shm
