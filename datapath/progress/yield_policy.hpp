#pragma once

#include <sched.h>

#include <algorithm>
#include <atomic>

#include "datapath/progress/platform.hpp"

namespace braid::progress {

/// Two pollers on one CPU take a scheduler slice for each round trip. So a poller that has found nothing
/// for a while yields, and if that shows that others want its CPU, it yields almost at once from then on.
class YieldPolicy {
public:
    void on_work() { idle_passes_ = 0; }

    /// Call inside the domain lock, after a pass that found nothing.
    bool should_yield(Platform& platform) {
        ++idle_passes_;
        if (crowded_.load(std::memory_order_relaxed)) return idle_passes_ > passes_when_crowded;
        if (idle_passes_ % passes_between_clock_reads != 0 || platform.spin_time() == Duration::zero())
            return false;
        if (idle_passes_ == passes_between_clock_reads) idle_since_ = platform.now();
        return platform.now() - idle_since_ > idle_time;
    }

    /// Call outside the domain lock.
    void yield(Platform& platform) {
        const Time before = platform.now();
        sched_yield();
        const Duration away = platform.now() - before;
        crowded_.store(away > lone_yield_time, std::memory_order_relaxed);
        if (away > short_slice) {
            hogged_until_.store(before + std::min(away * slices_to_remember, max_memory),
                                std::memory_order_relaxed);
        }
    }

    /// Whether a yield lately lost the CPU to a process that computes. That costs a whole slice each time,
    /// while a sleeper gets the CPU back as it wakes. So a caller that may sleep should not spin.
    bool is_hogged(Time now) const { return now < hogged_until_.load(std::memory_order_relaxed); }

private:
    static constexpr std::uint32_t passes_between_clock_reads = 64;
    static constexpr std::uint32_t passes_when_crowded = 4;
    static constexpr Duration idle_time = std::chrono::microseconds(100);
    static constexpr Duration lone_yield_time = std::chrono::nanoseconds(2500);
    static constexpr Duration short_slice = std::chrono::microseconds(500);
    static constexpr int slices_to_remember = 64;
    static constexpr Duration max_memory = std::chrono::seconds(1);

    std::uint32_t idle_passes_ = 0;
    Time idle_since_{};
    std::atomic<bool> crowded_{false};
    std::atomic<Time> hogged_until_{};
};

}  // namespace braid::progress
