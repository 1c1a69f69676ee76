#pragma once

#include <algorithm>

#include "driver/clock.hpp"

namespace braid::driver::shm {

/// Exponential back-off, for retries that no event prompts.
class Backoff {
public:
    bool is_waiting() const { return delay_ != Duration{} && read_clock() < until_; }
    Time until() const { return until_; }
    bool is_longest() const { return delay_ == longest; }

    /// Returns the time of the next try.
    Time fail() {
        delay_ = std::clamp(2 * delay_, shortest, longest);
        return until_ = read_clock() + delay_;
    }

    void reset() { *this = {}; }

private:
    static constexpr Duration shortest = std::chrono::milliseconds(1);
    static constexpr Duration longest = std::chrono::milliseconds(128);

    Duration delay_{};
    Time until_{};
};

}  // namespace braid::driver::shm
