#pragma once

#include <cstdint>

#include "datapath/srd/delivery_rate.hpp"
#include "datapath/srd/loss_pattern.hpp"
#include "datapath/srd/queue_delay.hpp"
#include "datapath/srd/tcp_window.hpp"

namespace braid::srd {

/// A rail's window and its pacing. docs/congestion.md explains them.
///
/// The window follows queueing delay, as in Swift and Ultra Ethernet's NSCC. If the queue stays although the
/// window has shrunk, or if it overflows, the window competes as TCP's would, as in Copa. From time to time
/// it then gives up its part of the queue, as BBR does, and goes back to following the delay if the queue
/// empties.
class Congestion {
public:
    /// The state of the rail, which each call gets.
    struct Context {
        const RoundTrip& round_trip;
        const driver::Traits& link;
        Time now;

        float packet() const { return static_cast<float>(link.mtu); }
    };

    explicit Congestion(const driver::Traits& link);

    std::uint32_t window() const { return static_cast<std::uint32_t>(window_); }

    /// The round trip has just taken a sample, from a packet of this size that left at `sent_at`.
    void on_sample(std::uint32_t size, Time sent_at, const Context& rail);

    /// See wire::Ack.
    void set_receive_window(std::uint32_t bytes) { receive_window_ = bytes; }

    struct Feedback {
        std::uint32_t acked_bytes = 0;
        std::uint32_t in_flight_before = 0;
        bool marked = false;  ///< By ECN.
    };
    void on_ack(const Feedback& feedback, const Context& rail);

    struct Loss {
        std::uint32_t size = 0;
        Time sent_at{};
        bool follows_loss = false;  ///< The transmission before it was lost too.
    };
    void on_loss(const Loss& loss, const Context& rail);

    /// A packet that counted as lost was only late.
    void on_needless_resend(const Context& rail);
    void on_timeout(const Context& rail);

    /// Returns when the next packet may follow one of this size, or zero for at once.
    Time on_sent(std::uint32_t size, const Context& rail) {
        if (window_ >= size && !competes_ && !is_long_path()) [[likely]]
            return {};
        return pace(size, rail);
    }

private:
    bool is_long_path() const { return std::min(delay_.base(), delay_.standing()) >= 2ms; }
    bool was_the_limit(const Feedback& feedback) const { return 2.0F * feedback.in_flight_before >= window_; }
    float load(Duration queueing, const Context& rail) const;
    float limit(const Context& rail) const;

    void on_round(const Feedback& feedback, const Context& rail);
    void weigh_queue(bool delivers_less, const Context& rail);
    void follow_delay(const Feedback& feedback, const Context& rail);
    void shrink(float factor, const Context& rail);

    void start_competing();
    void compete(const Feedback& feedback, const Context& rail);
    bool is_trial_due(const Context& rail);
    void start_trial(const Context& rail);
    void on_overflow(Time sent_at, const Context& rail);
    void on_lossy_path(const Context& rail);

    Time pace(std::uint32_t size, const Context& rail);

    QueueDelay delay_;
    TcpWindow tcp_;
    DeliveryRate delivery_;
    Time last_shrunk_{};
    Time last_overflow_{};
    Time paced_until_{};  ///< When all that was sent would have left at the pacing rate.
    LossPattern losses_;
    float window_;
    std::uint32_t receive_window_;
    Delay at_entry_;            ///< The standing round trip when it began to compete.
    Delay peak_;                ///< The longest smoothed round trip since an early trial became allowed.
    std::uint16_t rounds_ = 0;  ///< Since it began or ceased to compete.
    std::uint16_t rounds_until_trial_;
    std::uint8_t evidence_ = 0;             ///< A score for the signs that another flow keeps the queue full.
    std::uint8_t calm_rounds_ = UINT8_MAX;  ///< Since the last sign of congestion.
    std::uint8_t shrinks_ = 0;
    bool was_sampled_ = false;  ///< In this round.
    bool competes_ = false;
};

}  // namespace braid::srd
