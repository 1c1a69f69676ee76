#pragma once

#include <algorithm>
#include <cstdint>

#include "driver/time.hpp"

namespace braid::srd {

using namespace std::chrono_literals;

/// A round trip in 32 bits, to keep rails small. It is capped at 200 ms: a longer sample means that the peer
/// was not running, and would inflate the loss timers.
class Delay {
public:
    static constexpr Duration longest = 200ms;

    Delay() = default;
    Delay(Duration duration) : nanoseconds_(std::clamp(duration, Duration::zero(), longest).count()) {}

    Duration get() const { return Duration(nanoseconds_); }

private:
    std::uint32_t nanoseconds_ = 0;
};

/// What acks have shown of one rail's round trip.
class RoundTrip {
public:
    /// `elapsed` runs from a transmission to its ack; for `held` of that, the receiver delayed the ack.
    void add_sample(Duration elapsed, Duration held) {
        const bool is_first = !measured();
        latest_ = std::max<Duration>(elapsed - held, 1ns);
        if (is_first) {
            smoothed_ = latest();
            variation_ = latest() / 2;
            return;
        }
        variation_ = variation() + (std::chrono::abs(latest() - smoothed()) - variation()) / 4;
        smoothed_ = smoothed() + (latest() - smoothed()) / 8;
        hold_ = hold() + (std::min(held, 4 * hold() + smoothed()) - hold()) / 8;
    }

    bool measured() const { return latest() != Duration::zero(); }
    Duration latest() const { return latest_.get(); }
    Duration smoothed() const { return smoothed_.get(); }
    Duration variation() const { return variation_.get(); }

    /// The silence after which a packet is sent again to draw an ack.
    Duration probe_delay() const {
        return std::max<Duration>(smoothed() + std::max(smoothed(), 4 * variation()) + 2 * hold(), 30us);
    }

private:
    Duration hold() const { return hold_.get(); }

    Delay latest_;
    Delay smoothed_{500us};
    Delay variation_;
    Delay hold_;
};

}  // namespace braid::srd
