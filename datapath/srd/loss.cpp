// Acks and timers. Loss is found by time, in three steps: a packet that a later one overtook gets a short
// grace (shorter on the same path); silence draws a tail probe; longer silence backs off.

#include <optional>

#include "datapath/srd/sender.hpp"
#include "driver/selection.hpp"

namespace braid::srd {
namespace {

using wire::Ack;
using wire::distance;
using wire::precedes;
using wire::Serial;

constexpr int tail_probes = 2;
constexpr int max_doublings = 16;
constexpr Duration max_timeout = 100ms;
constexpr int max_patience = 16;
/// So many resends in a row that were needed take back one step of patience.
constexpr int losses_per_impatience = 16;

bool covers(const Ack& ack, ConstBytes bitmap, Serial sequence) {
    const std::int32_t bit = distance(ack.cumulative, sequence);
    if (bit < 0) return true;
    const auto byte = static_cast<std::size_t>(bit / 8);
    return byte < bitmap.size() && (std::to_integer<unsigned>(bitmap[byte]) >> bit % 8 & 1) != 0;
}

Time timeout_at(const Rail& rail) {
    if (rail.timed == 0) return never;
    const Duration delay = rail.round_trip.probe_delay();
    // Each delay is tried twice. In an incast, a sender can lose several probes by chance, and would
    // otherwise still be asleep long after the queue has drained.
    const int doublings = std::clamp((rail.timeouts - tail_probes + 2) / 2, 0, max_doublings);
    return rail.last_activity + std::min(delay * (1 << doublings), std::max(delay, max_timeout));
}

Duration grace(const Rail& rail, bool same_path) {
    const RoundTrip& round_trip = rail.round_trip;
    const Duration learned = round_trip.smoothed() * rail.patience / 4;
    if (same_path) return round_trip.smoothed() / 8 + learned;
    return std::max(round_trip.smoothed() / 2, 4 * round_trip.variation()) + learned;
}

}  // namespace

/// What one ack showed. Only transmissions known to have arrived count as overtaking others.
struct Sender::Progress {
    struct OnRail {
        Congestion::Feedback feedback;
        std::uint16_t paths_heard = 0;
        bool sampled = false;
        Serial newest = 0;
    };

