#pragma once

#include <algorithm>
#include <cstdint>

#include "driver/time.hpp"

namespace braid::driver::shm {

/// Chooses how to read a peer's large buffers, by what each way has lately cost. Two copies through shared
/// buffers are faster between cores that share a cache, and attach is faster between others. The scheduler
/// or a hypervisor may move either process at any time.
class CopyCosts {
public:
    /// One copy in this many goes the slower way, to measure it again.
    static constexpr unsigned trial_interval = 64;

    /// For each large copy. A way that has not been measured counts as the faster, attach first.
    bool choose_buffers() {
        // Both ends attach at once.
        const bool are_faster = 2 * buffered_ < attached_;
        return ++copies_ % trial_interval == 0 ? !are_faster : are_faster;
    }

    /// This end has copied so many units by attach.
    void on_attached(Duration time, std::uint32_t units) { update(attached_, time / units); }
    /// So many units have come through the buffers.
    void on_buffered(Duration time, std::uint32_t units) { update(buffered_, time / units); }

private:
    // An interrupt or a page fault may lengthen a sample many times over, so a cost rises only slowly.
    static void update(Duration& cost, Duration sample) {
        cost = cost == Duration::zero() ? sample : std::min(sample, cost + cost / 16);
    }

    Duration attached_{};  ///< Both are for one unit.
    Duration buffered_{};
    unsigned copies_ = 0;
};

}  // namespace braid::driver::shm
