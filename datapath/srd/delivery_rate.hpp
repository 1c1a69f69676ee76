#pragma once

#include <algorithm>
#include <cstdint>

#include "driver/time.hpp"

namespace braid::srd {

/// What a rail delivers, round by round. While a queue is the sender's own, a smaller window delivers as
/// much.
class DeliveryRate {
public:
    void add(std::uint32_t bytes) { bytes_ += bytes; }

    bool is_round_over(Duration round_trip, Time now) const { return now - round_started_ >= round_trip; }

    /// Returns whether the round has delivered at less than two thirds of the best rate of late.
    bool end_round(Time now) {
        const float rate = static_cast<float>(bytes_) / static_cast<float>((now - round_started_).count());
        best_ = std::max(best_, rate);
        bytes_ = 0;
        round_started_ = now;
        return 1.5F * rate < best_;
    }

    /// Decays the best rate. Call for a round with no queue above the target, whose rate is the sender's
    /// present share.
    void age() { best_ *= 0.97F; }

private:
    Time round_started_{};
    std::uint32_t bytes_ = 0;
    float best_ = 0;  ///< Bytes in a nanosecond.
};

}  // namespace braid::srd
