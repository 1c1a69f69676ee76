// The kernel's routes, in the calling thread's namespace.
#pragma once

#include "driver/ip/address.hpp"

namespace braid::driver::ip {

struct RouteLookup {
    Host source{};  ///< The address that packets would leave from. Its version is zero if there is none.
    /// The kernel could not be asked, for lack of descriptors or memory.
    bool may_work_later = false;

    explicit operator bool() const { return source.version != 0; }
};

/// Sends nothing and allocates nothing. A link-local IPv6 peer is taken to be on the interface `scope`.
RouteLookup look_up_route(const Host& peer, unsigned scope = 0) noexcept;

}  // namespace braid::driver::ip
