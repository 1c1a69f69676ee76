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
    std::uint16_t rail = 0;        ///< The device's position among those of its host.
    std::uint32_t generation = 0;  ///< Its PCI device number. Zero in an address from release 0.1.0.
};

Locator to_locator(Family family, const QueuePairAddress& address);

/// Empty unless the locator is a well-formed one of that family.
std::optional<QueuePairAddress> from_locator(Family family, const Locator& locator);

/// A route that is disconnected keeps its number and its address handle until its last request completes.
/// So destroying the handle fails no send, and a late completion is never taken for a newer route's.
///
/// A device has few address handles. When it runs out, idle routes give theirs up until they are used again.
class Routes {
public:
    enum class State : std::uint8_t { closed, open, failed };

    struct Entry {
        bool is_idle() const { return sends == 0 && copies == 0; }

        Destination destination{};  ///< Its handle is valid after attach().
        // Outstanding requests. Count them here, and call finish() after each that has completed.
        std::uint16_t sends = 0;
        std::uint16_t sends_in_place = 0;  ///< Among `sends`.
        std::uint16_t copies = 0;
        State state = State::closed;
        bool can_copy = false;
        /// Immediates are matched by the number of the address handle, so the handle is never evicted.
        bool takes_immediates = false;
        std::uint32_t owner = 0;
        ibv_gid gid{};
        verbs::AddressHandles::Shared handle{};
    };

    explicit Routes(const verbs::Context& context)
        : handles_(context.address_handles()), generation_(context.limits().vendor_part_id) {}

    Entry& operator[](Route route) { return entries_[route]; }
    const Entry& operator[](Route route) const { return entries_[route]; }

    Status connect(const QueuePairAddress& address, std::uint32_t owner, Route& route) noexcept;
    void disconnect(Route route) noexcept;

    /// Makes sure that the route has an address handle. Status::device_error after fail_all().
    Status attach(Entry& entry) noexcept {
        return entry.destination.handle != nullptr ? Status::ok : find_handle(entry);
    }

    /// Returns whether the route's owner still wants to know of the completion.
    bool finish(Route route) noexcept {
        if (entries_[route].state != State::closed) [[likely]]
            return true;
        release_if_idle(route);
        return false;
    }

    /// Notes a failure for take_failures(), once for each open route.
    void fail(Route route, Status cause) noexcept;
    /// The device has died.
    void fail_all() noexcept;
    bool has_failures() const { return !failures_.empty(); }
    /// Valid until the next call.
    std::span<const RouteFailure> take_failures() noexcept;

    std::size_t address_handles() const { return handles_.size(); }

private:
    Status find_handle(Entry& entry) noexcept;
    bool free_a_handle() noexcept;
    void release_if_idle(Route route) noexcept;

    verbs::AddressHandles& handles_;
    std::uint32_t generation_;
    bool is_dead_ = false;
    Slots<Entry> entries_;
    Route last_evicted_ = 0;
    std::vector<RouteFailure> failures_;
    std::array<RouteFailure, 16> taken_{};
};

}  // namespace braid::driver::efa
