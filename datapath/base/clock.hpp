#pragma once

#include "driver/time.hpp"

namespace braid {

class TimeSource {
public:
    virtual ~TimeSource() = default;
    virtual Time now() noexcept = 0;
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

private:
    TimeSource& source_;
    Time now_{};
    bool stale_ = true;
};

}  // namespace braid
