#include "datapath/nic/sender.hpp"

#include <algorithm>
#include <bit>

namespace braid::nic {
namespace {

using namespace std::chrono_literals;
using packet::Record;
using wire::precedes;

constexpr Duration first_refusal_pause = 10us;
constexpr unsigned max_refusal_doublings = 10;

/// Acks are not resent by anyone, so one that is overdue is asked for again.
constexpr Duration first_ping_wait = 1ms;
constexpr int max_ping_doublings = 7;
/// After so many unanswered pings, rails that are down are pinged too. Earlier pings would only fill their
/// send queues.
constexpr int pings_on_working_rails = 3;

std::uint32_t attempt_of(unsigned attempts) {
    return attempts % (1U << Cookie::attempt_bits);
}

bool is_tracked(std::uint8_t frame_flags) {
    return (frame_flags & driver::Frame::track_handled) != 0;
}

}  // namespace

Sender::Sender(packet::Resources& resources, std::span<const packet::Rail> rails, wire::Token peer,
               std::uint32_t connection_index, Duration lease)
    : packet::Sender(resources, rails, peer),
      states_(rails.size()),
      connection_index_(connection_index),
      lease_(lease) {
    for (std::size_t i = 0; i < rails.size(); ++i) {
        if (rails[i].standby) continue;
        data_rails_ |= packet::only(i);
        bring_up(i);
        capacity_ = std::min<std::uint32_t>(capacity_, rails[i].mtu - sizeof(wire::ShortHeader));
    }
    ping_one();
}

// After a refusal, a rail has one packet at a time until one gets through.
inline std::uint32_t Sender::free_bytes(RailState& rail) {
    if (rail.refusals == 0) [[likely]]
        return rail.window - std::min(rail.window, rail.in_flight);
    return rail.in_flight == 0 && resources_.clock.now() >= rail.paused_until ? 1 : 0;
}

bool Sender::has_window() {
    std::size_t total = 0;
    for (RailState& rail : states_) total += free_bytes(rail);
    return queue.fresh_bytes() < total;
}

bool Sender::transmit(packet::Receiver& /*receiver*/) {
    if (rails_.size() > 1) return stripe();
    while (queue.next_due() != nullptr) {
        const std::uint32_t room = free_bytes(states_[0]);
        if (room == 0) break;
        if (!send_batch(0, room)) return false;
    }
    return true;
}

// A link that is full, perhaps of requests that will never complete, must not hold up the other rails.
[[gnu::noinline]] bool Sender::stripe() {
    packet::RailSet refusing = 0;
    while (queue.next_due() != nullptr) {
        std::size_t best = 0;
        std::uint32_t most = 0;
        for (std::size_t i = 0; i < rails_.size(); ++i) {
            const std::uint32_t room = packet::contains(refusing, i) ? 0 : free_bytes(states_[i]);
            if (room <= most) continue;
            best = i;
            most = room;
        }
        if (most == 0) return refusing == 0;
        if (next_watch_ == never) start_watch();
        if (!send_batch(best, std::min<std::size_t>(most, bytes_per_stripe))) refusing |= packet::only(best);
    }
    return true;
}

inline void Sender::write_header(wire::Writer& writer, const Record& record) const {
    using wire::ShortHeader;
    writer.put<std::uint8_t>(ShortHeader::marker |
                             (is_tracked(record.frame_flags) ? ShortHeader::ack_now : 0));
    writer.put<wire::Serial>(record.sequence);
    writer.put<wire::Token>(peer_);
}

inline std::uint64_t Sender::next_cookie(const Record& record) const {
    return std::bit_cast<std::uint64_t>(
        Cookie{record.sequence, connection_index_ + 1, attempt_of(record.attempts + 1)});
}

bool Sender::try_send_alone(const driver::Frame& frame) {
    RailState& rail = states_[0];
    const bool is_clear =
        rails_.size() == 1 && rail.refusals == 0 && rail.in_flight < rail.window && is_in_span();
    Record* record = is_clear && !is_tracked(frame.flags) ? queue.try_take_alone(frame) : nullptr;
    if (record == nullptr) return false;

    std::array<std::byte, sizeof(wire::ShortHeader)> header;
    wire::Writer writer(header);
    write_header(writer, *record);
    const driver::Outgoing datagram{header, record->head(), next_cookie(*record)};
    if (rails_[0].local->send(rails_[0].route, {&datagram, 1}) == 1) [[likely]] {
        rail.in_flight += record->size();
        record->attempts = 1;
    } else {
        queue.resend_first(*record);
    }
    return true;
}

/// It ends with the packet that reaches `limit` bytes. False if the link refused a datagram.
bool Sender::send_batch(std::size_t index, std::size_t limit) {
    RailState& rail = states_[index];
    packet::Batch& batch = resources_.batch;
    batch.clear();
    std::size_t bytes = 0;
    while (Record* record = queue.next_due()) {
        queue.take(*record);
        record->rail = index;
        if (is_tracked(record->frame_flags) && precedes(tracked_, record->sequence + 1)) {
            tracked_ = record->sequence + 1;
            ping_soon();
        }

        wire::Writer writer = batch.start_head();
        write_header(writer, *record);
        writer.append(record->head());
        batch.add({writer.written(), record->body, next_cookie(*record), 0, record->memory}, *record, 0);
        bytes += record->size();
        if (bytes >= limit || batch.size() == packet::Batch::full_size) break;
    }

    const std::size_t accepted = rails_[index].local->send(rails_[index].route, batch.datagrams());
    for (std::size_t position = 0; position < accepted; ++position) {
        Record& record = batch.record_of(position);
        rail.in_flight += record.size();
        if (record.attempts++ != 0) count_resend(rails_[index]);
    }
    for (std::size_t position = batch.size(); position-- > accepted;) {
        queue.resend_first(batch.record_of(position));
    }
    return accepted == batch.size();
}

inline void Sender::retire(Record& record) {
    if (record.in_flight()) states_[record.rail].in_flight -= record.size();
    queue.retire(record);
}

void Sender::on_send_result(const driver::SendResult& result) {
    const auto cookie = std::bit_cast<Cookie>(result.cookie);
    Record* record = queue.find(cookie.sequence);
    if (record == nullptr || !record->in_flight() || cookie.attempt != attempt_of(record->attempts)) return;
    RailState& rail = states_[record->rail];
    rail.is_quiet = false;
    if (!result.delivered) [[unlikely]]
        return on_refusal(*record, result.unanswered);
    rail.refusals = 0;
    retire(*record);
    review_lease();
}

[[gnu::cold]] void Sender::on_refusal(Record& record, bool is_unanswered) {
    RailState& rail = states_[record.rail];
    rail.in_flight -= record.size();
    queue.resend_later(record);
    if (is_unanswered && working_rails() != packet::only(record.rail)) return take_down(record.rail);

    const Time now = resources_.clock.now();
    if (rail.refusals > 0 && now < rail.paused_until) return;
    rail.paused_until = now + first_refusal_pause * (1 << rail.refusals);
    if (rail.refusals < max_refusal_doublings) ++rail.refusals;
}

wire::Serial Sender::first_undelivered() const {
    const Record* oldest = queue.records().first();
    return oldest != nullptr ? oldest->sequence : queue.next_sequence();
}

// The clock is read after the completions were seen, so their packets arrived within the lease.
inline void Sender::review_lease() {
    const Time now = resources_.clock.upper_bound();
    if (now < lease_until_) acknowledge_delivered();
    if (now < lease_until_ - lease_ / 2) [[likely]]
        return;
    if (asked_at_ == never) ping_one();
    ping_soon();
}

// An acknowledged buffer may be overwritten. A transmission that is left on an old rail could then carry
// the new bytes, and reach the peer's process first. So a packet that was moved needs the peer's own ack.
void Sender::acknowledge_delivered() {
    if (moved_until_) [[unlikely]]
        return ping_soon();
    acknowledged = first_undelivered();
}

bool Sender::awaits_ack() const {
    return acknowledged != first_undelivered() || precedes(handled, tracked_) || asked_at_ != never;
}

void Sender::ping_soon() {
    if (next_ping_ != never) return;
    const int doublings = std::min<int>(unanswered_pings_, max_ping_doublings);
    next_ping_ = resources_.clock.now() + first_ping_wait * (1 << doublings);
}

wire::Serial Sender::stamp_ping() {
    if (asked_at_ == never) {
        asked_at_ = resources_.clock.now();
        asking_stamp_ = next_stamp_;
    }
    ping_soon();
    return next_stamp_++;
}

void Sender::on_ack(const wire::Ack& ack, ConstBytes /*bitmap*/) {
    if (precedes(handled, ack.cumulative)) {
        handled = ack.cumulative;
        unanswered_pings_ = 0;
    }
    if (moved_until_ && !precedes(handled, *moved_until_)) moved_until_.reset();
    if (precedes(acknowledged, ack.cumulative)) acknowledged = ack.cumulative;
    for (Record& record : queue.records()) {
        if (!precedes(record.sequence, ack.cumulative)) break;
        retire(record);
    }

    // The peer granted the lease after the ping had left, so it is safe to count from the ping.
    if (ack.has(wire::Ack::pong) && asked_at_ != never && !precedes(ack.echo_sequence, asking_stamp_)) {
        if (ack.has(wire::Ack::lease)) lease_until_ = asked_at_ + lease_;
        asked_at_ = never;
        if (is_leased()) acknowledge_delivered();
    }
    if (ack.has(wire::Ack::pong)) on_pong(ack);
    if (awaits_ack()) return ping_soon();
    next_ping_ = never;
}

Time Sender::deadline() const {
    Time earliest = std::min(next_ping_, next_watch_);
    for (const RailState& rail : states_) {
        if (rail.paused_until != Time{}) earliest = std::min(earliest, rail.paused_until);
    }
    return earliest;
}

void Sender::on_timer(Time now) {
    for (RailState& rail : states_) {
        if (now >= rail.paused_until) rail.paused_until = {};
    }
    if (now >= next_watch_) watch(now);
    if (now < next_ping_) return;
    next_ping_ = never;
    if (!awaits_ack()) return;
    if (unanswered_pings_ < UINT8_MAX) ++unanswered_pings_;
    pings_due |= all_rails() & ~(unanswered_pings_ <= pings_on_working_rails ? down_ : failed);
}

void Sender::describe(std::size_t rail, RailStatistics& statistics) const {
    statistics.window_bytes = states_[rail].window;
    statistics.bytes_in_flight = states_[rail].in_flight;
}

}  // namespace braid::nic
