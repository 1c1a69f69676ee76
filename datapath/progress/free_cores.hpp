#pragma once

#include <sched.h>

#include <array>
#include <cstdint>

#include "driver/time.hpp"

namespace braid::progress {

/// Whether one of the CPUs that the calling thread may use has lately been idle for most of the time, by
/// /proc/stat. The thread's own time counts as idle.
class FreeCores {
public:
    /// It reads the file at most ten times a second. Until the second reading, any second CPU counts as free.
    bool has_one(Time now);

private:
    /// The most that one of these CPUs has been idle since the last call.
    Duration read_longest_idle_time(const cpu_set_t& cpus);

    Time read_at_{};
    Duration own_time_{};
    std::array<std::int64_t, CPU_SETSIZE> idle_ticks_{};
    bool has_one_ = false;
};

}  // namespace braid::progress
