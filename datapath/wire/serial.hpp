// Counters that wrap. Two of them compare correctly while they are less than 2^31 apart.
#pragma once

#include <cstdint>

namespace braid::wire {

using Serial = std::uint32_t;

/// Every counter starts just short of its wrap, so that each connection soon crosses it.
inline constexpr Serial first_serial = 0xffff'fff0;

constexpr std::int32_t distance(Serial from, Serial to) {
    return static_cast<std::int32_t>(to - from);
}

constexpr bool precedes(Serial earlier, Serial later) {
    return distance(earlier, later) > 0;
}

}  // namespace braid::wire
