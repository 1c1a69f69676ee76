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

/// Long enough for any use, and short enough to add to a Time.
inline constexpr std::chrono::milliseconds max_peer_timeout{1'000'000'000'000};

}  // namespace braid
