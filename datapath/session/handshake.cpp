// Packets that carry a Hello. Three rules make replays harmless:
// - An end binds to a peer's token only when that peer echoes its own fresh nonce, and then never changes.
// - Data is handed over only from a sender that is bound to this very session.
// - A bound session gives way only to a rival that answers a challenge made after it was bound.
// A local link replays nothing, so there the first packet does for all three.

#include "datapath/session/sessions.hpp"
#include "driver/log.hpp"

namespace braid::session {
namespace {

using wire::Hello;
using wire::Signal;

constexpr std::size_t max_half_open = 8192;
constexpr std::size_t max_first_flight_packets = 4096;

Status reset_cause(const Hello& hello) {
    for (const Status cause : {Status::peer_closed, Status::peer_restarted, Status::job_key_mismatch}) {
        if (hello.argument == static_cast<std::uint64_t>(cause)) return cause;
    }
    return Status::peer_reset;
}

}  // namespace

void Sessions::on_hello(Port& port, const wire::Packet& packet, const driver::Incoming& incoming) {
    Hello hello;
    if (!wire::parse_hello(packet.hello, hello) || hello.mtu < driver::min_mtu || hello.sender.nonce == 0) {
        ++port.statistics.dropped_malformed;
        return;
    }
    Session* session = directory_.find(packet.header.receiver);
    const bool holds_key = hello.proof == identity_.proof(packet.header.receiver, hello);

    if (hello.signal == Signal::reset) {
        // Without the key, all that it can say is that the keys differ, and only to an opening session.
        const bool is_credible = session != nullptr && (holds_key || session->state == State::opening);
        if (is_credible)
            return end_when_drained(*session, holds_key ? reset_cause(hello) : Status::job_key_mismatch);
        ++port.statistics.dropped_stray;
        return;
    }
    if (!holds_key) return refuse(port, hello, Status::job_key_mismatch);
    if (port.is_local() && refuse_if_start_was_lost(port, packet, hello)) return;

    session = session != nullptr ? on_echo(port, *session, hello) : on_opening(port, hello);
    if (session == nullptr || session->broken) return;

    session->owes_reply = true;
    session->reply_port = port.index;
    schedule(*session);
    if (hello.is_bound()) settle(*session);
    if (session->state == State::settled || port.is_local()) {
        accept(port, *session, packet, incoming.congested, never);
    } else if (packet.has(wire::packet_flag::numbered)) {
        keep_first_flight(port, *session, incoming.bytes);
    }

    if (hello.signal == Signal::goodbye) {
        if (!port.is_local())
            answer(port, hello, Signal::reset, static_cast<std::uint64_t>(Status::peer_reset));
        end_when_drained(*session, Status::peer_closed);
    }
}

// A local link never resends. If there was no memory for a session when its first packet came, taking it up
// now would leave a gap that nothing fills.
bool Sessions::refuse_if_start_was_lost(Port& port, const wire::Packet& packet, const Hello& hello) {
    const bool is_later =
        packet.has(wire::packet_flag::numbered) && packet.numbers.sequence != wire::first_serial;
    if (!is_later && !hello.is_under_way()) return false;
    Session* named = directory_.find(packet.header.receiver);
    Session* session = named != nullptr ? named : directory_.find(hello.address);
    if (session != nullptr && session->remote == hello.sender) return false;

    refuse(port, hello, listening_ ? Status::peer_reset : Status::peer_closed);
    // One that this end has opened meanwhile is, at the peer, part of the one that was just refused, unless
    // that was bound to an earlier one.
    const bool is_part = session != nullptr && (session == named || !hello.is_bound());
    if (is_part && session->state == State::opening) fail(*session, Status::peer_reset);
    return true;
}

// The packet bears our nonce, so its sender has heard from this very session.
Session* Sessions::on_echo(Port& port, Session& session, const Hello& hello) {
    if (hello.signal == Signal::challenge) {
        if (session.state == State::opening) {
            Hello response = hello_from(port);
            response.signal = Signal::response;
            response.sender = {session.index, session.nonce};
            response.argument = hello.argument;
            send_once(port, hello.reply_to, {}, response);
        }
        return nullptr;
    }
    if (session.state == State::opening) {
        // It may have set out under a bare address, which any life answers.
        if (!session.address.overlaps(hello.address) && session.address.home == hello.address.home) {
            end(session, Status::peer_restarted);
            return nullptr;
        }
        bind(session, hello);
    }
    return session.remote == hello.sender ? &session : on_opening(port, hello);
}

Session* Sessions::on_opening(Port& port, const Hello& hello) {
    const bool names_incarnation = hello.signal != Signal::response && hello.signal != Signal::challenge;
    if (names_incarnation && hello.argument != 0 && hello.argument != address().incarnation) {
        refuse(port, hello, Status::peer_restarted);
        return nullptr;
    }
    Session* session = directory_.find(hello.address);
    const bool is_open = session != nullptr && session->is_open();
    if (!hello.is_bound() && is_open && session->remote == hello.sender) return session;

    if (hello.signal == Signal::challenge) {
        ++port.statistics.dropped_stray;
        return nullptr;
    }
    if (hello.is_bound() || hello.signal == Signal::goodbye || !(listening_ || is_open)) {
        refuse(port, hello, listening_ ? Status::peer_reset : Status::peer_closed);
        return nullptr;
    }
    if (is_open && session->state != State::opening) {
        if (!may_replace(port, *session, hello)) return nullptr;
        const bool restarted = session->remote_incarnation != hello.address.incarnation;
        end(*session, restarted ? Status::peer_restarted : Status::peer_reset);
    }
    if (session == nullptr || !session->is_open()) session = open_passively(port, hello);
    if (session == nullptr) return nullptr;

    drop_first_flight(*session);
    session->remote = hello.sender;
    if (port.is_local()) bind(*session, hello);
    return session;
}

bool Sessions::may_replace(Port& port, const Session& session, const Hello& hello) {
    const std::uint64_t challenge = identity_.challenge(session.nonce, hello.sender.nonce);
    if (port.is_local() || (hello.signal == Signal::response && hello.argument == challenge)) return true;
    ++port.statistics.dropped_stray;
    answer(port, hello, Signal::challenge, challenge);
    return false;
}

Session* Sessions::open_passively(Port& port, const Hello& hello) {
    if (half_open_.size() == max_half_open) {
        Session& oldest = half_open_.oldest();
        half_open_.remove(oldest);
        if (!client_.awaits(oldest)) end(oldest, Status::peer_timed_out);
    }
    Session* session = directory_.find_or_create(hello.address);
    if (session == nullptr) return nullptr;
    open(*session);
    connect(*session, port, hello.reply_to, hello.link_name);
    half_open_.add(*session);
    start_watching(*session);
    return session;
}

void Sessions::bind(Session& session, const Hello& hello) {
    if (session.remote != hello.sender) drop_first_flight(session);
    half_open_.remove(session);
    session.state = State::bound;
    session.remote = hello.sender;
    session.remote_incarnation = hello.address.incarnation;
    session.same_host = hello.address.host != 0 && hello.address.host == address().host;
    session.fate = Status::ok;
    session.disowned = false;
    session.heard = session.ever_heard = true;
    for (srd::Rail& rail : session.sender.rails) {
        rail.mtu.set_ceiling(std::min<std::uint32_t>(rail.link->mtu, hello.mtu));
        // The peer is there after all: forget the back-off from when it was not.
        rail.timeouts = 0;
        if (ports_.size() > 1 && !rail.is(driver::Reliability::local)) session.owes_rails = true;
    }
    engage(session);
}

void Sessions::settle(Session& session) {
    session.state = State::settled;
    session.left_unbound = false;
    while (KeptPacket* kept = session.first_flight.pop_front()) {
        wire::Packet packet;
        wire::parse_packet(kept->bytes.bytes(), packet);
        accept(ports_[kept->port], session, packet, false, kept->arrival);
        first_flights_.destroy(*kept);
    }
}

// It is not acked yet, so dropping it only costs a resend.
void Sessions::keep_first_flight(Port& port, Session& session, ConstBytes bytes) {
    if (first_flights_.size() == max_first_flight_packets || bytes.size() > driver::min_mtu) return;
    KeptPacket* kept = first_flights_.create();
    if (kept == nullptr) return;
    kept->bytes = buffers_.copy_of(bytes);
    if (!kept->bytes) return first_flights_.destroy(*kept);
    kept->port = port.index;
    kept->arrival = clock_.now();
    session.first_flight.push_back(*kept);
    engage(session);  // So that it is not kept for good.
}

void Sessions::drop_first_flight(Session& session) {
    while (KeptPacket* kept = session.first_flight.pop_front()) first_flights_.destroy(*kept);
}

void Sessions::refuse(Port& port, const Hello& asker, Status cause) {
    ++port.statistics.dropped_stray;
    logf(LogLevel::debug, "refused {}: {}", asker.address, describe(cause));
    answer(port, asker, Signal::reset, static_cast<std::uint64_t>(cause));
}

void Sessions::answer(Port& port, const Hello& asker, Signal signal, std::uint64_t argument) {
    Hello hello = hello_from(port);
    hello.signal = signal;
    hello.sender = {.nonce = 1};  // It speaks for no session.
    hello.argument = argument;
    send_once(port, asker.reply_to, asker.sender, hello);
}

// Needs no session, and is never larger than the packet that it answers.
void Sessions::send_once(Port& port, const driver::Locator& to, const wire::Token& receiver, Hello hello) {
    driver::Route route = 0;
    if (to.family != port.family() || port.link->connect(to, UINT32_MAX, route) != Status::ok) return;
    hello.proof = identity_.proof(receiver, hello);
    std::array<std::byte, sizeof(wire::Header) + sizeof(Hello)> bytes{};
    wire::Writer writer(bytes);
    writer.put<wire::Header>({.flags = wire::packet_flag::hello, .receiver = receiver});
    writer.put<Hello>(hello);
    const driver::Outgoing datagram{.head = bytes,
                                    .path = static_cast<std::uint8_t>(datagrams_sent_ % port.traits.paths)};
    send_on(port, route, {&datagram, 1});
    port.link->disconnect(route);
}

// The MTU is the least of the family: the peer may be sending to another link than this one.
Hello Sessions::hello_from(const Port& port) const {
    std::uint32_t mtu = port.traits.mtu;
    for (const Port& other : ports_) {
        if (other.family() == port.family()) mtu = std::min(mtu, other.traits.mtu);
    }
    return {.mtu = static_cast<std::uint16_t>(mtu),
            .address = address(),
            .reply_to = port.traits.locator,
            .link_name = port.name};
}

void Sessions::write_hello(wire::Writer& writer, const Session& session, const Port& port,
                           Signal signal) const {
    Hello hello = hello_from(port);
    hello.signal = signal;
    hello.flags = session.state >= State::bound ? Hello::bound : 0;
    if (session.sender.landed() != wire::first_serial) hello.flags |= Hello::under_way;
    hello.sender = {session.index, session.nonce};
    hello.argument =
        signal == Signal::reset ? static_cast<std::uint64_t>(Status::peer_reset) : session.remote_incarnation;
    hello.proof = identity_.proof(session.remote, hello);
    writer.put<Hello>(hello);
}

}  // namespace braid::session
