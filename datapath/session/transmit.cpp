// Packets going out. Frames are cut into packets only when a rail has room, so whatever has queued up by
// then shares them.

#include "datapath/session/direct.hpp"

namespace braid::session {
namespace {

namespace flag = wire::packet_flag;
using driver::Reliability;

/// One session's turn, after which the others, and receiving, get theirs.
constexpr std::size_t bytes_per_turn = 256 << 10;
/// With several rails, a batch ends here so that the next can go to another.
constexpr std::size_t bytes_per_stripe = 48 << 10;
/// Packets that may leave before the peer has answered; it has to keep copies of them.
constexpr std::int32_t max_first_flight = 16;

bool has_packets(const Session& session) {
    return session.has_frames || session.owes_rails || session.sender.next_due() != nullptr;
}

/// The offset at which this attempt starts. A short queue drops the same fragments of each burst, and the
/// receiver keeps those that it has, so a record that is stuck starts somewhere else every other time.
std::size_t first_fragment(const srd::Record& record, std::size_t piece) {
    constexpr unsigned attempts_until_stuck = 8;
    const bool is_stuck = record.attempts >= attempts_until_stuck && record.attempts % 2 == 0;
    if (record.resume_at != 0 || !is_stuck) return record.resume_at;
    // Steps of the golden ratio spread the starts evenly.
    const std::size_t fraction = record.attempts / 2 * 40503U % 65536;
    return record.payload_size() * fraction / 65536 / piece * piece;
}

std::size_t hello_size(const Session& session) {
    return session.state == State::settled ? 0 : sizeof(wire::Hello);
}

}  // namespace

[[gnu::always_inline]] inline void Sessions::on_posted(Session& session, std::size_t size, bool more) {
    session.has_frames = true;
    const bool is_alone = may_post_alone(session) && !more;
    if (is_alone || session.sender.rails.empty()) {
        ++session.posts_sent;
        unlink<Ready>(session);
        return transmit(session, bytes_per_turn);
    }

    // Whole packets or bursts leave, and the rest waits for more company, or for the next pass.
    const srd::Rail& rail = session.sender.rails.back();
    const std::size_t unit = std::max(rail.mtu.get(), rail.link->path_burst);
    const std::size_t held = session.held_bytes + size;
    if (held < unit) {
        session.held_bytes = held;
        return schedule(session);
    }
    unlink<Ready>(session);
    transmit(session, std::min(held - held % unit, bytes_per_turn));
    if (session.has_frames) session.held_bytes = held % unit;
}

void Sessions::resume() {
    while (Session* session = blocked_.pop_front()) ready_.push_back(*session);
    flush(false);
}

void Sessions::take_turns(bool may_delay_acks) {
    // A session that is scheduled again during its turn waits for the next flush.
    List<Session, Ready> turns;
    while (Session* session = ready_.pop_front()) turns.push_back(*session);

    while (Session* session = turns.pop_front()) {
        if (!session->is_open()) {
            dispose_if_unused(*session);
            continue;
        }
        const bool only_ack =
            !has_packets(*session) && !session->owes_reply && session->receiver.ack_can_wait();
        if (only_ack && may_delay_acks && policy_.has_keeper) {
            ready_.push_back(*session);
        } else {
            transmit(*session, bytes_per_turn);
        }
    }
}

void Sessions::transmit(Session& session, std::size_t budget) {
    session.held_bytes = 0;
    if (session.doom != Status::ok || session.sender.rails.empty()) return;

    Sent outcome = Sent::all;
    while (outcome == Sent::all && has_packets(session)) {
        srd::Rail* rail = session.sender.choose_rail(clock_);
        if (rail == nullptr) break;
        if (budget == 0) {
            schedule(session);
            break;
        }
        outcome = send_batch(session, *rail, budget);
    }
    const bool owes_control =
        session.owes_reply || session.owed_signal != wire::Signal::none || session.receiver.owes_ack();
    const bool control_refused = owes_control && !session.broken && !send_control(session);
    if (outcome == Sent::refused || control_refused) {
        unlink<Ready>(session);
        blocked_.push_back(session);
    }
    if (!session.sender.idle()) engage(session);
    timers_.fire_by(session, session.sender.deadline());
}

Sessions::Sent Sessions::send_batch(Session& session, srd::Rail& rail, std::size_t& budget) {
    Port& port = ports_[rail.port];
    // A batch is one whole run, where there are runs: it ends when another full packet would not fit.
    std::size_t limit = rail.sends_runs() ? rail.link->path_burst - rail.mtu.get() + 1 : budget;
    if (session.sender.rails.size() > 1) limit = std::min(limit, bytes_per_stripe);
    bool with_ack = may_carry_ack(session, rail);

    batch_.clear();
    rail.paths.start_batch(*rail.link);
    std::size_t bytes = 0;
    bool acked = false;
    while (srd::Record* record = next_record(session, rail, with_ack ? session.receiver.ack_size() : 0)) {
        acked |= add_to_batch(session, rail, *record, std::exchange(with_ack, false));
        bytes += record->size();
        if (bytes >= limit || batch_.size() >= Batch::full_size || !session.sender.has_room(rail, clock_))
            break;
    }
    if (batch_.size() == 0) return Sent::nothing;
    budget -= std::min(budget, bytes);

    const std::size_t accepted = send_on(port, rail.route, batch_.datagrams());
    if (batch_.size() > 1) clock_.start_batch();
    if (accepted > 0) session.owes_reply = false;
    if (accepted > 0 && acked) session.receiver.on_ack_sent();

    // A record that was cut has several datagrams in a row, and counts as sent with the last of them.
    for (std::size_t position = batch_.size(); position-- > accepted;) {
        if (position > accepted && batch_.shares_record(position - 1)) continue;
        session.sender.undo_sent(batch_.record_of(position), batch_.offset_of(position));
    }
    for (std::size_t position = 0; position < accepted; ++position) {
        if (batch_.shares_record(position)) continue;
        srd::Record& record = batch_.record_of(position);
        if (port.is_local()) {
            session.sender.on_delivered(record, records_);
        } else if (record.attempts > 1) {
            ++port.statistics.packets_resent;
            ++session.packets_resent;
        }
    }
    if (port.is_local()) client_.on_landed(session);
    return accepted == batch_.size() ? Sent::all : Sent::refused;
}

/// A new one leaves so many bytes of its packet spare.
srd::Record* Sessions::next_record(Session& session, const srd::Rail& rail, std::size_t spare) {
    if (srd::Record* due = session.sender.next_due()) return due;
    const bool is_first_flight = session.state == State::opening && !rail.is(Reliability::local);
    const std::int32_t max_span = is_first_flight ? max_first_flight : srd::Sender::max_span;
    if (!has_packets(session) || session.sender.span() >= max_span) return nullptr;
    if (session.broken || session.left_unbound) return nullptr;

    const std::size_t room = rail.mtu.get() - wire::numbered_overhead - hello_size(session) - spare;
    wire::Writer frames({frames_.data(), room});
    std::uint8_t flags = 0;
    ConstBytes body;
    if (std::exchange(session.owes_rails, false)) {
        write_rails(frames);
        flags = flag::rails;
    } else {
        const Filled filled = client_.fill(session, frames, rail.sends_runs());
        body = filled.body;
        flags = filled.ordered ? flag::ordered : 0;
    }
    const ConstBytes head = frames.written();
    if (head.empty()) return nullptr;

    // The frames are spent, so without memory for them the session cannot go on.
    const bool head_fits = head.size() <= srd::Record::max_head;
    Buffer owned = head_fits ? Buffer{} : buffers_.take(head.size() + body.size());
    srd::Record* record = head_fits || owned ? records_.create() : nullptr;
    if (record == nullptr) {
        fail(session, Status::out_of_memory);
        return nullptr;
    }
    if (head_fits) {
        copy_bytes(record->head_bytes.data(), head);
        record->head_size = head.size();
        record->body = body;
    } else {
        copy_bytes(owned.data(), head, body);
        record->body = owned.bytes();
        record->owned = std::move(owned);
    }
    record->flags = flags;
    if (flags == flag::ordered) record->numbers.order = session.next_order++;
    session.sender.add(*record);
    return record;
}

/// Returns whether the ack found room.
bool Sessions::add_to_batch(Session& session, srd::Rail& rail, srd::Record& record, bool with_ack) {
    const std::size_t hello = hello_size(session);
    const std::size_t size = record.size() + hello;
    const bool is_lossy = rail.is(Reliability::lossy);
    const std::size_t limit = is_lossy ? rail.mtu.limit_for(size, record.attempts) : rail.mtu.get();
    const bool is_cut = size > limit;
    // A confirmed link vouches that a whole packet arrived, but not that the peer had a session to take it.
    const bool needs_ack = hello != 0 || is_cut || session.in_doubt || record.flags == flag::rails;
    const bool timed = is_lossy || (rail.is(Reliability::confirmed) && needs_ack);
    with_ack = with_ack && size + session.receiver.ack_size() <= limit;
    session.sender.on_sent(record, rail, timed, is_cut ? limit : 0, clock_);

    std::uint8_t flags = flag::numbered | record.flags;
    flags |= (timed ? flag::wants_ack : 0) | (is_cut ? flag::fragment : 0);
    flags |= (hello != 0 ? flag::hello : 0) | (with_ack ? flag::ack : 0);
    const wire::Header header{.flags = flags,
                              .path = record.path,
                              .attempt = static_cast<std::uint8_t>(record.attempts),
                              .receiver = session.remote};
    const std::uint64_t cookie = timed ? 0 : cookie_of(session, record.numbers.sequence);

    const std::size_t whole = record.payload_size();
    const std::size_t room = limit - wire::numbered_overhead - hello - sizeof(wire::Fragment);
    const std::size_t piece = is_cut ? room - room % wire::Fragment::unit : whole;
    const std::size_t start = is_cut ? first_fragment(record, piece) : 0;
    record.resume_at = 0;
    for (std::size_t offset = start; offset < whole; offset += piece) {
        wire::Writer writer = batch_.start_head();
        write_numbered(writer, header, record.numbers);
        if (is_cut)
            writer.put<wire::Fragment>(
                {static_cast<std::uint16_t>(offset), static_cast<std::uint16_t>(whole)});
        if (hello != 0) write_hello(writer, session, ports_[rail.port], wire::Signal::none);
        if (with_ack) session.receiver.write_ack(writer, clock_.now());
        if (offset == 0) writer.append(record.head());

        const std::size_t from = std::max<std::size_t>(offset, record.head_size) - record.head_size;
        const std::size_t to = std::min(offset + piece, whole) - record.head_size;
        batch_.add({writer.written(), record.body.subspan(from, to - from), cookie, record.path}, record,
                   offset);
    }
    return with_ack;
}

// An ack or reply goes back the way its cause came. A signal takes every rail, since any may be cut.
bool Sessions::send_control(Session& session) {
    auto& rails = session.sender.rails;
    const wire::Signal signal = session.owed_signal;
    const bool with_ack = session.receiver.owes_ack() || signal == wire::Signal::goodbye;
    bool sent = false;
    if (signal != wire::Signal::none && !rails.back().is(Reliability::local)) {
        for (srd::Rail& rail : rails) sent |= send_bare(session, rail, signal, with_ack);
    } else {
        const auto back = std::ranges::find(rails, session.reply_port, &srd::Rail::port);
        const bool is_answer = signal == wire::Signal::none && back != rails.end();
        sent = send_bare(session, is_answer ? *back : rails.back(), signal, with_ack);
    }
    if (!sent) return false;

    session.owes_reply = false;
    session.owed_signal = wire::Signal::none;
    session.receiver.on_ack_sent();
    if (signal == wire::Signal::goodbye && rails.back().is(Reliability::local)) {
        session.heard = false;
        doom(session, Status::closed, Duration::zero());
    }
    return true;
}

/// Sends a packet with no payload, which nobody acks.
bool Sessions::send_bare(Session& session, srd::Rail& rail, wire::Signal signal, bool with_ack) {
    const bool with_hello = signal != wire::Signal::none || session.state != State::settled;
    const std::uint8_t flags = (with_hello ? flag::hello : 0) | (with_ack ? flag::ack : 0);
    const std::uint8_t path = rail.paths.next(*rail.link);

    wire::Writer writer(frames_);
    writer.put<wire::Header>({.flags = flags, .path = path, .receiver = session.remote});
    if (with_hello) write_hello(writer, session, ports_[rail.port], signal);
    if (with_ack) session.receiver.write_ack(writer, clock_.now());
    const driver::Outgoing datagram{.head = writer.written(), .path = path};
    return send_on(ports_[rail.port], rail.route, {&datagram, 1}) == 1;
}

std::size_t Sessions::send_on(Port& port, driver::Route route, std::span<const driver::Outgoing> datagrams) {
    const std::size_t accepted = port.link->send(route, datagrams);
    for (const driver::Outgoing& datagram : datagrams.first(accepted)) {
        port.statistics.bytes_sent += datagram.head.size() + datagram.body.size();
    }
    port.statistics.packets_sent += accepted;
    datagrams_sent_ += accepted;
    if (accepted > 0) blocked_since_ = never;
    return accepted;
}

}  // namespace braid::session
