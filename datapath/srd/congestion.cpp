#include "datapath/srd/congestion.hpp"

#include <algorithm>

namespace braid::srd {
namespace {

constexpr float initial_window = 64 << 10;

// What the window gains for an acked byte and pays for a lost one. They balance at 8% loss when there is a
// queue to blame, and at 33% when none shows.
constexpr float gain = 1.0F / 8;
constexpr float loss_cost_with_queue = 1.5F;
constexpr float loss_cost_without_queue = 0.25F;
/// The gain while there is no sign of congestion at all.
constexpr float calm_gain = 0.5F;

/// A sender that started behind a queue overestimates the base round trip, and would starve the others. So
/// every so many cuts, one is deep enough to drain the queue.
constexpr unsigned shrinks_per_drain = 16;

float ratio(Duration part, Duration whole) {
    return static_cast<float>(part.count()) / static_cast<float>(whole.count());
}

// With host jitter of 100 µs or more, pacing below one packet does not work, so keep four packets.
float min_window(const driver::Traits& link) {
    if (link.jitter >= 100us) return static_cast<float>(std::min(4 * link.mtu, link.max_window));
    return static_cast<float>(link.mtu) / 16;
}

}  // namespace

Congestion::Congestion(const driver::Traits& link)
    : window_(std::min(std::max(initial_window, 2.0F * link.mtu), static_cast<float>(link.max_window))) {}

void Congestion::on_sample(std::uint32_t size, Time sent_at, const RoundTrip& round_trip,
                           const driver::Traits& link, Time now) {
    // Behind a queue, acks keep coming. Delay that is mostly silence is a receiver that did not poll, which
    // no smaller window would cure.
    const Duration sample = round_trip.latest();
    const Duration silence = now - std::max(last_ack_, sent_at);
    if (base_size_ != 0 && silence > sample / 2 && sample > 4 * base() + target(link)) {
        stall_ended_ = now;
        standing_ = base();
    }
    // Each hop takes longer over a larger packet, so the base is that of the largest ones.
    const bool is_largest = size > base_size_ * 5U / 4;
    if (sent_at < stall_ended_ && !is_largest) return;

    standing_ = std::min(sample, standing() + (sample - standing()) / 4);
    if (is_largest) {
        base_size_ = size;
        base_ = sample;
    } else if (size >= base_size_ * 3U / 4) {
        base_ = std::min(base(), sample);
    }
    // Delay that stays at the smallest window is not queueing: the route has become longer.
    if (window_ <= min_window(link) && standing() > base()) base_ = base() + (standing() - base()) / 4;
}

// Paths of unequal length scatter the samples, while a queue lifts them all.
Duration Congestion::queueing(const RoundTrip& round_trip) const {
    return std::max(standing() - base() - 2 * round_trip.variation(), Duration::zero());
}

/// The queueing delay that senders settle at.
Duration Congestion::target(const driver::Traits& link) const {
    return base() / 2 + link.jitter + 1ns;
}

void Congestion::on_ack(const Feedback& feedback, const RoundTrip& round_trip, const driver::Traits& link,
                        Time now) {
    last_ack_ = now;
    const Duration queue = queueing(round_trip);
    const Duration allowed = target(link);
    if (queue > allowed) return shrink(1 - 0.8F * ratio(queue - allowed, standing()), round_trip, link, now);
    if (feedback.marked) return shrink(0.9F, round_trip, link, now);
    if (2.0F * feedback.in_flight_before < window_) return;  // The window was not the limit.

    const float load = ratio(queue, allowed);
    const bool calm = load < 0.25F && now - std::max(last_shrunk_, last_loss_) > 4 * round_trip.smoothed();
    // A quarter of a packet each round trip, whatever the window, is what evens out the senders' shares.
    const auto packet = static_cast<float>(link.mtu);
    const float fair_gain = packet / 4 / std::max(window_, packet);
    window_ += static_cast<float>(feedback.acked_bytes) * (calm ? calm_gain : gain * (1 - load) + fair_gain);
    window_ = std::min(window_, static_cast<float>(link.max_window));
}

void Congestion::on_loss(std::uint32_t size, const RoundTrip& round_trip, const driver::Traits& link,
                         Time now) {
    last_loss_ = now;
    const Duration queue = queueing(round_trip);
    // Loss alone leaves enough for later packets to reveal the next one.
    const float floor = std::max(2.0F * std::max(link.mtu, link.path_burst), min_window(link));
    if (window_ > floor) {
        const float cost = queue > base() / 8 ? loss_cost_with_queue : loss_cost_without_queue;
        window_ = std::max(window_ - cost * static_cast<float>(size), floor);
    } else if (queue > target(link) / 2) {
        shrink(0.7F, round_trip, link, now);
    }
}

void Congestion::on_timeout(const RoundTrip& round_trip, const driver::Traits& link, Time now) {
    if (window_ > 2.0F * link.mtu) shrink(0.5F, round_trip, link, now);
}

// Once per round trip: all the signals within one describe the same queue.
void Congestion::shrink(float factor, const RoundTrip& round_trip, const driver::Traits& link, Time now) {
    if (now - last_shrunk_ < round_trip.smoothed()) return;
    last_shrunk_ = now;
    factor = ++shrinks_ % shrinks_per_drain == 0 ? 0.5F : std::max(factor, 0.5F);
    window_ = std::max(window_ * factor, min_window(link));
}

}  // namespace braid::srd
