#pragma once

#include "driver/time.hpp"

namespace braid::progress {

/// Whether the CPUs that the calling thread may use have lately had most of a core to spare for it, by
/// /proc/stat.
class FreeCores {
public:
    /// It reads the file at most ten times a second. Until the second reading, any second CPU counts as free.
    bool has_one(Time now);

private:
    Time read_at_{};
    Duration spare_time_{};
    bool has_one_ = false;
};

}  // namespace braid::progress
