#pragma once

#include <sched.h>

#include <atomic>

#include "datapath/progress/platform.hpp"

namespace braid::progress {

/// Two pollers on one CPU take a scheduler slice for each round trip. So a poller that has found nothing
/// for a while yields, and if that shows that others want its CPU, it yields almost at once from then on.
class Courtesy {
public:
    void on_work() { idle_passes_ = 0; }

    /// Call inside the gate, after a pass that found nothing.
    bool should_yield(Platform& platform) {
        ++idle_passes_;
        if (crowded_.load(std::memory_order_relaxed)) return idle_passes_ > passes_when_crowded;
        if (idle_passes_ % passes_between_looks != 0 || platform.spin_time() == Duration::zero())
            return false;
        if (idle_passes_ == passes_between_looks) idle_since_ = platform.now();
        return platform.now() - idle_since_ > patience;
    }

    /// Call outside the gate.
    void yield(Platform& platform) {
        const Time before = platform.now();
        sched_yield();
        crowded_.store(platform.now() - before > lone_yield_time, std::memory_order_relaxed);
    }

private:
    static constexpr std::uint32_t passes_between_looks = 64;
    static constexpr std::uint32_t passes_when_crowded = 4;
    static constexpr Duration patience = std::chrono::microseconds(100);
    static constexpr Duration lone_yield_time = std::chrono::nanoseconds(2500);

    std::uint32_t idle_passes_ = 0;
    Time idle_since_{};
    std::atomic<bool> crowded_{false};
};

}  // namespace braid::progress
