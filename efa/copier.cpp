#include "efa/copier.hpp"

#include <algorithm>
#include <numeric>

namespace braid::driver::efa {

Copier::Copier(const Plan& plan, Routes& routes, verbs::Registrations& registrations, Queue& queue)
    : traits_(plan.rdma),
      can_limit_rnr_(plan.can_limit_rnr),
      first_request_(plan.sends),
      routes_(routes),
      registrations_(registrations),
      queue_(queue),
      copies_(plan.copies),
      copy_of_(plan.copies),
      free_(plan.copies),
      free_count_(plan.copies) {
    // A route may use half of the requests, and needs room for a second list while its first one ends.
    traits_.max_ranges = std::clamp<std::uint32_t>(plan.copies / 4, 1, 32);
    for (Copy& copy : copies_) free_copies_.push_back(&copy);
    std::iota(free_.begin(), free_.end(), first_request_);
}

bool Copier::offers(Route route, Access access) const {
    return routes_[route].can_copy && (access == Access::read ? traits_.can_read : traits_.can_write);
}

// The device accepts RDMA only from hosts for which it has an address handle, so this makes one.
std::optional<Window> Copier::expose(Route route, LocalBuffer buffer, Access access) noexcept {
    if (!offers(route, access) || buffer.bytes.empty() || routes_.attach(routes_[route]) != Status::ok)
        return std::nullopt;
    return registrations_.expose(buffer, access);
}

// Once memory is deregistered, the device no longer touches it.
bool Copier::revoke(const Window& window, Revocation why, std::uint64_t cookie) noexcept {
    const bool has_ended = registrations_.revoke(window, why, cookie);
    if (!has_ended) queue_.await_revoke();
    return has_ended;
}

Status Copier::read(Route route, LocalBuffer sink, RemoteSpot source, std::uint64_t cookie) noexcept {
    return start(Operation::read, route, sink, source, cookie);
}

Status Copier::write(Route route, LocalBuffer source, RemoteSpot sink, std::uint64_t cookie) noexcept {
    return start(Operation::write, route, source, sink, cookie);
}

Status Copier::copy_ranges(Route route, Access direction, LocalBuffer local, RemoteSpot remote,
                           std::span<const Range> ranges, std::uint64_t cookie) noexcept {
    const Operation operation = direction == Access::read ? Operation::read : Operation::write;
    return start(operation, route, local, remote, ranges, cookie, std::nullopt);
}

bool Copier::accept_immediates(Route route) noexcept {
    Routes::Entry& peer = routes_[route];
    return offers(route, Access::write) && routes_.attach(peer) == Status::ok &&
           queue_.accept_immediates(peer);
}

Status Copier::write_with_immediate(Route route, LocalBuffer source, RemoteSpot sink, std::uint32_t data,
                                    std::uint64_t cookie) noexcept {
    // An immediate uses up a receive at the peer, and unlimited RNR retries could wait for one for ever.
    if (!can_limit_rnr_) return Status::unsupported;
    return start(Operation::write, route, source, sink, cookie, data);
}

Status Copier::start(Operation operation, Route route, LocalBuffer local, RemoteSpot remote,
                     std::uint64_t cookie, std::optional<std::uint32_t> immediate) {
    if (local.bytes.size() > traits_.max_size) return Status::too_large;
    const Range whole{.length = local.bytes.size()};
    return start(operation, route, local, remote, {&whole, 1}, cookie, immediate);
}

Status Copier::start(Operation operation, Route route, LocalBuffer local, RemoteSpot remote,
                     std::span<const Range> ranges, std::uint64_t cookie,
                     std::optional<std::uint32_t> immediate) {
    const bool is_read = operation == Operation::read;
    if (!offers(route, is_read ? Access::read : Access::write)) return Status::unsupported;
    if (local.bytes.empty() || remote.key > UINT32_MAX) return Status::invalid_argument;
    Routes::Entry& peer = routes_[route];
    const auto count = static_cast<std::uint16_t>(ranges.size());
    // As with sends, a silent peer must leave room for the others.
    if (peer.copies + ranges.size() > free_count_) return Status::again;
    if (routes_.attach(peer) != Status::ok) return Status::unreachable;

    Lease lease = registrations_.lease(local, is_read ? Access::write : Access::read);
    if (!lease) return Status::out_of_memory;

    const Segment here{0, lease->local, lease->address_of(local.bytes.data())};
    const Segment there{0, static_cast<std::uint32_t>(remote.key), remote.address};
    Copy* copy = free_copies_.back();
    free_copies_.pop_back();
    *copy = {
        .cookie = cookie, .route = route, .lease = std::move(lease), .requests = count, .outstanding = count};
    free_count_ -= count;
    const std::span<const RequestId> requests = std::span(free_).subspan(free_count_, count);
    for (const RequestId request : requests) copy_of_[request - first_request_] = copy;
    peer.copies += count;
    (is_read ? reads_ : writes_) += count;
    if (immediate) ++immediates_;
    queue_.post(requests.data(), peer.destination, {operation, here, there, immediate}, ranges);
    return Status::ok;
}

RdmaResult Copier::conclude(Copy& copy) noexcept {
    copy.lease.reset();
    routes_[copy.route].copies -= copy.requests;
    routes_.finish(copy.route);
    free_copies_.push_back(&copy);
    return {copy.cookie, !copy.has_failed};
}

void Copier::add_counters(std::map<std::string, std::uint64_t>& counters) const {
    counters["rdma_reads"] = reads_;
    counters["rdma_writes"] = writes_;
    counters["immediates_sent"] = immediates_;
}

}  // namespace braid::driver::efa
