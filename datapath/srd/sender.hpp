// The sending half of reliable datagrams: which packet goes next, on which rail and path, and when one
// counts as lost. Acks, link results and the time go in; decisions and the next deadline come out.
#pragma once

#include <vector>

#include "datapath/base/clock.hpp"
#include "datapath/base/pool.hpp"
#include "datapath/srd/rail.hpp"
#include "datapath/srd/record.hpp"

namespace braid::srd {

using Records = Pool<Record>;

class Sender {
public:
    /// From the oldest packet that is not acked to the newest: what one ack can describe.
    static constexpr std::int32_t max_span = 64 * wire::Ack::max_words;

    std::vector<Rail> rails;

    bool idle() const { return records_.empty(); }
    List<Record, BySequence>& records() { return records_; }

    wire::Serial next_sequence() const { return next_sequence_; }
    /// The peer has every packet before this one.
    wire::Serial landed() const { return idle() ? next_sequence_ : records_.first()->numbers.sequence; }
    std::int32_t span() const { return wire::distance(landed(), next_sequence_); }

    /// Numbers a new record, which is then due.
    void add(Record& record) {
        record.numbers.sequence = next_sequence_++;
        records_.push_back(record);
        due_.push_back(record);
    }
    /// Numbers a new record that a confirmed link has already taken.
    void add_sent(Record& record, Rail& rail) {
        record.numbers.sequence = next_sequence_++;
        record.rail = &rail - rails.data();
        record.attempts = 1;
        rail.in_flight += record.size();
        records_.push_back(record);
    }
    /// Numbers a packet that needs no record: a local link takes it at once.
    wire::Serial skip() { return next_sequence_++; }

    Record* next_due() const { return due_.first(); }

    /// The rail that should carry the next packets; null if none has room.
    Rail* choose_rail(BatchClock& clock) {
        const bool is_free = rails.size() == 1 && rails[0].in_flight == 0 && rails[0].paused_until == Time{};
        return is_free ? rails.data() : weigh_rails(clock);
    }
    bool has_room(Rail& rail, BatchClock& clock);

    /// Puts a due record in flight and picks its path. `cut_to` is as in Record.
    void on_sent(Record& record, Rail& rail, bool timed, std::uint32_t cut_to, BatchClock& clock);
    /// The link had no room after all, for the payload from `offset` on. Undo a batch from its end.
    void undo_sent(Record& record, std::uint16_t offset);

    /// False if it acks what was never sent.
    bool on_ack(const wire::Ack& ack, ConstBytes bitmap, Records& pool, Time now);
    /// The word of a confirmed or local link.
    void on_delivered(Record& record, Records& pool);
    void on_refused(Record& record, Time now);
    Record* find(wire::Serial sequence) const;

    /// When on_timer() is next needed, or a pause ends.
    Time deadline() const;
    void on_timer(Time now);

    /// Forgets everything, ready for a new session.
    void reset(Records& pool);

private:
    struct Progress;

    Rail& rail_of(const Record& record) { return rails[record.rail]; }
    Rail* weigh_rails(BatchClock& clock);
    void leave_flight(Record& record);
    void retire(Record& record, Records& pool);
    void take_echo(const wire::Ack& ack, Progress& progress, Time now);
    void credit_path(const Record& record, Progress& progress);
    void suspect_overtaken(const Progress& progress, Time now);
    void detect_losses(Time now);
    void time_out(Rail& rail, Time now);

    List<Record, BySequence> records_;
    List<Record, Due> due_;
    wire::Serial next_sequence_ = wire::first_serial;
    wire::Serial next_stamp_ = wire::first_serial;
    Time next_loss_ = never;
    bool probing_ = false;  ///< The first due record may leave whatever the window says.
};

}  // namespace braid::srd
