#pragma once

#include <algorithm>

#include "driver/time.hpp"

namespace braid::srd {

using namespace std::chrono_literals;

/// What acks have shown of one rail's round trip.
class RoundTrip {
public:
    /// `elapsed` runs from a transmission to its ack; for `held` of that, the receiver sat on the ack.
    void add_sample(Duration elapsed, Duration held) {
        const bool is_first = !measured();
        latest_ = std::max<Duration>(elapsed - held, 1ns);
        if (is_first) {
            smoothed_ = latest_;
            variation_ = latest_ / 2;
            return;
        }
        variation_ += (std::chrono::abs(latest_ - smoothed_) - variation_) / 4;
        smoothed_ += (latest_ - smoothed_) / 8;
        hold_ += (std::min<Duration>(held, 4 * hold_ + smoothed_) - hold_) / 8;
    }

    bool measured() const { return latest_ != Duration::zero(); }
    Duration latest() const { return latest_; }
    Duration smoothed() const { return smoothed_; }
    Duration variation() const { return variation_; }

    /// The silence after which a packet is sent again to draw an ack.
    Duration probe_delay() const {
        return std::max<Duration>(smoothed_ + std::max(smoothed_, 4 * variation_) + 2 * hold_, 30us);
    }

private:
    Duration latest_{};
    Duration smoothed_ = 500us;
    Duration variation_{};
    Duration hold_{};
};

}  // namespace braid::srd
