#pragma once

#include "driver/locator.hpp"

namespace braid {

/// An IP locator has the port in its third and fourth bytes, in network order.
inline std::uint16_t port_of(const driver::Locator& locator) {
    return locator.bytes[2] << 8 | locator.bytes[3];
}

}  // namespace braid
