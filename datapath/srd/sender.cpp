// Choosing rails, and keeping account of what is in flight. loss.cpp has acks and timers.

#include "datapath/srd/sender.hpp"

namespace braid::srd {
namespace {

using driver::Reliability;

constexpr Duration trial_interval = 100ms;
constexpr Duration first_refusal_pause = 10us;
constexpr unsigned max_refusal_doublings = 10;

/// Lower is better.
int rank(const Rail& rail) {
    return (rail.is_down() ? 2 : 0) + (rail.standby ? 1 : 0);
}

float fullness(const Rail& rail) {
    return static_cast<float>(rail.in_flight) / static_cast<float>(rail.congestion.window());
}

}  // namespace

bool Sender::has_room(Rail& rail, BatchClock& clock) {
    if (probing_) return true;
    if (rail.paused_until != Time{}) {
        if (clock.now() < rail.paused_until) return false;
        rail.paused_until = {};
    }
    if (rail.in_flight == 0) return true;
    if (rail.is_down() || rail.refusals > 0) return false;
    return rail.in_flight < (rail.is(Reliability::lossy) ? rail.congestion.window() : rail.link->max_window);
}

// Each rail takes packets as its own window opens, so a transfer is striped by what the rails deliver.
Rail* Sender::weigh_rails(BatchClock& clock) {
    if (rails.size() == 1) return has_room(rails[0], clock) ? rails.data() : nullptr;

    int best_rank = INT32_MAX;
    for (const Rail& rail : rails) best_rank = std::min(best_rank, rank(rail));

    Rail* best = nullptr;
    for (Rail& rail : rails) {
        const bool trial_is_due = rail.is_down() && !rail.standby && rail.in_flight == 0 && due_.empty() &&
                                  clock.now() >= rail.last_activity + trial_interval;
        if (trial_is_due) return &rail;
        if (rank(rail) != best_rank || !has_room(rail, clock)) continue;
        const bool take_turns = rail.is_down() && best != nullptr;
        if (take_turns ? rail.last_activity < best->last_activity
                       : best == nullptr || fullness(rail) < fullness(*best)) {
            best = &rail;
        }
    }
    return best;
}

void Sender::on_sent(Record& record, Rail& rail, bool timed, std::uint32_t cut_to, BatchClock& clock) {
    unlink<Due>(record);
    probing_ = false;

    record.rail = &rail - rails.data();
    record.timed = timed;
    record.cut_to = cut_to;
    record.lost_at = never;
    rail.in_flight += record.size();

    if (timed) {
        const Time now = clock.now();
        if (record.attempts > 0) rail.paths.avoid(record.path, *rail.link);
        record.path = rail.paths.choose(record.size(), *rail.link, now);
        record.stamp = next_stamp_++;
        record.sent_at = now;
        rail.last_activity = now;
        ++rail.timed;
        const Duration pause = rail.congestion.pause_after(record.size(), rail.round_trip);
        if (pause > Duration::zero()) rail.paused_until = now + pause;
    } else {
        record.path = rail.paths.next(*rail.link);
    }
    if (++record.attempts == 0) record.attempts = 256;
}

// Starting over instead would never end on a link with fewer slots than the record has fragments.
void Sender::undo_sent(Record& record, std::uint16_t offset) {
    leave_flight(record);
    record.resume_at = offset;
    --record.attempts;
    due_.push_front(record);
    probing_ = true;  // It has had its leave, which may have been for one probe.
}

void Sender::leave_flight(Record& record) {
    Rail& rail = rail_of(record);
    rail.in_flight -= record.size();
    if (record.timed) --rail.timed;
}

void Sender::retire(Record& record, Records& pool) {
    if (record.in_flight()) leave_flight(record);
    unlink<Due>(record);
    unlink<BySequence>(record);
    pool.destroy(record);
    if (due_.empty()) probing_ = false;
}

void Sender::on_delivered(Record& record, Records& pool) {
    Rail& rail = rail_of(record);
    rail.refusals = 0;
    rail.timeouts = 0;
    retire(record, pool);
}

// The receiver is not ready. That is back-pressure: wait, then feel the way with one packet.
void Sender::on_refused(Record& record, Time now) {
    if (!record.in_flight()) return;
    Rail& rail = rail_of(record);
    leave_flight(record);
    due_.push_back(record);
    if (now < rail.paused_until) return;
    rail.paused_until = now + first_refusal_pause * (1 << rail.refusals);
    if (rail.refusals < max_refusal_doublings) ++rail.refusals;
}

Record* Sender::find(wire::Serial sequence) const {
    for (Record& record : records_) {
        if (record.numbers.sequence == sequence) return &record;
        if (wire::precedes(sequence, record.numbers.sequence)) break;
    }
    return nullptr;
}

void Sender::reset(Records& pool) {
    for (Record& record : records_) retire(record, pool);
    rails = {};
    next_sequence_ = wire::first_serial;
    next_loss_ = never;
}

}  // namespace braid::srd
