// The system's clocks, for drivers. The datapath is given the time instead, so that it runs in the simulator.
#pragma once

#include <ctime>

#include "driver/time.hpp"

namespace braid::driver {

inline Time read_clock() {
    return std::chrono::steady_clock::now();
}

/// Much cheaper than read_clock(), but it advances only with the kernel's tick: every 1 to 10 ms.
inline Time read_coarse_clock() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return Time(std::chrono::seconds(now.tv_sec) + Duration(now.tv_nsec));
}

}  // namespace braid::driver
