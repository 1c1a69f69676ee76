// Acks and timers. A packet counts as lost when a later transmission has arrived and a short grace has
// passed, as in RACK (RFC 8985). Silence alone proves no loss, because the peer may be computing. It triggers
// two tail probes at most, and then pings, whose answer shows what is missing.

#include <algorithm>
#include <optional>

#include "datapath/srd/sender.hpp"

namespace braid::srd {
namespace {

using wire::Ack;
using wire::distance;
using wire::precedes;
using wire::Serial;

/// After so many timeouts in a row, a loss also halves the window.
constexpr int timeouts_until_collapse = 3;
constexpr int max_doublings = 16;
/// A short queue passes only a few fragments of each attempt, so a packet of many needs many attempts. While
/// the peer answers, the wait between them stops growing.
constexpr std::size_t many_fragments = 16;
constexpr std::uint8_t max_timeouts_for_many_fragments = 4;
constexpr Duration max_timeout = 100ms;
constexpr int max_reorder_window = 16;

/// So many resends in a row that were needed narrow the reorder window by one step.
constexpr int losses_per_narrowing = 16;

bool covers(const Ack& ack, ConstBytes bitmap, Serial sequence) {
    const std::int32_t bit = distance(ack.cumulative, sequence);
    if (bit < 0) return true;
    const auto byte = static_cast<std::size_t>(bit / 8);
    return byte < bitmap.size() && (std::to_integer<unsigned>(bitmap[byte]) >> bit % 8 & 1) != 0;
}

Time timeout_at(const Rail& rail) {
    if (rail.in_flight == 0) return never;
    const Duration delay = rail.round_trip.probe_delay();
    // Each delay is tried twice. In an incast, a sender can lose several probes by chance, and would
    // otherwise still be waiting long after the queue has drained.
    const int doublings = std::min(rail.timeouts / 2, max_doublings);
    return rail.last_activity + std::min(delay * (1 << doublings), std::max(delay, max_timeout));
}

Duration grace(const Rail& rail, bool same_path) {
    const RoundTrip& round_trip = rail.round_trip;
    const Duration learned = round_trip.smoothed() * rail.reorder_window / 4;
    if (same_path) return round_trip.smoothed() / 8 + learned;
    return std::max(round_trip.smoothed() / 2, 4 * round_trip.variation()) + learned;
}

}  // namespace

/// What one ack showed. Only transmissions known to have arrived count as overtaking others.
struct Sender::Progress {
    struct OnRail {
        Congestion::Feedback feedback;
        std::uint16_t paths_heard = 0;
        bool heard = false;
        bool sampled = false;
        Serial newest = 0;  ///< Valid if heard.
    };

