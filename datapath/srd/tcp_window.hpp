#pragma once

#include <algorithm>
#include <cmath>

#include "driver/time.hpp"

namespace braid::srd {

/// The window that a CUBIC flow (RFC 9438) would have on the same path, in packets. It may be less than one.
class TcpWindow {
public:
    static constexpr float decrease = 0.7F;

    bool is_known() const { return packets_ != 0; }
    float packets() const { return packets_; }

    void forget() { *this = {}; }
    void set(float packets) { packets_ = packets; }

    void on_overflow(Time now) {
        const Seconds to_plateau{std::cbrt(packets_ * (1 - decrease) / cubic_c)};
        plateau_at_ = now + std::chrono::duration_cast<Duration>(to_plateau);
        packets_ *= decrease;
    }

    /// A round trip has passed, or for less than a packet, the time between two packets.
    void on_round(Duration round_trip, Time now) {
        const float distance = Seconds(now - plateau_at_).count();
        const float cubic = 3 * cubic_c * distance * distance * Seconds(round_trip).count();
        // Before the first overflow there is no plateau, and Linux grows by a twentieth.
        packets_ += std::max(linear_increase(round_trip), std::min(cubic, packets_ / 20));
    }

private:
    using Seconds = std::chrono::duration<float>;

    static constexpr float cubic_c = 0.4F;
    static constexpr float reno_increase = 3 * (1 - decrease) / (1 + decrease);

    // The smaller TCP's window and the shorter its round trip, the more it loses to timeouts of 200 ms. These
    // two bounds are fitted in the simulator, so that this window gets about as much at the same loss rate.
    float linear_increase(Duration round_trip) const {
        const float gain = 0.026F * std::clamp(std::cbrt(Seconds(round_trip).count() / 4e-3F), 0.6F, 1.0F);
        return std::min(
            {reno_increase, 0.038F * std::sqrt(std::max(packets_, 1.0F)), gain * std::max(packets_, 1.0F)});
    }

    Time plateau_at_{};  ///< When the window is back where it last overflowed.
    float packets_ = 0;
};

}  // namespace braid::srd
