#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "efa-model/settings.hpp"
#include "efa-model/system.hpp"

namespace efa_model {

/// Expect `cut` of hardware: its kernel driver raises no asynchronous event, and its port is always active.
enum class Health : std::uint8_t {
    up,     ///< A queue pair from before a `fatal` gives its peers status 9.
    cut,    ///< SRD operations time out with status 13 or 15. Half of those in flight did arrive.
    down,   ///< As `cut`, with IBV_EVENT_PORT_ERR, and IBV_EVENT_PORT_ACTIVE when it ends.
    fatal,  ///< As `cut`, with IBV_EVENT_DEVICE_FATAL. Nothing completes; only destroying works.
};

/// A device's limited resources, counted over all processes that use it.
enum Resource : std::uint8_t { protection_domains, address_handles, pinned_pages, resource_kinds };

/// The state of one device that all processes see. It lives in a file of the fabric, and starts as zeroes.
/// It has no lock, since any of them may be stopped.
class Adapter {
public:
    void set_health(Health health);
    Health health() const { return health_; }
    /// Since when no packet has passed: never, while the device is up.
    Time cut_at() const { return health_ == Health::up ? never : cut_at_.load(); }
    /// How often the port went down or came back. Odd while it is down.
    std::uint32_t port_changes() const { return port_changes_; }
    std::uint32_t resets() const { return resets_; }

    /// False if the device's total would pass the limit. `user` is the number of an open device node.
    bool take(std::uint32_t user, Resource resource, std::uint64_t amount, std::uint64_t limit);
    void give_back(std::uint32_t user, Resource resource, std::uint32_t amount);
    void give_back_all(std::uint32_t user);
    bool holds_any(std::uint32_t user) const;

    /// A host answers from the first time that it is switched on, though its processes may end.
    std::atomic<bool> switched_on;

private:
    using Amounts = std::array<std::atomic<std::uint32_t>, resource_kinds>;

    std::atomic<Health> health_;
    std::atomic<Time> cut_at_;
    std::atomic<std::uint32_t> port_changes_;
    std::atomic<std::uint32_t> resets_;
    Amounts total_;
    Amounts held_[max_users];
};

}  // namespace efa_model
