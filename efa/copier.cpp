#include "efa/copier.hpp"

#include <numeric>

namespace braid::driver::efa {

Copier::Copier(std::shared_ptr<const verbs::Context> context, const Plan& plan, Routes& routes, Post post)
    : traits_(plan.rdma),
      first_request_(plan.sends),
      routes_(routes),
      post_(std::move(post)),
      registrations_(std::move(context)),
      copies_(plan.copies),
      free_(plan.copies) {
    std::iota(free_.begin(), free_.end(), first_request_);
}

// The device serves only hosts for which it has an address handle, and the route holds that.
std::optional<Window> Copier::expose(Route /*route*/, LocalBuffer buffer, Access access) noexcept {
    const bool can_serve = access == Access::read ? traits_.can_read : traits_.can_write;
    if (!can_serve || buffer.bytes.empty()) return std::nullopt;
    return registrations_.expose(buffer, access);
}

// Once memory is deregistered, the device no longer touches it.
bool Copier::revoke(const Window& window, Revocation why, std::uint64_t cookie) noexcept {
    return registrations_.revoke(window, why, cookie);
}

Status Copier::read(Route route, LocalBuffer sink, RemoteSpot source, std::uint64_t cookie) noexcept {
    return traits_.can_read ? start(Operation::read, route, sink, source, cookie) : Status::unsupported;
}

Status Copier::write(Route route, LocalBuffer source, RemoteSpot sink, std::uint64_t cookie) noexcept {
    return traits_.can_write ? start(Operation::write, route, source, sink, cookie) : Status::unsupported;
}

Status Copier::start(Operation operation, Route route, LocalBuffer local, RemoteSpot remote,
                     std::uint64_t cookie) {
    if (local.bytes.size() > traits_.max_size) return Status::too_large;
    if (local.bytes.empty() || remote.key > UINT32_MAX) return Status::invalid_argument;
    if (free_.empty()) return Status::again;

    const bool is_read = operation == Operation::read;
    Lease lease = registrations_.lease(local, is_read ? Access::write : Access::read);
    if (!lease) return Status::out_of_memory;

    const Segment here{static_cast<std::uint32_t>(local.bytes.size()), lease->local,
                       lease->address_of(local.bytes.data())};
    const Segment there{here.length, static_cast<std::uint32_t>(remote.key), remote.address};
    const RequestId request = free_.back();
    free_.pop_back();
    copies_[request - first_request_] = {cookie, route, std::move(lease)};
    ++routes_[route].requests;
    ++(is_read ? reads_ : writes_);
    post_(request, routes_[route].destination, operation, here, there);
    return Status::ok;
}

RdmaResult Copier::finish(RequestId request, bool succeeded) noexcept {
    Copy& copy = copies_[request - first_request_];
    copy.lease.reset();
    routes_.finish(copy.route);
    free_.push_back(request);
    return {copy.cookie, succeeded};
}

void Copier::add_counters(std::map<std::string, std::uint64_t>& counters) const {
    counters["rdma_reads"] = reads_;
    counters["rdma_writes"] = writes_;
    registrations_.add_counters(counters);
}

}  // namespace braid::driver::efa
