#include "datapath/srd/congestion.hpp"

namespace braid::srd {
namespace {

constexpr float initial_window = 64 << 10;
constexpr float loss_rate_gain = 1.0F / 64;
constexpr float tolerated_loss_rate = 0.2F;

float ratio(Duration part, Duration whole) {
    return static_cast<float>(part.count()) / static_cast<float>(whole.count());
}

/// The queueing delay that senders settle at.
Duration target_delay(const RoundTrip& round_trip, const driver::Traits& link) {
    return round_trip.base() * 3 / 4 + link.jitter + 1ns;
}

/// The latest queueing delay, as a share of the target.
float pressure(const RoundTrip& round_trip, const driver::Traits& link) {
    return ratio(round_trip.latest() - round_trip.base(), target_delay(round_trip, link));
}

}  // namespace

Congestion::Congestion(const driver::Traits& link)
    : window_(std::min(std::max(initial_window, 2.0F * link.mtu), static_cast<float>(link.max_window))) {}

void Congestion::on_ack(const Feedback& feedback, const RoundTrip& round_trip, const driver::Traits& link,
                        Time now) {
    loss_rate_ *= std::max(0.0F, 1 - loss_rate_gain * feedback.acked_packets);

    const float load = pressure(round_trip, link);
    if (load > 1) {
        const Duration excess = round_trip.latest() - round_trip.base() - target_delay(round_trip, link);
        return shrink(std::max(0.5F, 1 - 0.8F * ratio(excess, round_trip.latest())), round_trip, link, now);
    }
    if (feedback.marked) return shrink(0.9F, round_trip, link, now);
    if (2.0F * feedback.in_flight_before < window_) return;  // An unused window has proved nothing.

    const auto acked = static_cast<float>(feedback.acked_bytes);
    const auto packet = static_cast<float>(link.mtu);
    const bool calm = load < 0.25F && now - last_shrunk_ > 4 * round_trip.smoothed();
    if (calm) {
        window_ += acked / 2;
    } else {
        window_ += acked * (packet / 4 / std::max(window_, packet) + (1 - load) / 16);
    }
    window_ = std::min(window_, static_cast<float>(link.max_window));
}

void Congestion::on_loss(const RoundTrip& round_trip, const driver::Traits& link, Time now) {
    loss_rate_ += (1 - loss_rate_) * loss_rate_gain;
    if (loss_rate_ > tolerated_loss_rate) return shrink(0.6F, round_trip, link, now);
    if (pressure(round_trip, link) > 0.75F) shrink(0.85F, round_trip, link, now);
}

void Congestion::on_timeout(const RoundTrip& round_trip, const driver::Traits& link, Time now) {
    if (window_ > 2.0F * link.mtu) shrink(0.5F, round_trip, link, now);
}

Duration Congestion::pause_after(std::uint32_t size, const RoundTrip& round_trip) const {
    if (window_ >= size) return {};
    return std::chrono::duration_cast<Duration>(round_trip.smoothed() * (size / window_));
}

// Once per round trip: all the signals within one describe the same queue.
void Congestion::shrink(float factor, const RoundTrip& round_trip, const driver::Traits& link, Time now) {
    if (now - last_shrunk_ < round_trip.smoothed()) return;
    last_shrunk_ = now;
    window_ = std::max(window_ * factor, link.mtu / 16.0F);
}

}  // namespace braid::srd
