// What a link's poll brings: packets, and its word on packets sent.

#include "datapath/session/sessions.hpp"
#include "datapath/wire/probe.hpp"

namespace braid::session {

namespace flag = wire::packet_flag;
using Verdict = srd::Receiver::Verdict;

constexpr int max_pairing_attempts = 8;

[[gnu::noinline]] void Sessions::on_datagram(Port& port, const driver::Incoming& incoming) {
    wire::Packet packet;
    const wire::Parsed parsed = wire::parse_packet(incoming.bytes, packet);
    if (parsed != wire::Parsed::ok || incoming.bytes.size() > driver::max_mtu) [[unlikely]] {
        if (wire::is_probe(incoming.bytes)) return on_probe(port, incoming.bytes);
        const bool foreign = parsed == wire::Parsed::foreign_version;
        ++(foreign ? port.statistics.dropped_version : port.statistics.dropped_malformed);
        return;
    }
    if (packet.has(flag::hello)) [[unlikely]]
        return on_hello(port, packet, incoming);

    Session* session = directory_.find(packet.header.receiver);
    if (session == nullptr || session->state == State::opening) [[unlikely]] {
        ++port.statistics.dropped_stray;
        if (port.traits.reliability != driver::Reliability::lossy)
            remind_disowned(packet.header.receiver.index);
        return;
    }
    if (session->state == State::bound) [[unlikely]] {
        settle(*session);
        schedule(*session);
    }
    accept(port, *session, packet, incoming.congested, never);
}

void Sessions::accept(Port& port, Session& session, const wire::Packet& packet, bool congested,
                      Time arrival) {
    if (session.broken) [[unlikely]]
        return;
    session.heard = true;
    if (packet.has(flag::ack)) {
        if (!session.sender.on_ack(packet.ack, packet.ack_bitmap, records_, clock_.now())) {
            ++port.statistics.dropped_malformed;
            return;
        }
        session.reached = true;
        session.in_doubt = false;
        client_.on_landed(session);
        schedule(session);
    }
    if (!packet.has(flag::numbered)) return;
    engage(session);  // It may leave a gap.

    const std::uint8_t events = congested ? wire::Ack::congested : 0;
    if (!packet.has(flag::fragment) || session.receiver.has(packet.numbers.sequence)) [[likely]] {
        return accept_payload(port, session, packet, events, arrival);
    }
    if (!srd::Reassembly::is_valid(packet)) {
        ++port.statistics.dropped_malformed;
        return;
    }
    if (const Buffer payload = session.reassembly.add(packet, session.receiver, buffers_)) {
        wire::Packet whole = packet;
        whole.payload = payload.bytes();
        accept_payload(port, session, whole, events | wire::Ack::reassembled, arrival);
    }
}

void Sessions::accept_payload(Port& port, Session& session, const wire::Packet& packet, std::uint8_t events,
                              Time arrival) {
    if (packet.has(flag::rails) && !session.receiver.has(packet.numbers.sequence)) [[unlikely]] {
        // Left without an ack, it comes again, and by then the link may be ready to connect.
        const bool may_wait = packet.has(flag::wants_ack) && packet.header.attempt < max_pairing_attempts;
        if (!on_rails(session, packet.payload) && may_wait) return;
    }
    const Verdict verdict = session.receiver.admit(packet.numbers.sequence, buffers_);
    if (verdict == Verdict::duplicate) [[unlikely]] {
        ++port.statistics.duplicates;
        events |= wire::Ack::duplicate;
    } else if (verdict != Verdict::fresh) [[unlikely]] {
        if (verdict == Verdict::too_far_ahead) ++port.statistics.dropped_malformed;
        // Unless it will be sent again, the sender believes it delivered: it must learn otherwise.
        if (packet.has(flag::wants_ack)) return;
        return fail(session,
                    verdict == Verdict::out_of_memory ? Status::out_of_memory : Status::protocol_error);
    }

    if (packet.has(flag::wants_ack)) {
        session.receiver.owe_ack(packet, events, arrival == never ? clock_.now() : arrival);
        session.reply_port = port.index;
        schedule(session);
    }
    if (verdict == Verdict::duplicate) return;
    if (!session.reassembly.empty()) [[unlikely]]
        session.reassembly.prune(session.receiver);
    if (packet.has(flag::rails)) [[unlikely]]
        return;
    client_.on_frames(session, packet.payload, packet.has(flag::ordered), packet.numbers.order);
}

void Sessions::on_send_results(std::span<const driver::SendResult> results) {
    for (const driver::SendResult& result : results) {
        Session* session = directory_.at((result.cookie >> 32) - 1);
        srd::Record* record = session != nullptr ? session->sender.find(result.cookie) : nullptr;
        if (record == nullptr) continue;
        if (result.delivered) {
            session->reached = true;
            session->sender.on_delivered(*record, records_);
            client_.on_landed(*session);
        } else {
            session->sender.on_refused(*record, clock_.now());
        }
        if (session->has_frames || session->sender.next_due() != nullptr) schedule(*session);
    }
}

void Sessions::on_route_failure(const Port& port, const driver::RouteFailure& failure) {
    Session* session = directory_.at(failure.owner);
    if (session == nullptr) return;
    const bool is_current = std::ranges::any_of(session->sender.rails, [&](const srd::Rail& rail) {
        return rail.port == port.index && rail.route == failure.route;
    });
    if (is_current) end_when_drained(*session, failure.cause);
}

}  // namespace braid::session
