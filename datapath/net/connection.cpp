#include "datapath/net/connection.hpp"

#include <algorithm>

#include "datapath/net/connector.hpp"
#include "datapath/net/network.hpp"

namespace braid::net {
namespace {

using namespace std::chrono_literals;
namespace flag = wire::packet_flag;
using driver::Frame;
using packet::EndpointLink;
using Verdict = packet::Receiver::Verdict;

/// A pause of this length ends a burst.
constexpr Duration burst_pause = 100us;
/// A poll ends a burst too, unless this many sends were held since the previous poll, and some are still
/// unacknowledged.
constexpr std::uint8_t held_to_go_on = 2;

constexpr Duration memory_retry = 1ms;
constexpr Duration link_retry = 20us;
constexpr int gap_ticks_per_timeout = 8;

/// A lossy link's early packets beyond this are dropped, and their sender resends them.
constexpr std::size_t max_early_bytes = 32 << 20;

}  // namespace

bool Connection::send(const Frame& frame) noexcept {
    // Most frames of a long burst join a packet that is being held already, and nothing else changes.
    if (!is_late_in_burst() || !can_send() || !sender_->queue.try_append(frame, max_frame_size))
        return send_any(frame);
    update_room();
    return true;
}

[[gnu::noinline]] bool Connection::send_any(const Frame& frame) noexcept {
    if (!can_send()) [[unlikely]]
        return refuse();
    packet::SendQueue& queue = sender_->queue;
    const bool waits = (frame.flags & Frame::more) != 0 || scheduler_.is_in_batch() || joins_burst();
    if (!waits && sender_->try_send_alone(frame)) {
        sent = queue.next_sequence();
        if (queue.has_resends()) scheduler_.block(*this);
        return true;
    }

    const packet::SendQueue::Packing packing{max_frame_size, waits, has_gso_, checks_payload_};
    // A body can be borrowed only by a packet that has none yet.
    const bool shares = frame.memory == nullptr && frame.size() <= queue.room(max_frame_size);
    if (!shares && !sender_->has_room()) return refuse();
    if (!(shares ? queue.append(frame, packing) : queue.start_packet(frame, packing))) [[unlikely]] {
        step_at(connector_.clock().now() + memory_retry);
        return refuse();
    }

    sent = queue.next_sequence();
    if (waits) {
        if (!braid::linked<Scheduled>(*this)) scheduler_.schedule(*this);
    } else {
        queue.seal();
    }
    if ((!waits || queue.sealed_bytes() >= batch_bytes_) && !transmit()) scheduler_.block(*this);
    update_room();
    return true;
}

inline bool Connection::is_late_in_burst() const {
    return burst_length_ == lone_sends_ + held_to_go_on && burst_pass_ == scheduler_.passes();
}

/// Whether a send may wait to share a packet, because it is late in a burst.
inline bool Connection::joins_burst() {
    if (lone_sends_ == 0) return false;
    if (is_late_in_burst()) return true;

    if (std::exchange(burst_pass_, scheduler_.passes()) != scheduler_.passes()) {
        // A sliding window polls between its sends, and is still one burst.
        const bool goes_on = burst_length_ == lone_sends_ + held_to_go_on && acknowledged != sent;
        burst_length_ = goes_on ? lone_sends_ : 0;
    }
    const Time now = connector_.clock().now();
    if (now - std::exchange(last_send_, now) > burst_pause) burst_length_ = 0;
    if (++burst_length_ <= lone_sends_) return false;
    scheduler_.hold(*this);
    return true;
}

bool Connection::refuse() {
    has_refused_ = true;
    if (can_send()) {
        flush();
    } else if (phase_ == Phase::open && step_at_ == never) {
        // A connection that the peer opened has frames to send now, so it starts to resend hellos too.
        step_at(connector_.clock().now() + memory_retry);
    }
    return false;
}

void Connection::flush() noexcept {
    if (!can_send() || scheduler_.is_in_batch()) return;
    sender_->queue.seal();
    if (!transmit()) scheduler_.block(*this);
    update_room();
}

/// False if a link refused.
inline bool Connection::transmit() {
    const bool is_all_taken = sender_->queue.next_due() == nullptr || sender_->transmit(receiver_);
    connector_.timers().fire_by(*this, sender_->deadline());
    return is_all_taken;
}

// Only a GSO batch gains from filling a packet to its last byte.
inline void Connection::update_room() {
    const std::uint32_t open_room = has_gso_ ? sender_->queue.room(max_frame_size) : 0;
    room = open_room >= driver::min_frame_room ? open_room : max_frame_size;
}

bool Connection::detach(ConstBytes memory) noexcept {
    // A connection that is ending sends nothing more, so it no longer reads what it has borrowed.
    return !can_send() || sender_->queue.detach(memory);
}

bool Connection::is_borrowing() const noexcept {
    return std::ranges::any_of(
        rails_.all(), [](const packet::Rail& rail) { return rail.local->link->borrows(rail.route); });
}

Connection::Served Connection::serve(bool may_delay_ack) {
    bool is_all_taken = true;
    if (can_send()) {
        max_frame_size = sender_->capacity();
        update_room();
        // Resends take the window first.
        if (sender_->queue.has_resends()) is_all_taken = transmit();
    }
    if (sender_ != nullptr) report_progress();
    if (can_send()) {
        sender_->queue.seal();
        update_room();
        is_all_taken = is_all_taken && transmit();
        if (sender_->pings_due != 0) send_pings();
    }
    braid::unlink<Scheduled>(*this);

    if (is_all_taken && may_delay_ack && receiver_.ack_can_wait()) return Served::but_an_ack;
    if (receiver_.owes_ack() && !send_ack()) return Served::refused;
    return is_all_taken ? Served::all : Served::refused;
}

void Connection::report_progress() {
    if (sender_->awaits_links) [[unlikely]] {
        if (is_borrowing()) return connector_.timers().fire_by(*this, connector_.clock().now() + link_retry);
        sender_->awaits_links = false;
    }
    const bool has_moved = acknowledged != sender_->acknowledged || handled != sender_->handled;
    const bool may_retry = has_refused_ && can_send() && sender_->has_room();
    if (!has_moved && !may_retry) return;
    acknowledged = sender_->acknowledged;
    handled = sender_->handled;
    has_refused_ = has_refused_ && !may_retry;
    handler_->on_progress();
}

void Connection::on_packet(EndpointLink& link, const wire::Packet& packet, bool congested) {
    if (packet.has(flag::ack) && !take_ack(link, packet)) return;
    if (!packet.has(flag::numbered)) return;

    const std::uint8_t events = congested ? wire::Ack::congested : 0;
    if (!packet.has(flag::fragment) || receiver_.has(packet.header.sequence)) [[likely]]
        return take_payload(link, packet.header, packet.payload, events);
    if (!packet::Reassembly::is_valid(packet)) {
        ++link.statistics.dropped_malformed;
    } else if (const Buffer whole = reassembly_.add(packet, receiver_, connector_.resources().buffers)) {
        take_payload(link, packet.header, whole.bytes(), events | wire::Ack::reassembled);
    } else {
        watch_gaps();
    }
}

// A gap times out even if no operation waits. Otherwise a dead peer's early packets would never be freed.
void Connection::watch_gaps() {
    gap_ticks_ = 0;
    start_gap_tick();
}

void Connection::start_gap_tick() {
    const Duration timeout = connector_.network().peer_timeout();
    if (timeout == Duration::zero()) return;
    gap_tick_at_ = connector_.clock().now() + timeout / gap_ticks_per_timeout;
    connector_.timers().fire_by(*this, gap_tick_at_);
}

// Time is counted in ticks during which this end was running, so its own pauses do not count against the
// peer.
void Connection::check_gaps(Time now) {
    // What is missing may be waiting here, for memory.
    if (receiver_.is_blocked() || connector_.network().has_backlog()) return watch_gaps();
    if (now < gap_tick_at_) return connector_.timers().fire_by(*this, gap_tick_at_);
    if (++gap_ticks_ == gap_ticks_per_timeout) return abort(Status::peer_timed_out);
    start_gap_tick();
}

/// False if it acks what was never sent.
bool Connection::take_ack(EndpointLink& link, const wire::Packet& packet) {
    if (sender_ == nullptr) return true;
    if (wire::precedes(sender_->queue.first_fresh(), packet.ack.cumulative)) {
        ++link.statistics.dropped_malformed;
        return false;
    }
    sender_->on_ack(packet.ack, packet.ack_bitmap);
    if (packet.ack.has(wire::Ack::pong)) [[unlikely]]
        log_rail_changes(packet.ack);
    pushed_back |= packet.ack.has(wire::Ack::pushing_back);
    scheduler_.schedule(*this);
    return true;
}

[[gnu::always_inline]] inline Verdict Connection::admit(EndpointLink& link, wire::Serial sequence,
                                                        ConstBytes payload) {
    const Verdict verdict = receiver_.admit(sequence, payload, *handler_);
    if (verdict == Verdict::duplicate) ++link.statistics.duplicates;
    if (verdict == Verdict::too_far_ahead) {
        ++link.statistics.dropped_malformed;
        return verdict;
    }
    if (!reassembly_.empty()) [[unlikely]]
        reassembly_.prune(receiver_);
    if (has_gaps()) watch_gaps();
    if (receiver_.is_blocked()) [[unlikely]]
        step_at(connector_.clock().now() + memory_retry);
    return verdict;
}

void Connection::take_payload(EndpointLink& link, const wire::Header& header, ConstBytes payload,
                              std::uint8_t events) {
    if (receiver_.early_bytes() > max_early_bytes && header.sequence != receiver_.first_unhandled()) return;
    const std::uint8_t rail = rails_.on(link);
    const std::uint32_t window = link.receive_window->admit(payload.size(), rails_.usage(rail));
    switch (admit(link, header.sequence, payload)) {
    case Verdict::fresh: receiver_.owe_ack(header, events, rail, window); break;
    case Verdict::duplicate: receiver_.owe_ack(header, events | wire::Ack::duplicate, rail, window); break;
    case Verdict::out_of_memory: receiver_.owe_ack_now(rail); break;
    case Verdict::too_far_ahead: return;
    }
    scheduler_.schedule(*this);
}

bool Connection::on_short_packet(EndpointLink& link, const wire::ShortHeader& header, ConstBytes payload) {
    const Verdict verdict = admit(link, header.sequence, payload);
    if (verdict == Verdict::out_of_memory) return false;
    if (verdict == Verdict::too_far_ahead) abort(Status::protocol_error);
    if ((header.first & wire::ShortHeader::ack_now) != 0 || acks_after_gap_) {
        acks_after_gap_ = receiver_.has_gaps();
        receiver_.owe_ack_now(rails_.on(link));
        scheduler_.schedule(*this);
    }
    return true;
}

void Connection::push_back() {
    std::array<std::byte, sizeof(wire::Header) + sizeof(wire::Ack)> space;
    wire::Writer packet(space);
    packet.put<wire::Header>({.flags = flag::ack, .receiver = handshake_.peer_token()});
    packet.put<wire::Ack>({.cumulative = receiver_.first_unhandled(), .flags = wire::Ack::pushing_back});
    // It is sent on every rail, since any may have failed.
    for (std::size_t rail = 0; rail < rails_.all().size(); ++rail) send_control(rail, packet);
}

// Results are ignored once the connection is ending: after a goodbye, the peer no longer handles what its NIC
// accepts.
void Connection::on_send_result(const driver::SendResult& result) {
    if (!can_send()) return;
    sender_->on_send_result(result);
    scheduler_.schedule(*this);
}

bool Connection::send_ack() {
    std::array<std::byte, sizeof(wire::Header) + wire::max_ack_size> space;
    wire::Writer packet(space);
    packet.put<wire::Header>({.flags = flag::ack, .receiver = handshake_.peer_token()});
    receiver_.write_ack(packet);
    // On a lossy rail, an ack is also what tells the peer that the rail has healed.
    const std::size_t rail = receiver_.ack_rail();
    if (!send_control(rails_.all()[rail].local->is_reliable() ? working_rail(rail) : rail, packet))
        return false;
    receiver_.on_ack_sent();
    return true;
}

/// Sends a packet that has no payload, and that nobody resends.
bool Connection::send_control(std::size_t index, wire::Writer& packet, bool is_handshake) {
    const packet::Rail& rail = rails_.all()[index];
    const std::uint8_t path = sender_ != nullptr && !is_handshake
                                  ? sender_->control_path(index)
                                  : rails_.hello_path(index, connector_.clock().now());
    packet.written()[offsetof(wire::Header, path)] = std::byte{path};
    wire::seal(packet.written());
    const driver::Outgoing datagram{.head = packet.written(), .path = path};
    return rail.local->send(rail.route, {&datagram, 1}) == 1;
}

void Connection::describe(PeerStatistics& statistics) const {
    statistics.packets_received = receiver_.first_unhandled() - wire::first_serial;
    for (const packet::Rail& rail : rails_.all()) {
        statistics.rails.push_back({.device = rail.traits().device,
                                    .in_use = !rail.standby,
                                    .mtu = rail.mtu,
                                    .paths = rail.traits().paths});
    }
    if (sender_ == nullptr) return;
    statistics.packets_sent = sender_->queue.next_sequence() - wire::first_serial;
    statistics.packets_resent = sender_->packets_resent;
    for (std::size_t i = 0; i < statistics.rails.size(); ++i) {
        statistics.rails[i].in_use &= !sender_->is_down(i);
        sender_->describe(i, statistics.rails[i]);
    }
}

}  // namespace braid::net
