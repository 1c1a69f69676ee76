#pragma once

#include <array>
#include <map>
#include <memory>

#include "verbs/context.hpp"

namespace braid::verbs {

/// One address handle for all routes to a remote port: devices have few, and making one is slow.
class AddressHandles {
public:
    /// Keep it until the sends that use it have completed, and no longer than the AddressHandles.
    using Shared = std::shared_ptr<ibv_ah>;

    explicit AddressHandles(const Context& context) : context_(context) {}

    /// Destinations differ by GID and LID alone. Null, with the cause logged, if the device refuses.
    Shared acquire(ibv_ah_attr destination) noexcept;

    std::size_t size() const { return handles_.size(); }

private:
    using Key = std::pair<std::array<std::uint8_t, sizeof(ibv_gid)>, std::uint16_t>;

    const Context& context_;
    std::map<Key, std::weak_ptr<ibv_ah>> handles_;
};

}  // namespace braid::verbs
