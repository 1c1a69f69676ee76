#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "driver/fork.hpp"

namespace braid::verbs {

/// A protection domain's address handles: one for all routes with equal attributes, because devices have few
/// and making one is slow. Thread-safe. Only acquire(), size() and a handle's last release take the lock.
class AddressHandles {
public:
    /// Keep it until the sends that use it have completed, and no longer than the AddressHandles.
    using Shared = std::shared_ptr<ibv_ah>;

    AddressHandles(ibv_pd* domain, std::string label) : domain_(domain), label_(std::move(label)) {}

    /// Null, with the cause logged, if the device refuses.
    Shared acquire(const ibv_ah_attr& destination) noexcept;

    std::size_t size() const;

private:
    /// The remote GID, and the other attributes.
    using Key = std::pair<std::array<std::uint8_t, sizeof(ibv_gid)>, std::array<std::uint32_t, 10>>;

    static Key key_of(const ibv_ah_attr& destination);
    /// Null, with errno set, if the device refuses.
    Shared find_or_make(ibv_ah_attr destination);
    void forget_if_unused(const Key& key) noexcept;

    ibv_pd* domain_;
    std::string label_;
    driver::Birthplace birthplace_;
    mutable std::recursive_mutex
        mutex_;  ///< Recursive, since bad_alloc may release a handle inside find_or_make().
    std::map<Key, std::weak_ptr<ibv_ah>> handles_;
};

}  // namespace braid::verbs
