#pragma once

#include <vector>

#include "datapath/packet/sender.hpp"
#include "datapath/srd/rail.hpp"

namespace braid::srd {

using packet::Record;

/// Reliability over links that lose packets: which packet goes next, on which rail and path (sender.cpp),
/// and when one counts as lost (loss.cpp).
class Sender final : public packet::Sender {
public:
    /// Throws std::bad_alloc.
    Sender(packet::Resources& resources, std::span<const packet::Rail> rails, wire::Token peer);

    std::uint32_t capacity() const override;
    bool transmit(packet::Receiver& receiver) override;
    void on_ack(const wire::Ack& ack, ConstBytes bitmap) override;
    Time deadline() const override;
    void on_timer(Time now) override;
    wire::Serial stamp_ping() override { return next_stamp_++; }
    std::uint8_t control_path(std::size_t rail) override;
    bool take_request_to_move(std::size_t rail) override {
        return states_[rail].paths.take_request_to_move();
    }
    void on_request_to_move(std::size_t rail, Time now) override {
        states_[rail].paths.on_request_to_move(now);
    }
    bool is_down(std::size_t rail) const override { return states_[rail].is_down(); }
    bool fail(std::size_t rail) override;
    void suspect(std::size_t rail) override;
    void retry(std::size_t rail) override;
    const packet::EndpointLink* narrow_link() const override;
    void describe(std::size_t rail, RailStatistics& statistics) const override;

private:
    /// So many packets may be resent on a timeout alone, until some loss proves to be real.
    static constexpr std::uint8_t max_tail_probes = 2;
    /// After a real loss, so many later silences get their tail probes too, needed or not.
    static constexpr std::uint8_t refills_after_loss = 32;

    struct Progress;

    bool has_window() override;
    bool has_window(Rail& rail);
    int best_rank() const;
    Rail* choose_rail();
    bool send_batch(Rail& rail, packet::Receiver& receiver);
    bool add_to_batch(Rail& rail, Record& record, const packet::Receiver* acks);
    void put_in_flight(Record& record, Rail& rail, std::uint32_t cut_to);
    void leave_flight(Record& record) { rail_of(record).in_flight -= record.size(); }
    Rail& rail_of(const Record& record) { return states_[record.rail]; }

    void take_echo(const wire::Ack& ack, Progress& progress, Time now);
    void take_pong(const wire::Ack& ack, Progress& progress, Time now);
    void note_delivery(const Record& record, Progress& progress);
    void note_answer(std::size_t rail, wire::Serial stamp, Progress& progress);
    void suspect_overtaken(const Progress& progress, Time now);
    void detect_losses(Time now);
    void report_loss(Record& record, Time now);
    void note_real_loss();
    void time_out(std::size_t rail, Time now);

    std::vector<Rail> states_;
    wire::Serial next_stamp_ = wire::first_serial;
    std::uint8_t tail_probes_left_ = max_tail_probes;
    std::uint8_t refills_left_ = 0;
    bool ignores_window_ = false;  ///< For the first due packet: it is a tail probe, or half sent.
    Time next_loss_ = never;
};

}  // namespace braid::srd