    std::array<OnRail, driver::max_links> rails{};
    /// Valid where paths_heard has the bit.
    std::array<std::array<Serial, driver::max_paths>, driver::max_links> newest_on_path;
    std::optional<Serial> newest;
    const Record* echoed = nullptr;
};

bool Sender::on_ack(const Ack& ack, ConstBytes bitmap, Records& pool, Time now) {
    if (precedes(next_sequence_, ack.cumulative)) return false;
    Progress progress;
    for (std::size_t i = 0; i < rails.size(); ++i)
        progress.rails[i].feedback.in_flight_before = rails[i].in_flight;
    if ((ack.flags & Ack::has_echo) != 0) take_echo(ack, progress, now);

    const Serial end = ack.cumulative + 8 * bitmap.size();
    for (Record& record : records_) {
        if (!precedes(record.numbers.sequence, end)) break;
        if (!covers(ack, bitmap, record.numbers.sequence)) continue;
        if (record.timed) {
            if (record.attempts == 1 && &record != progress.echoed) credit_path(record, progress);
            if (record.cut_to != 0 && (ack.flags & Ack::reassembled) != 0) {
                rail_of(record).mtu.on_reassembled(record.cut_to, now);
            }
            progress.rails[record.rail].feedback.acked_bytes += record.size();
        }
        retire(record, pool);
    }

    for (std::size_t i = 0; i < rails.size(); ++i) {
        Rail& rail = rails[i];
        Congestion::Feedback& feedback = progress.rails[i].feedback;
        if (feedback.acked_bytes == 0) continue;
        rail.last_activity = now;
        rail.mtu.review(now);
        feedback.marked = progress.rails[i].sampled && (ack.flags & Ack::congested) != 0;
        if (rail.round_trip.measured()) rail.congestion.on_ack(feedback, rail.round_trip, *rail.link, now);
        // With one rail, any news ends the back-off. With more, it may have come by another.
        if (rails.size() == 1) rail.timeouts = 0;
    }
    if (idle()) {
        next_loss_ = never;
        return true;
    }
    if (progress.newest) suspect_overtaken(progress, now);
    detect_losses(now);
    return true;
}

// The echo names one transmission, so the round trip is never taken from the wrong attempt.
void Sender::take_echo(const Ack& ack, Progress& progress, Time now) {
    Record* record = find(ack.echo_sequence);
    const bool is_latest = record != nullptr && record->timed &&
                           ack.echo_attempt == static_cast<std::uint8_t>(record->attempts) &&
                           ack.echo_path == record->path;
    if (is_latest) {
        Rail& rail = rail_of(*record);
        rail.round_trip.add_sample(now - record->sent_at, Duration(ack.hold_ns));
        rail.congestion.on_sample(record->size(), record->sent_at, rail.round_trip, *rail.link, now);
        progress.rails[record->rail].sampled = true;
        progress.echoed = record;
        credit_path(*record, progress);
    }
    // An earlier attempt arrived after all, or both did, though no timeout was involved: it was only late.
    const bool was_needless = record == nullptr ? (ack.flags & Ack::duplicate) != 0 : !is_latest;
    if (!was_needless) return;
    for (Rail& rail : rails) {
        if (rail.timeouts > 0) continue;
        rail.patience = std::min(rail.patience + 1, max_patience);
        rail.true_losses = 0;
    }
}

void Sender::credit_path(const Record& record, Progress& progress) {
    Rail& rail = rail_of(record);
    rail.timeouts = 0;
    rail.refusals = 0;
    rail.paths.on_delivered(record.path);
    if (record.cut_to == 0) rail.mtu.on_delivered(record.size());

    Progress::OnRail& heard = progress.rails[record.rail];
    Serial& on_path = progress.newest_on_path[record.rail][record.path];
    if ((heard.paths_heard >> record.path & 1) == 0 || precedes(on_path, record.stamp))
        on_path = record.stamp;
    if (heard.paths_heard == 0 || precedes(heard.newest, record.stamp)) heard.newest = record.stamp;
    heard.paths_heard |= 1U << record.path;
    if (!progress.newest || precedes(*progress.newest, record.stamp)) progress.newest = record.stamp;
}

void Sender::suspect_overtaken(const Progress& progress, Time now) {
    for (Record& record : records_) {
        if (!record.in_flight() || !record.timed) continue;
        // First transmissions leave in sequence, so nothing further on is older.
        if (record.attempts == 1 && precedes(*progress.newest, record.stamp)) break;
        const Progress::OnRail& heard = progress.rails[record.rail];
        if (heard.paths_heard == 0 || !precedes(record.stamp, heard.newest)) continue;

        const Rail& rail = rail_of(record);
        const bool same_path = (heard.paths_heard >> record.path & 1) != 0 &&
                               precedes(record.stamp, progress.newest_on_path[record.rail][record.path]);
        const Time expected = record.sent_at + std::max(rail.round_trip.smoothed(), rail.round_trip.latest());
        record.lost_at = std::min(record.lost_at, std::max(expected + grace(rail, same_path), now));
        next_loss_ = std::min(next_loss_, record.lost_at);
    }
}

Time Sender::deadline() const {
    Time earliest = next_loss_;
    for (const Rail& rail : rails) {
        earliest = std::min(earliest, timeout_at(rail));
        if (rail.paused_until != Time{}) earliest = std::min(earliest, rail.paused_until);
    }
    return earliest;
}

void Sender::on_timer(Time now) {
    detect_losses(now);
    for (Rail& rail : rails) {
        if (now >= rail.paused_until) rail.paused_until = {};
        if (now >= timeout_at(rail)) time_out(rail, now);
    }
}

void Sender::detect_losses(Time now) {
    if (now < next_loss_) return;
    next_loss_ = never;
    for (Record& record : records_) {
        if (!record.in_flight()) continue;
        if (record.lost_at > now) {
            next_loss_ = std::min(next_loss_, record.lost_at);
            continue;
        }
        Rail& rail = rail_of(record);
        rail.congestion.on_loss(record.size(), rail.round_trip, *rail.link, now);
        rail.paths.on_lost(record.path, now);
        if (rail.patience > 0 && ++rail.true_losses == losses_per_impatience) {
            --rail.patience;
            rail.true_losses = 0;
        }
        leave_flight(record);
        due_.push_back(record);
    }
}

// Only the oldest packet goes again. If the peer was merely slow, that is all the waste; if not, its ack
// overtakes the rest. But a rail that is down hands all its packets to one that is up.
void Sender::time_out(Rail& rail, Time now) {
    const bool was_down = rail.is_down();
    if (rail.timeouts < UINT8_MAX) ++rail.timeouts;
    if (rail.timeouts > tail_probes && now - rail.last_activity > 4 * rail.link->jitter) {
        rail.congestion.on_timeout(rail.round_trip, *rail.link, now);
    }
    rail.last_activity = now;

    const bool can_evacuate =
        std::any_of(rails.begin(), rails.end(), [](Rail& other) { return !other.is_down(); });
    const bool evacuate = rail.is_down() && can_evacuate;
    if (evacuate && was_down) rail.timeouts = Rail::timeouts_until_down;  // Keeps each trial short.
    for (Record& record : records_) {
        if (!record.in_flight() || !record.timed || &rail_of(record) != &rail) continue;
        if (rail.timeouts == 1) rail.paths.on_lost(record.path, now);
        leave_flight(record);
        probing_ = true;
        if (!evacuate) {
            due_.push_front(record);
            break;
        }
        due_.push_back(record);
    }
    // A still older one may be waiting for the window, and it is the one that the receiver always has room
    // for.
    if (Record* oldest = records_.first(); oldest != nullptr && !oldest->in_flight()) {
        unlink<Due>(*oldest);
        due_.push_front(*oldest);
    }
}

}  // namespace braid::srd
