#pragma once

#include <cstdint>

#include "datapath/srd/round_trip.hpp"
#include "driver/link.hpp"

namespace braid::srd {

/// A window that follows queueing delay, as in Swift and Ultra Ethernet's NSCC. A lost packet costs it a
/// fixed amount, which acks earn back unless there is too much loss to be chance.
class Congestion {
public:
    explicit Congestion(const driver::Traits& link);

    std::uint32_t window() const { return static_cast<std::uint32_t>(window_); }

    /// The round trip has just taken a sample, from a packet of this size that left at `sent_at`.
    void on_sample(std::uint32_t size, Time sent_at, const RoundTrip& round_trip, const driver::Traits& link,
                   Time now);

    struct Feedback {
        std::uint32_t acked_bytes = 0;
        std::uint32_t in_flight_before = 0;
        bool marked = false;  ///< By ECN.
    };
    void on_ack(const Feedback& feedback, const RoundTrip& round_trip, const driver::Traits& link, Time now);
    void on_loss(std::uint32_t size, const RoundTrip& round_trip, const driver::Traits& link, Time now);
    void on_timeout(const RoundTrip& round_trip, const driver::Traits& link, Time now);

    /// The pause after a packet of this size. It is zero unless the window is smaller than the packet.
    Duration pause_after(std::uint32_t size, const RoundTrip& round_trip) const {
        if (window_ >= size) [[likely]]
            return {};
        return std::chrono::duration_cast<Duration>(round_trip.smoothed() * (size / window_));
    }

private:
    Duration base() const { return base_.get(); }
    Duration standing() const { return standing_.get(); }
    Duration queueing(const RoundTrip& round_trip) const;
    Duration target(const driver::Traits& link) const;
    void shrink(float factor, const RoundTrip& round_trip, const driver::Traits& link, Time now);

    float window_;
    std::uint16_t base_size_ = 0;  ///< Of the packets that base_ is for.
    std::uint8_t shrinks_ = 0;
    Delay base_;          ///< The round trip with empty queues.
    Delay standing_;      ///< Follows the samples down at once, and up only if they stay there.
    Time last_ack_{};     ///< Not the last sample: with several rails, most acks echo another rail's packet.
    Time stall_ended_{};  ///< Packets sent before this may have waited for the receiver to poll.
    Time last_shrunk_{};
    Time last_loss_{};
};

}  // namespace braid::srd
