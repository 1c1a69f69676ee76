#include "efa/routes.hpp"

#include <infiniband/efadv.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "efa/queue_pair.hpp"

namespace braid::driver::efa {

namespace {

// Reads do not work between the first generation and later ones: see efa_rdm_interop_rdma_read() in
// libfabric's prov/efa/src/rdm/efa_rdm_ep.h.
bool rdma_works_between(std::uint32_t own, std::uint32_t peers) {
    return peers == 0 || (own == first_generation) == (peers == first_generation);
}

}  // namespace

static_assert(sizeof(QueuePairAddress) == 28 && std::has_unique_object_representations_v<QueuePairAddress>);

Locator to_locator(Family family, const QueuePairAddress& address) {
    Locator locator{.family = family};
    std::memcpy(locator.bytes.data(), &address, sizeof address);
    return locator;
}

std::optional<QueuePairAddress> from_locator(Family family, const Locator& locator) {
    QueuePairAddress address;
    std::memcpy(static_cast<void*>(&address), locator.bytes.data(), sizeof address);
    const bool is_valid = locator == to_locator(family, address) && address.gid != QueuePairAddress{}.gid &&
                          address.queue_key != 0 && address.queue_key <= max_queue_key;
    return is_valid ? std::optional(address) : std::nullopt;
}

Status Routes::connect(const QueuePairAddress& address, std::uint32_t owner, Route& route) noexcept try {
    failures_.reserve(std::bit_ceil(entries_.size() + 1));  // So that fail() allocates nothing.

    Entry entry{
        .destination = {.queue_pair = address.queue_pair, .queue_key = address.queue_key},
        .state = State::open,
        .can_copy = rdma_works_between(generation_, address.generation),
        .owner = owner,
    };
    std::ranges::copy(address.gid, entry.gid.raw);
    const Status status = attach(entry);
    return status == Status::ok ? entries_.add(std::move(entry), route) : status;
} catch (const std::bad_alloc&) {
    return Status::out_of_memory;
}

Status Routes::find_handle(Entry& entry) noexcept {
    if (is_dead_) return Status::device_error;
    const ibv_ah_attr attributes{.grh = {.dgid = entry.gid}, .is_global = 1, .port_num = only_port};
    Status status = handles_.acquire(attributes, entry.handle);
    if (status == Status::again && free_a_handle()) status = handles_.acquire(attributes, entry.handle);
    if (status != Status::ok) return status;

    efadv_ah_attr number{};
    if (efadv_query_ah(entry.handle.get(), &number, sizeof number) != 0) return Status::unreachable;
    entry.destination.handle = entry.handle.get();
    entry.destination.handle_number = number.ahn;
    return Status::ok;
}

/// Releases the address handles of idle routes, round robin, until one is destroyed. That peer's RDMA to this
/// host then fails, and its bytes go as packets, for which the route gets a handle again.
bool Routes::free_a_handle() noexcept {
    for (Route tries = 0; tries < entries_.bound(); ++tries) {
        last_evicted_ = (last_evicted_ + 1) % entries_.bound();
        Entry& entry = entries_[last_evicted_];
        if (entry.handle == nullptr || !entry.is_idle() || entry.takes_immediates) continue;
        const std::weak_ptr handle = std::exchange(entry.handle, nullptr);
        entry.destination.handle = nullptr;
        if (handle.expired()) return true;
    }
    return false;
}

void Routes::disconnect(Route route) noexcept {
    if (std::exchange(entries_[route].state, State::closed) == State::failed) {
        std::erase_if(failures_, [&](const RouteFailure& failure) { return failure.route == route; });
    }
    release_if_idle(route);
}

void Routes::fail(Route route, Status cause) noexcept {
    Entry& entry = entries_[route];
    if (entry.state != State::open) return;
    entry.state = State::failed;
    failures_.push_back({route, entry.owner, cause});
}

void Routes::fail_all() noexcept {
    is_dead_ = true;
    for (Route route = 0; route < entries_.bound(); ++route) {
        entries_[route].destination.handle = nullptr;
        fail(route, Status::device_error);
    }
}

std::span<const RouteFailure> Routes::take_failures() noexcept {
    const std::size_t count = std::min(failures_.size(), taken_.size());
    std::copy_n(failures_.begin(), count, taken_.begin());
    failures_.erase(failures_.begin(), failures_.begin() + count);
    return std::span(taken_).first(count);
}

void Routes::release_if_idle(Route route) noexcept {
    if (entries_[route].is_idle()) entries_.remove(route);
}

}  // namespace braid::driver::efa
