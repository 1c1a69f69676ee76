#pragma once

#include <cstdint>

#include "datapath/srd/round_trip.hpp"
#include "driver/link.hpp"

namespace braid::srd {

/// How much of a rail's round trip is spent in queues.
class QueueDelay {
public:
    struct Sample {
        std::uint32_t size = 0;  ///< Of the packet.
        Time sent_at{};
        Duration round_trip{};
    };

    /// `is_stream`: the window has so many packets that their acks would keep coming behind a queue.
    void add(const Sample& sample, bool is_stream, const driver::Traits& link, Time now) {
        // Each hop takes longer over a larger packet, so the base is that of the largest ones.
        if (sample.size > base_size_ * 5U / 4) {
            base_size_ = sample.size;
            base_ = standing_ = sample.round_trip;
            return;
        }
        if (is_stream && is_stall(sample, link, now)) {
            stall_ended_ = now;
            standing_ = base();
        }
        if (sample.sent_at < stall_ended_) return;

        standing_ = std::min(sample.round_trip, standing() + (sample.round_trip - standing()) / 4);
        // A packet that is so many times larger takes at most so many times longer.
        const unsigned times = sample.size >= base_size_ * 3U / 4 ? 1 : base_size_ / sample.size + 1;
        base_ = std::min(base(), sample.round_trip * times);
    }

    /// Makes the present round trip the base. Any shorter sample corrects that.
    void reset_base() { base_ = standing_; }

    void on_ack(Time now) { last_ack_ = now; }

    /// The round trip with empty queues. It is too long for a sender that has only ever seen a queue.
    Duration base() const { return base_.get(); }

    /// Follows the samples down at once, and up only if they stay there.
    Duration standing() const { return standing_.get(); }

    /// The queueing delay that senders settle at. On a long path, half a round trip is more than switches
    /// hold.
    Duration target(const driver::Traits& link) const {
        return std::min<Duration>(base() / 2, 100us + base() / 32) + link.jitter + 1ns;
    }

    Duration queueing() const { return std::max(standing() - base(), Duration::zero()); }

    /// Paths of unequal length scatter the samples, while a queue lifts them all. This leaves the scatter
    /// out.
    Duration certain_queueing(const RoundTrip& round_trip) const {
        return std::max(queueing() - 2 * round_trip.variation(), Duration::zero());
    }

private:
    // A round trip in which mostly no ack came means that the receiver did not poll, and a smaller window
    // would not help. A window that travels as one burst draws no acks behind a queue either. But a queue
    // takes some rounds to build, so only a sudden rise counts as a stall.
    bool is_stall(const Sample& sample, const driver::Traits& link, Time now) const {
        const Duration silence = now - std::max(last_ack_, sample.sent_at);
        const Duration usual = now - stall_ended_ < 4 * sample.round_trip ? base() : standing();
        return silence > sample.round_trip / 2 && sample.round_trip > 4 * usual + target(link);
    }

    Time last_ack_{};     ///< Not the last sample: with several rails, most acks echo another rail's packet.
    Time stall_ended_{};  ///< Packets sent before this may have waited for the receiver to poll.
    Delay base_;
    Delay standing_;
    std::uint16_t base_size_ = 0;  ///< Of the packets that base_ is for.
};

}  // namespace braid::srd
