#pragma once

#include <cstring>

#include <braid/types.hpp>

namespace braid::driver {

/// Copies a datagram's two parts to one place. By memcpy: GCC 12 makes a byte loop of std::ranges::copy.
inline void gather(std::byte* to, ConstBytes head, ConstBytes body) {
    if (!head.empty()) std::memcpy(to, head.data(), head.size());
    if (!body.empty()) std::memcpy(to + head.size(), body.data(), body.size());
}

}  // namespace braid::driver
