// A load is a queueing delay over the target: 0 for an empty queue, and 1 where senders settle.

#include "datapath/srd/congestion.hpp"

#include <algorithm>
#include <utility>

namespace braid::srd {
namespace {

constexpr float initial_window = 64 << 10;
constexpr float max_window = 1 << 30;

/// A window of so few packets cannot shrink much further, and makes no queue in the hosts.
constexpr float few_packets = 4;

/// Below this load, the queue counts as empty.
constexpr float least_load = 0.2F;

// What the window gains for an acked byte, and what it pays for one that may be lost by chance. With a queue,
// they balance at 8% loss.
constexpr float gain = 1.0F / 8;
constexpr float loss_cost_with_queue = 1.5F;
constexpr float loss_cost_without_queue = 0.25F;

/// The gain after some rounds with no sign of congestion at all.
constexpr float calm_gain = 0.5F;
constexpr int rounds_until_calm = 4;

/// A sender that started behind a queue overestimates the base round trip, and would starve the others. So
/// every so many cuts, one is deep enough to drain the queue.
constexpr unsigned shrinks_per_drain = 16;

/// A round above the target is one piece of evidence that another flow keeps the queue.
constexpr int evidence_to_compete = 32;

/// The rounds before a trial. They double with each one that fails.
constexpr std::uint16_t first_trial_interval = 32;
constexpr std::uint16_t longest_trial_interval = 256;

/// A receiver is expected to poll this often, so what will arrive later needs no room in its queue yet.
constexpr Duration receiver_pause = 250us;

/// A process that sleeps cannot time a shorter gap between packets.
constexpr Duration shortest_timed_gap = 100us;

/// On a long path, packets leave in bursts of this length.
constexpr Duration pacing_burst = 250us;

float ratio(Duration part, Duration whole) {
    return static_cast<float>(part.count()) / static_cast<float>(whole.count());
}

Duration scaled(Duration duration, float factor) {
    return std::chrono::duration_cast<Duration>(duration * factor);
}

float min_window(const Congestion::Context& rail) {
    return rail.packet() / 16;
}

// Where hosts add 100 µs or more, delay may come from the hosts and not from a queue. So delay alone never
// takes the window below one packet, where it would be paced.
float min_window_by_delay(const Congestion::Context& rail) {
    return rail.link.jitter >= 100us ? rail.packet() : min_window(rail);
}

}  // namespace

Congestion::Congestion(const driver::Traits& link)
    : window_(std::min(std::max(initial_window, 2.0F * link.mtu), static_cast<float>(link.max_window))),
      receive_window_(link.max_window),
      rounds_until_trial_(first_trial_interval) {}

float Congestion::load(Duration queueing, const Context& rail) const {
    return ratio(queueing, delay_.target(rail.link));
}

/// The most that the receiver's queue allows.
float Congestion::limit(const Context& rail) const {
    // The queue that a competitor keeps is in the network, and not in the receiver.
    const Duration in_network = competes_ ? delay_.standing() : delay_.base();
    const float share = std::max(static_cast<float>(receive_window_), rail.packet());
    return std::min(share * std::max(ratio(in_network, receiver_pause), 1.0F), max_window);
}

void Congestion::on_sample(std::uint32_t size, Time sent_at, const Context& rail) {
    was_sampled_ = true;
    const bool is_stream = window_ > few_packets * rail.packet();
    delay_.add({size, sent_at, rail.round_trip.latest()}, is_stream, rail.link, rail.now);
}

void Congestion::on_ack(const Feedback& feedback, const Context& rail) {
    delay_.on_ack(rail.now);
    losses_.on_delivered(std::max(static_cast<float>(feedback.acked_bytes) / rail.packet(), 1.0F));
    delivery_.add(feedback.acked_bytes);
    if (delivery_.is_round_over(rail.round_trip.smoothed(), rail.now)) on_round(feedback, rail);
    if (competes_) {
        compete(feedback, rail);
    } else {
        follow_delay(feedback, rail);
    }
    window_ = std::min(window_, limit(rail));
}

void Congestion::on_round(const Feedback& feedback, const Context& rail) {
    const bool delivers_less = delivery_.end_round(rail.now);
    if (calm_rounds_ < UINT8_MAX) ++calm_rounds_;
    // With several rails, most acks echo the fastest, and a queue on another could grow unseen.
    if (!std::exchange(was_sampled_, false)) calm_rounds_ = 0;
    // It grows during a trial too, as the competitor does.
    if (tcp_.is_known() && was_the_limit(feedback)) {
        tcp_.on_round(rail.round_trip.smoothed(), rail.now);
        tcp_.set(std::min(tcp_.packets(), (competes_ ? limit(rail) : max_window) / rail.packet()));
    }
    if (rounds_ < UINT16_MAX) ++rounds_;
    if (!competes_) weigh_queue(delivers_less, rail);
}

// Senders that follow the delay bring it back to the target within a few rounds, and deliver as much as
// before. Against TCP they deliver less, since it takes the bandwidth that they give up. The evidence must
// outlast the dips of TCP's sawtooth.
void Congestion::weigh_queue(bool delivers_less, const Context& rail) {
    const bool has_yielded = window_ <= 2 * few_packets * rail.packet();
    const bool is_above_target = load(delay_.certain_queueing(rail.round_trip), rail) > 1;
    if (load(delay_.queueing(), rail) <= 1) delivery_.age();
    if (delivers_less && has_yielded && load(delay_.queueing(), rail) > 1.25F) {
        evidence_ += 5;
    } else if (is_above_target && (delivers_less || !has_yielded)) {
        ++evidence_;
    } else {
        evidence_ = has_yielded ? std::max(evidence_ - 1, 0) : 0;
    }
    if (evidence_ == 0 && rounds_ >= first_trial_interval) tcp_.forget();  // The trial has succeeded.
    if (evidence_ < evidence_to_compete) return;
    // Keep the trial interval unless the pause was long: a TCP flow may just be back from a timeout.
    if (rounds_ >= 2 * longest_trial_interval) rounds_until_trial_ = first_trial_interval;
    // A delay that outlasts many trials, and that no window changes, is that of a longer route. A queue that
    // is always full looks the same, except that it loses packets.
    const bool is_flat = std::chrono::abs(peak_.get() - delay_.standing()) < delay_.target(rail.link) / 4;
    if (rounds_until_trial_ == longest_trial_interval && is_flat && !losses_.is_heavy()) delay_.reset_base();
    start_competing();
}

void Congestion::follow_delay(const Feedback& feedback, const Context& rail) {
    const Duration queue = delay_.certain_queueing(rail.round_trip);
    const Duration target = delay_.target(rail.link);
    if (queue > target) {
        // Small messages make no queue, and a window below them would only delay them.
        const bool is_idle = feedback.in_flight_before < std::min(window_, rail.packet());
        if (is_idle && window_ <= few_packets * rail.packet()) return;
        return shrink(1 - 0.8F * ratio(queue - target, delay_.standing()), rail);
    }
    if (feedback.marked) return shrink(0.9F, rail);
    if (!was_the_limit(feedback)) return;

    const float share_of_target = ratio(queue, target);
    const bool is_calm = share_of_target < 0.25F && calm_rounds_ > rounds_until_calm;
    // A quarter of a packet each round trip, whatever the window, is what evens out the senders' shares.
    const float fair_gain = rail.packet() / 4 / std::max(window_, rail.packet());
    const float acked = std::min<float>(feedback.acked_bytes, std::max(window_, rail.packet() / 4));
    window_ += acked * (is_calm ? calm_gain : gain * (1 - share_of_target) + fair_gain);
}

// Once per round trip: all the signals within one describe the same queue.
void Congestion::shrink(float factor, const Context& rail) {
    if (rail.now - last_shrunk_ < rail.round_trip.smoothed()) return;
    last_shrunk_ = rail.now;
    calm_rounds_ = 0;
    factor = std::max(factor, 0.5F);
    // A long path would take long to fill again. There, trials correct the base.
    if (++shrinks_ % shrinks_per_drain == 0 && !is_long_path())
        factor = std::clamp(0.8F * ratio(delay_.base(), delay_.standing() + 1ns), 0.25F, 0.5F);
    window_ = std::max(window_ * factor, std::min(window_, min_window_by_delay(rail)));
}

void Congestion::start_competing() {
    competes_ = true;
    rounds_ = evidence_ = 0;
    at_entry_ = delay_.standing();
}

void Congestion::compete(const Feedback& feedback, const Context& rail) {
    if (feedback.marked) on_overflow(rail.now - rail.round_trip.latest(), rail);
    if (is_trial_due(rail)) return start_trial(rail);
    if (!was_the_limit(feedback)) return;

    // The first slow start ends when the queue overflows, or when a good part of it is this sender's.
    if (!tcp_.is_known() && rail.round_trip.latest() > 3 * at_entry_.get())
        tcp_.set(window_ * TcpWindow::decrease / rail.packet());
    window_ += std::min<float>(feedback.acked_bytes, window_);
    if (tcp_.is_known()) window_ = std::min(window_, tcp_.packets() * rail.packet());
}

// A queue empties only if all senders make their trials together. A dip in the delay may mean that the others
// have begun theirs, so it starts a trial early.
bool Congestion::is_trial_due(const Context& rail) {
    const Duration smoothed = rail.round_trip.smoothed();
    const bool may_join = rounds_ >= rounds_until_trial_ / 2;
    peak_ = may_join ? std::max(peak_.get(), smoothed) : smoothed;
    const bool is_time = rounds_ >= rounds_until_trial_ || smoothed < scaled(peak_.get(), 0.93F);

    const float present_load = load(delay_.queueing(), rail);
    if (present_load > 1) return is_time;
    // The queue may be short only because TCP backed off at the last overflow. Wait until it could have grown
    // back.
    const float packets = window_ / rail.packet();
    const bool is_over = present_load < least_load && calm_rounds_ >= first_trial_interval;
    return (is_time || is_over) && rounds_ >= packets;
}

// The base round trip may be overestimated, so the window gives up more than its part of the queue.
void Congestion::start_trial(const Context& rail) {
    competes_ = false;
    rounds_ = calm_rounds_ = 0;
    last_shrunk_ = rail.now;
    rounds_until_trial_ = std::min<int>(2 * rounds_until_trial_, longest_trial_interval);
    tcp_.set(tcp_.packets() * 0.85F);  // The competitor fills the room meanwhile.
    const float unqueued = std::min(ratio(delay_.base(), delay_.standing() + 1ns), 1.0F);
    window_ = std::max(window_ * unqueued * unqueued, std::min(window_, min_window_by_delay(rail)));
}

void Congestion::on_loss(const Loss& loss, const Context& rail) {
    if (!competes_) calm_rounds_ = 0;
    const Duration queue = delay_.certain_queueing(rail.round_trip);
    const bool was_lossy = losses_.is_lossy();
    losses_.on_loss(loss.follows_loss, load(queue, rail) > least_load);
    if (!was_lossy && losses_.is_lossy()) on_lossy_path(rail);

    // On a path with random loss, some queueing is no sign of an overflow: the hosts' own queues grow with
    // the window.
    const float excused_load = losses_.is_lossy() ? window_ / rail.packet() / 16 : 0;
    const auto size = static_cast<float>(loss.size);
    if (losses_.is_beyond_chance() || load(queue, rail) > std::clamp(excused_load, least_load, 1.0F)) {
        on_overflow(loss.sent_at, rail);
        // With so much lost, a fixed decrease would leave more than the path has delivered.
        if (!competes_ || !losses_.is_beyond_chance() || window_ <= 2 * size) return;
        window_ -= size;
        return tcp_.set(window_ / rail.packet());
    }

    // Random loss never shrinks the window so far that no later packet could reveal the next loss.
    const float floor = 2.0F * std::max(rail.link.mtu, rail.link.path_burst);
    if (competes_ || window_ <= floor) return;
    const float cost = queue > delay_.base() / 8 ? loss_cost_with_queue : loss_cost_without_queue;
    window_ = std::max(window_ - cost * size, floor);
}

// The loss of a packet that left before the last decrease causes no further one.
void Congestion::on_overflow(Time sent_at, const Context& rail) {
    if (sent_at < last_overflow_) return;
    last_overflow_ = rail.now;
    calm_rounds_ = 0;
    if (!competes_) start_competing();
    tcp_.set(std::max(tcp_.packets(), window_ / rail.packet()));
    tcp_.on_overflow(rail.now);
    tcp_.set(std::max(tcp_.packets(), min_window(rail) / rail.packet()));
    window_ =
        std::max(std::min(window_ * TcpWindow::decrease, tcp_.packets() * rail.packet()), min_window(rail));
}

void Congestion::on_needless_resend(const Context& rail) {
    if (!losses_.is_lossy()) on_lossy_path(rail);
    losses_.presume_lossy();
}

// The loss that started the competition was probably random, so stop competing. A small window goes on,
// because many small windows can keep a queue that none of them measures.
void Congestion::on_lossy_path(const Context& rail) {
    if (!competes_ || window_ <= few_packets * rail.packet()) return;
    competes_ = false;
    tcp_.forget();
}

void Congestion::on_timeout(const Context& rail) {
    if (window_ > 2 * rail.packet()) shrink(0.5F, rail);
}

Time Congestion::pace(std::uint32_t size, const Context& rail) {
    const float part = static_cast<float>(size) / window_;
    if (part > 1) return rail.now + scaled(rail.round_trip.smoothed(), part);
    // Packets that each follow an ack keep a full queue exactly full, which locks out the senders that pace.
    const Duration gap = scaled(rail.round_trip.smoothed(), part);
    const float most_paced_packets = gap >= shortest_timed_gap ? 64 : 2 * few_packets;
    if (competes_ && part * most_paced_packets > 1) {
        const float dither = static_cast<float>(rail.now.time_since_epoch().count() % 101) / 100;
        return rail.now + scaled(gap, 0.5F + 0.7F * dither);
    }
    if (!is_long_path()) return {};
    // Spread a window over most of a round trip, and catch up by one burst at most after a late timer.
    paced_until_ = std::max(paced_until_, rail.now - pacing_burst) + scaled(delay_.base(), part * 0.8F);
    return paced_until_ > rail.now + pacing_burst ? paced_until_ : Time{};
}

}  // namespace braid::srd