    std::array<OnRail, driver::max_links> rails{};
    /// Valid where paths_heard has the bit.
    std::array<std::array<Serial, driver::max_paths>, driver::max_links> newest_on_path;
    std::optional<Serial> newest;
    const Record* echoed = nullptr;
};

void Sender::on_ack(const Ack& ack, ConstBytes bitmap) {
    const Time now = resources_.clock.now();
    if (precedes(acknowledged, ack.cumulative)) handled = acknowledged = ack.cumulative;

    Progress progress;
    for (std::size_t i = 0; i < states_.size(); ++i) {
        progress.rails[i].feedback.in_flight_before = states_[i].in_flight;
    }
    if (ack.has(Ack::has_echo)) take_echo(ack, progress, now);

    const Serial end = ack.cumulative + 8 * bitmap.size();
    for (Record& record : queue.records()) {
        if (!precedes(record.sequence, end) || record.sequence == queue.first_fresh()) break;
        if (!covers(ack, bitmap, record.sequence)) continue;
        if (record.attempts == 1 && &record != progress.echoed) note_delivery(record, progress);
        if (record.cut_to != 0 && ack.has(Ack::reassembled)) {
            rail_of(record).path_mtu.on_reassembled(record.cut_to, now);
        }
        progress.rails[record.rail].feedback.acked_bytes += record.size();
        if (record.in_flight()) leave_flight(record);
        queue.retire(record);
    }
    if (!queue.has_resends()) ignores_window_ = false;
    if (ack.has(Ack::pong)) take_pong(ack, progress, now);

    for (std::size_t i = 0; i < states_.size(); ++i) {
        Rail& rail = states_[i];
        Congestion::Feedback& feedback = progress.rails[i].feedback;
        if (feedback.acked_bytes == 0) continue;
        rail.last_activity = now;
        rail.timeouts = 0;
        rail.paths.on_ack();
        if (tail_probes_left_ < max_tail_probes && refills_left_ > 0) {
            --refills_left_;
            tail_probes_left_ = max_tail_probes;
        }
        rail.path_mtu.review(now);
        feedback.marked = progress.rails[i].sampled && ack.has(Ack::congested);
        if (rail.round_trip.measured()) rail.congestion.on_ack(feedback, rail.at(now));
    }
    if (queue.records().empty()) {
        next_loss_ = never;
        return;
    }
    if (progress.newest) suspect_overtaken(progress, now);
    detect_losses(now);
}

// The echo names one transmission, so the round trip is never taken from the wrong attempt.
void Sender::take_echo(const Ack& ack, Progress& progress, Time now) {
    Record* record = queue.find(ack.echo_sequence);
    const bool is_latest = record != nullptr && record->attempts != 0 &&
                           ack.echo_attempt == static_cast<std::uint8_t>(record->attempts) &&
                           ack.echo_path == record->path;
    if (is_latest) {
        Rail& rail = rail_of(*record);
        rail.round_trip.add_sample(now - record->sent_at, Duration(ack.hold_ns));
        rail.congestion.on_sample(record->size(), record->sent_at, rail.at(now));
        if (ack.receive_window != 0) rail.congestion.set_receive_window(ack.receive_window);
        progress.rails[record->rail].sampled = true;
        progress.echoed = record;
        note_delivery(*record, progress);
        // The earlier attempt or its ack was really lost.
        if (record->attempts > 1) note_real_loss();
        // A small window has no later packets to reveal a loss, so only its tail probes do (RFC 8985, 7.4).
        if (record->was_probed && !ack.has(Ack::duplicate)) report_loss(*record, now);
    }

    // An earlier attempt arrived after all, or both did, though no timeout was involved: it was only late.
    const bool was_needless = record == nullptr ? ack.has(Ack::duplicate) : !is_latest;
    if (!was_needless) return;
    for (Rail& rail : states_) {
        if (rail.timeouts > 0) continue;
        rail.reorder_window = std::min(rail.reorder_window + 1, max_reorder_window);
        rail.true_losses = 0;
        rail.congestion.on_needless_resend(rail.at(now));
    }
}

// The ping has overtaken whatever is still in flight on its rail.
void Sender::take_pong(const Ack& ack, Progress& progress, Time now) {
    if (ack.echo_attempt >= states_.size() || !precedes(ack.echo_sequence, next_stamp_)) return;
    Rail& rail = states_[ack.echo_attempt];
    note_answer(ack.echo_attempt, ack.echo_sequence, progress);
    const bool lost_all = rail.in_flight > 0 && progress.rails[ack.echo_attempt].feedback.acked_bytes == 0;
    if (!lost_all) return;
    if (rail.timeouts >= timeouts_until_collapse) rail.congestion.on_timeout(rail.at(now));
    const Record& oldest = *queue.records().first();
    if (oldest.cut_to != 0 && oldest.size() > many_fragments * oldest.cut_to)
        rail.timeouts = std::min(rail.timeouts, max_timeouts_for_many_fragments);
}

void Sender::note_delivery(const Record& record, Progress& progress) {
    Rail& rail = rail_of(record);
    rail.paths.on_delivered(record.path);
    if (record.cut_to == 0) rail.path_mtu.on_delivered(record.size());

    std::uint16_t& paths_heard = progress.rails[record.rail].paths_heard;
    Serial& on_path = progress.newest_on_path[record.rail][record.path];
    if ((paths_heard >> record.path & 1) == 0 || precedes(on_path, record.stamp)) on_path = record.stamp;
    paths_heard |= 1U << record.path;
    note_answer(record.rail, record.stamp, progress);
}

/// The transmission with this stamp has arrived.
void Sender::note_answer(std::size_t rail, Serial stamp, Progress& progress) {
    Progress::OnRail& on_rail = progress.rails[rail];
    if (!on_rail.heard) {
        for (Rail& other : states_) other.other_rail_answered = &other != &states_[rail];
        states_[rail].strikes = 0;
    }
    if (suspects != 0 && !precedes(stamp, states_[rail].suspected_at)) suspects &= ~packet::only(rail);
    if (!on_rail.heard || precedes(on_rail.newest, stamp)) on_rail.newest = stamp;
    on_rail.heard = true;
    if (!progress.newest || precedes(*progress.newest, stamp)) progress.newest = stamp;
}

void Sender::suspect_overtaken(const Progress& progress, Time now) {
    for (Record& record : queue.records()) {
        if (record.sequence == queue.first_fresh()) break;
        if (!record.in_flight()) continue;
        // First transmissions leave in sequence, so nothing further on is older.
        if (record.attempts == 1 && precedes(*progress.newest, record.stamp)) break;
        const Progress::OnRail& on_rail = progress.rails[record.rail];
        if (!on_rail.heard || !precedes(record.stamp, on_rail.newest)) continue;

        const Rail& rail = rail_of(record);
        const bool same_path = (on_rail.paths_heard >> record.path & 1) != 0 &&
                               precedes(record.stamp, progress.newest_on_path[record.rail][record.path]);
        const Time expected = record.sent_at + std::max(rail.round_trip.smoothed(), rail.round_trip.latest());
        record.lost_at = std::min(record.lost_at, std::max(expected + grace(rail, same_path), now));
        next_loss_ = std::min(next_loss_, record.lost_at);
    }
}

Time Sender::deadline() const {
    Time earliest = next_loss_;
    for (const Rail& rail : states_) {
        earliest = std::min(earliest, timeout_at(rail));
        if (rail.paused_until != Time{}) earliest = std::min(earliest, rail.paused_until);
    }
    return earliest;
}

void Sender::on_timer(Time now) {
    detect_losses(now);
    for (std::size_t i = 0; i < states_.size(); ++i) {
        if (now >= states_[i].paused_until) states_[i].paused_until = {};
        if (now >= timeout_at(states_[i])) time_out(i, now);
    }
}

void Sender::detect_losses(Time now) {
    if (now < next_loss_) return;
    next_loss_ = never;
    for (Record& record : queue.records()) {
        if (!record.in_flight()) continue;
        if (record.lost_at > now) {
            next_loss_ = std::min(next_loss_, record.lost_at);
            continue;
        }
        Rail& rail = rail_of(record);
        report_loss(record, now);
        rail.paths.on_lost(record.path, now);
        if (rail.reorder_window > 0 && ++rail.true_losses == losses_per_narrowing) {
            --rail.reorder_window;
            rail.true_losses = 0;
        }
        leave_flight(record);
        note_real_loss();
        // The oldest packet goes first: the receiver always has room for it.
        if (&record == queue.records().first()) {
            queue.resend_first(record);
        } else {
            queue.resend_later(record);
        }
    }
}

void Sender::report_loss(Record& record, Time now) {
    Rail& rail = rail_of(record);
    record.was_probed = false;
    const bool follows_loss = std::exchange(rail.last_lost, record.stamp) + 1 == record.stamp;
    rail.congestion.on_loss({record.size(), record.sent_at, follows_loss}, rail.at(now));
}

void Sender::note_real_loss() {
    tail_probes_left_ = max_tail_probes;
    refills_left_ = refills_after_loss;
}

void Sender::time_out(std::size_t index, Time now) {
    Rail& rail = states_[index];
    if (rail.timeouts < UINT8_MAX) ++rail.timeouts;
    rail.paths.await_ack(rail.round_trip, now);
    if (std::exchange(rail.other_rail_answered, false) && !rail.is_down()) ++rail.strikes;
    rail.last_activity = now;

    // The other rails are pinged too, which tells a dead rail from a peer that computes.
    const packet::RailSet own = packet::only(index);
    pings_due |= all_rails() & ~own;

    const auto is_up = [](const Rail& other) { return !other.is_down(); };
    const bool fails_over = rail.is_down() && std::ranges::any_of(states_, is_up);
    if (!fails_over && tail_probes_left_ == 0) {
        pings_due |= own;
        return;
    }

    ignores_window_ = true;
    // The oldest packet is the best probe, since the receiver always has room for it. It may be due already.
    if (Record& oldest = *queue.records().first(); !fails_over && !oldest.in_flight()) {
        unlink<packet::Due>(oldest);
        queue.resend_first(oldest);
        pings_due |= own;
        return;
    }
    for (Record& record : queue.records()) {
        if (!record.in_flight() || record.rail != index) continue;
        leave_flight(record);
        if (fails_over) {
            queue.resend_later(record);
            continue;
        }
        --tail_probes_left_;
        record.was_probed = true;
        rail.paths.on_lost(record.path, now);
        queue.resend_first(record);
        return;
    }
    rail.timeouts = 0;  // So that the next trial of this rail times out quickly.
}

}  // namespace braid::srd
