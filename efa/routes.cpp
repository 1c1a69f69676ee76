#include "efa/routes.hpp"

#include <infiniband/efadv.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "efa/queue_pair.hpp"

namespace braid::driver::efa {

static_assert(sizeof(QueuePairAddress) == 24 && std::has_unique_object_representations_v<QueuePairAddress>);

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

    ibv_ah_attr attributes{.is_global = 1, .port_num = only_port};
    std::ranges::copy(address.gid, attributes.grh.dgid.raw);
    verbs::AddressHandles::Shared handle;
    if (const Status status = handles_.acquire(attributes, handle); status != Status::ok) return status;
    efadv_ah_attr number{};
    if (efadv_query_ah(handle.get(), &number, sizeof number) != 0) return Status::unreachable;

    Entry entry{
        .destination = {handle.get(), number.ahn, address.queue_pair, address.queue_key},
        .state = State::open,
        .owner = owner,
        .gid = attributes.grh.dgid,
        .handle = std::move(handle),
    };
    return entries_.add(std::move(entry), route);
} catch (const std::bad_alloc&) {
    return Status::out_of_memory;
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

std::span<const RouteFailure> Routes::take_failures() noexcept {
    const std::size_t count = std::min(failures_.size(), taken_.size());
    std::copy_n(failures_.begin(), count, taken_.begin());
    failures_.erase(failures_.begin(), failures_.begin() + count);
    return std::span(taken_).first(count);
}

void Routes::release_if_idle(Route route) noexcept {
    if (entries_[route].requests == 0) entries_.remove(route);
}

}  // namespace braid::driver::efa
