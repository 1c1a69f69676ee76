// The short way out for a lone message. On a reliable link with nothing outstanding there is no window to
// ask, no ack to carry and nothing to share a packet with, which is most of what transmit.cpp does.
#pragma once

#include "datapath/session/sessions.hpp"

namespace braid::session {

inline srd::Rail* Sessions::direct_rail(Session& session, std::size_t size) {
    if (session.state != State::settled || !session.sender.idle() || session.doom != Status::ok)
        return nullptr;
    srd::Rail& rail = session.sender.rails.back();
    const bool fits = wire::numbered_overhead + size <= rail.mtu.get();
    return fits && !rail.is(driver::Reliability::lossy) ? &rail : nullptr;
}

[[gnu::always_inline]] inline bool Sessions::send_direct(Session& session, const srd::Rail& rail,
                                                         driver::Outgoing datagram, Bytes head) {
    constexpr std::uint8_t flags = wire::packet_flag::numbered | wire::packet_flag::ordered;
    wire::Writer writer(head);
    // A Header and Numbers, word by word: a struct built from narrow stores and then copied stalls the load.
    writer.put<std::uint32_t>(wire::signature | flags << 8);
    writer.put<std::uint32_t>(session.remote.index);
    writer.put<std::uint64_t>(session.remote.nonce);
    writer.put<wire::Serial>(session.sender.next_sequence());
    writer.put<wire::Serial>(session.next_order);
    datagram.head = head;

    Port& port = ports_[rail.port];
    if (port.link->send(rail.route, {&datagram, 1}) == 0) return false;
    ++session.next_order;
    ++port.statistics.packets_sent;
    port.statistics.bytes_sent += head.size() + datagram.body.size();
    return true;
}

[[gnu::always_inline]] inline bool Sessions::send_landed(Session& session, srd::Rail& rail, Bytes head,
                                                         ConstBytes body) {
    if (!send_direct(session, rail, {.body = body}, head)) return false;
    session.sender.skip();
    return true;
}

[[gnu::always_inline]] inline bool Sessions::send_recorded(Session& session, srd::Rail& rail, Bytes head,
                                                           ConstBytes body) {
    engage(session);  // First, because it finds out whether the session is in doubt.
    srd::Record* record = rail.is_down() || session.in_doubt ? nullptr : records_.create();
    if (record == nullptr) return false;
    record->numbers.order = session.next_order;
    if (!send_direct(session, rail,
                     {.body = body, .cookie = cookie_of(session, session.sender.next_sequence())}, head)) {
        records_.destroy(*record);
        return false;
    }
    const ConstBytes frames = head.subspan(wire::numbered_overhead);
    copy_bytes(record->head_bytes.data(), frames);
    record->head_size = frames.size();
    record->body = body;
    record->flags = wire::packet_flag::ordered;
    session.sender.add_sent(*record, rail);
    return true;
}

}  // namespace braid::session
