// Where the link's peers are, and how long their address handles live.
#pragma once

#include <optional>
#include <vector>

#include "driver/link.hpp"
#include "driver/slots.hpp"
#include "efa/work.hpp"
#include "verbs/context.hpp"

namespace braid::driver::efa {

/// What a locator of Family::efa or Family::efa_ud holds, in this order, little-endian.
struct QueuePairAddress {
    std::array<std::uint8_t, 16> gid{};
    std::uint32_t queue_key = 0;
    std::uint16_t queue_pair = 0;
    std::uint16_t rail = 0;  ///< The device's position among those of its host.
};

Locator to_locator(Family family, const QueuePairAddress& address);

/// Empty unless the locator is a well-formed one of that family.
std::optional<QueuePairAddress> from_locator(Family family, const Locator& locator);

/// A route that is disconnected keeps its number and its address handle until its last request completes.
/// So destroying the handle fails no send, and a late completion is never taken for a newer route's.
class Routes {
public:
    enum class State : std::uint8_t { closed, open, failed };

    struct Entry {
        Destination destination{};
        std::uint32_t requests = 0;  ///< Outstanding. Count them up here, and down with finish().
        State state = State::closed;
        std::uint32_t owner = 0;
        ibv_gid gid{};
        verbs::AddressHandles::Shared handle{};
    };

    explicit Routes(const verbs::Context& context) : handles_(context.address_handles()) {}

    Entry& operator[](Route route) { return entries_[route]; }

    Status connect(const QueuePairAddress& address, std::uint32_t owner, Route& route) noexcept;
    void disconnect(Route route) noexcept;

    /// A request of the route has completed. Returns whether its owner still wants to know.
    bool finish(Route route) noexcept {
        Entry& entry = entries_[route];
        --entry.requests;
        if (entry.state != State::closed) [[likely]]
            return true;
        release_if_idle(route);
        return false;
    }

    /// Notes a failure for take_failures(), once for each open route.
    void fail(Route route, Status cause) noexcept;
    bool has_failures() const { return !failures_.empty(); }
    /// Valid until the next call.
    std::span<const RouteFailure> take_failures() noexcept;

    std::size_t address_handles() const { return handles_.size(); }

private:
    void release_if_idle(Route route) noexcept;

    verbs::AddressHandles& handles_;
    Slots<Entry> entries_;
    std::vector<RouteFailure> failures_;
    std::array<RouteFailure, 16> taken_{};
};

}  // namespace braid::driver::efa
