#pragma once

#include <chrono>

namespace braid {

using Duration = std::chrono::nanoseconds;
/// On CLOCK_MONOTONIC, or on the simulator's clock.
using Time = std::chrono::time_point<std::chrono::steady_clock, Duration>;

inline constexpr Time never = Time::max();

/// `from + wait`, saturating at `never`.
constexpr Time after(Time from, Duration wait) {
    return wait >= never - from ? never : from + wait;
}

}  // namespace braid
