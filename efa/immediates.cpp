#include "efa/immediates.hpp"

#include "driver/grow.hpp"

namespace braid::driver::efa {
namespace {

Source source_of(const Routes::Entry& route) {
    return {route.destination.handle_number, route.destination.queue_pair};
}

}  // namespace

bool ImmediateSources::accept(Routes::Entry& route, bool is_caught_up) noexcept {
    if (route.takes_immediates) return true;
    // Address handle and queue pair numbers are reused, so an unread completion could be for a closed route
    // that had the same Source.
    if (has_closed_any_ && !is_caught_up) return false;

    const GidAndNumber queue_pair{std::to_array(route.gid.raw), route.destination.queue_pair};
    const auto known = accepted_keys_.find(queue_pair);
    const bool is_new = known == accepted_keys_.end();
    if (is_new ? accepted_keys_.size() == max_remembered : known->second == route.destination.queue_key)
        return false;
    try_to_grow([&] {
        std::uint32_t& key = accepted_keys_[queue_pair];
        route.takes_immediates = owners_.emplace(source_of(route), route.owner).second;
        if (route.takes_immediates) key = route.destination.queue_key;
    });
    return route.takes_immediates;
}

void ImmediateSources::close(const Routes::Entry& route) noexcept {
    owners_.erase(source_of(route));
    has_closed_any_ = true;
}

std::optional<std::uint32_t> ImmediateSources::owner_of(Source source) const noexcept {
    const auto found = owners_.find(source);
    return found != owners_.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace braid::driver::efa
