#pragma once

#include "driver/time.hpp"

namespace braid {

class TimeSource {
public:
    virtual ~TimeSource() = default;
    virtual Time now() noexcept = 0;

    /// Cheaper than now(), never ahead of it, and at most `coarse_lag` behind.
    virtual Time coarse_now() noexcept { return now(); }
    static constexpr Duration coarse_lag = std::chrono::milliseconds(10);
};

/// The time as the protocol sees it: read at most once per batch, and only if somebody asks.
class BatchClock {
public:
    explicit BatchClock(TimeSource& source) : source_(source) {}

    void start_batch() { stale_ = true; }

    Time now() {
        if (stale_) now_ = source_.now();
        stale_ = false;
        return now_;
    }

    /// A fresh reading that is cheap, and never early.
    Time upper_bound() { return source_.coarse_now() + TimeSource::coarse_lag; }

private:
    TimeSource& source_;
    Time now_{};
    bool stale_ = true;
};

}  // namespace braid
