#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include <braid/status.hpp>

#include "driver/fork.hpp"
#include "driver/time.hpp"
#include "verbs/adapter.hpp"

namespace braid::verbs {

/// A protection domain's address handles: one for all routes with equal attributes, because devices have few
/// and making one is slow. Thread-safe. Only acquire(), size() and a handle's last release take the lock.
class AddressHandles {
public:
    /// Keep it until the sends that use it have completed, and no longer than the AddressHandles.
    using Shared = std::shared_ptr<ibv_ah>;

    AddressHandles(ibv_pd* domain, const Adapter& adapter)
        : domain_(domain), kind_(adapter.kind), label_(adapter.label()) {}

    /// Status::again if the device has run out of handles, and Status::unreachable if it refuses this
    /// destination. The first of each is logged as a warning, with the remedy.
    Status acquire(const ibv_ah_attr& destination, Shared& handle) noexcept;

    std::size_t size() const;

private:
    /// The remote GID, and the other attributes.
    using Key = std::pair<std::array<std::uint8_t, sizeof(ibv_gid)>, std::array<std::uint32_t, 10>>;

    static Key key_of(const ibv_ah_attr& destination);
    /// Returns an errno.
    int make(const Key& key, ibv_ah_attr destination, Shared& handle);
    Status report(const ibv_gid& remote, int error);
    void forget_if_unused(const Key& key) noexcept;

    ibv_pd* domain_;
    Kind kind_;
    std::string label_;
    driver::Birthplace birthplace_;
    mutable std::recursive_mutex mutex_;  ///< Recursive, since bad_alloc may release a handle inside make().
    std::map<Key, std::weak_ptr<ibv_ah>> handles_;
    std::map<Key, Time> unresolved_;  ///< Destinations that timed out, and when they may be tried again.
    bool has_run_out_ = false;
    bool has_refused_ = false;
};

}  // namespace braid::verbs
