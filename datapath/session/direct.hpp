// The short ways for the most common packet: whole, alone, and between ends that have settled. Most of
// transmit.cpp and receive.cpp is there for batches, hellos and fragments, which such a packet has none of.
#pragma once

#include "datapath/session/sessions.hpp"

namespace braid::session {

/// Posts that leave one by one between two polls, before the rest wait for company.
inline constexpr int lone_posts_with_keeper = 1;
inline constexpr int lone_posts_without_keeper = 8;

inline constexpr std::uint8_t direct_flags = wire::packet_flag::numbered | wire::packet_flag::ordered;

/// A Header and Numbers, word by word: a struct built from narrow stores and then copied stalls the load.
[[gnu::always_inline]] inline void write_numbered(wire::Writer& writer, const wire::Header& header,
                                                  wire::Numbers numbers) {
    writer.put<std::uint32_t>(header.signature | header.flags << 8 | header.path << 16 |
                              header.attempt << 24);
    writer.put<std::uint32_t>(header.receiver.index);
    writer.put<std::uint64_t>(header.receiver.nonce);
    writer.put<wire::Serial>(numbers.sequence);
    writer.put<wire::Serial>(numbers.order);
}

inline bool Sessions::may_post_alone(Session& session) const {
    if (std::exchange(session.posting_pass, pass_) != pass_ || session.sender.idle()) session.posts_sent = 0;
    return session.posts_sent < (policy_.has_keeper ? lone_posts_with_keeper : lone_posts_without_keeper);
}

// An ack goes back the way its cause came.
inline bool Sessions::may_carry_ack(const Session& session, const srd::Rail& rail) {
    return session.receiver.owes_ack() &&
           (session.sender.rails.size() == 1 || rail.port == session.reply_port);
}

inline bool is_in_good_standing(const Session& session) {
    return session.state == State::settled && session.doom == Status::ok;
}

template <class Write>
[[gnu::always_inline]] inline bool Sessions::send_landed(Session& session, std::size_t size, Write write) {
    if (!is_in_good_standing(session) || !session.sender.idle()) return false;
    const srd::Rail& rail = session.sender.rails.back();
    size += wire::numbered_overhead;
    if (!rail.is(driver::Reliability::local) || size > rail.mtu.get()) return false;
    Port& port = ports_[rail.port];
    std::byte* room = port.link->reserve(rail.route, size);
    if (room == nullptr) return false;

    wire::Writer writer({room, size});
    write_numbered(writer, {.flags = direct_flags, .receiver = session.remote},
                   {session.sender.skip(), session.next_order++});
    write(writer);
    port.link->commit(rail.route, size);
    ++port.statistics.packets_sent;
    port.statistics.bytes_sent += size;
    return true;
}

[[gnu::always_inline]] inline srd::Rail* Sessions::direct_rail(Session& session, std::size_t size) {
    srd::Sender& sender = session.sender;
    if (!is_in_good_standing(session) || session.owes_rails || !may_post_alone(session)) return nullptr;
    if (sender.next_due() != nullptr || sender.span() >= srd::Sender::max_span) return nullptr;
    srd::Rail* rail = sender.choose_rail(clock_);
    if (rail == nullptr || rail->is(driver::Reliability::local) || rail->is_down()) return nullptr;
    return wire::numbered_overhead + size <= rail->mtu.get() ? rail : nullptr;
}

template <class Write>
[[gnu::always_inline]] inline bool Sessions::send_recorded(Session& session, srd::Rail& rail, Write write,
                                                           Filled filled) {
    engage(session);  // First, because it finds out whether the session is in doubt.
    srd::Record* record = session.in_doubt ? nullptr : records_.create();
    if (record == nullptr) return false;
    wire::Writer frames(record->head_bytes);
    write(frames);
    record->head_size = frames.written().size();
    record->body = filled.body;
    record->flags = filled.ordered ? wire::packet_flag::ordered : 0;
    if (filled.ordered) record->numbers.order = session.next_order++;
    ++session.posts_sent;
    if (rail.is(driver::Reliability::lossy)) {
        launch_timed(session, rail, *record, write);
    } else {
        launch_confirmed(session, rail, *record, write);
    }
    return true;
}

// These two write the frames a second time, because reading back what was just stored would stall.
template <class Write>
[[gnu::always_inline]] inline void Sessions::launch_timed(Session& session, srd::Rail& rail,
                                                          srd::Record& record, Write write) {
    namespace flag = wire::packet_flag;
    const bool with_ack =
        may_carry_ack(session, rail) && record.size() + session.receiver.ack_size() <= rail.mtu.get();
    const std::uint8_t flags = flag::numbered | record.flags | flag::wants_ack | (with_ack ? flag::ack : 0);
    session.sender.add(record);
    session.sender.on_sent(record, rail, true, 0, clock_);

    wire::Writer head(frames_);
    write_numbered(head, {.flags = flags, .path = record.path, .attempt = 1, .receiver = session.remote},
                   record.numbers);
    if (with_ack) session.receiver.write_ack(head, clock_.now());
    write(head);
    if (!send_one(rail, {.head = head.written(), .body = record.body, .path = record.path})) [[unlikely]] {
        session.sender.undo_sent(record, 0);
        return schedule(session);
    }
    if (with_ack) session.receiver.on_ack_sent();
    timers_.fire_by(session, session.sender.deadline());
}

template <class Write>
[[gnu::always_inline]] inline void Sessions::launch_confirmed(Session& session, srd::Rail& rail,
                                                              srd::Record& record, Write write) {
    const std::uint8_t flags = wire::packet_flag::numbered | record.flags;
    const wire::Serial sequence = session.sender.next_sequence();
    wire::Writer head(frames_);
    write_numbered(head, {.flags = flags, .receiver = session.remote}, {sequence, record.numbers.order});
    write(head);
    if (send_one(rail, {head.written(), record.body, cookie_of(session, sequence)})) [[likely]]
        return session.sender.add_sent(record, rail);
    session.sender.add(record);
    schedule(session);
}

[[gnu::always_inline]] inline bool Sessions::send_one(const srd::Rail& rail,
                                                      const driver::Outgoing& datagram) {
    Port& port = ports_[rail.port];
    if (port.link->send(rail.route, {&datagram, 1}) == 0) return false;
    ++port.statistics.packets_sent;
    port.statistics.bytes_sent += datagram.head.size() + datagram.body.size();
    return true;
}

/// The common case of on_datagram() where the link is reliable: the next packet, and nothing but frames.
[[gnu::always_inline]] inline Session* Sessions::admit_direct(ConstBytes bytes, wire::Serial& order) {
    if (bytes.size() < wire::numbered_overhead || bytes.size() > driver::max_mtu) return nullptr;
    const auto header = wire::load<wire::Header>(bytes.data());
    if (header.signature != wire::signature || header.flags != direct_flags) return nullptr;
    const auto numbers = wire::load<wire::Numbers>(&bytes[sizeof header]);
    Session* session = directory_.find(header.receiver);
    if (session == nullptr || session->state != State::settled || session->broken) return nullptr;
    if (!session->receiver.admit_if_next(numbers.sequence)) return nullptr;
    session->heard = true;
    order = numbers.order;
    return session;
}

template <class Deliver>
[[gnu::always_inline]] inline void Sessions::on_events(Port& port, const driver::Events& events,
                                                       Deliver deliver) {
    if (!events.sent.empty()) on_send_results(events.sent);
    port.statistics.packets_received += events.received.size();
    for (const driver::Incoming& incoming : events.received) {
        const ConstBytes bytes = incoming.bytes;
        port.statistics.bytes_received += bytes.size();
        wire::Serial order = 0;
        if (Session* session = admit_direct(bytes, order)) {
            deliver(*session, bytes.subspan(wire::numbered_overhead), order);
        } else {
            on_datagram(port, incoming);
        }
    }
    for (const driver::RouteFailure& failure : events.failed) on_route_failure(port, failure);
}

}  // namespace braid::session
