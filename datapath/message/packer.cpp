#include "datapath/message/packer.hpp"

#include "datapath/message/credit_office.hpp"

namespace braid::message {
namespace {

using wire::FrameType;
using wire::Request;

/// From this size, a payload is not copied into its packet, though nothing can then follow it there.
/// The exception is a run, which a short packet would end.
constexpr std::size_t min_borrowed_size = 2048;
/// A payload is not cut to fill less room than this.
constexpr std::size_t min_piece = 64;
/// The most room that such rules leave unused.
constexpr std::size_t max_padding = Request::max_head_size + min_piece;
/// A stream gives way to the next at each multiple, so that a small read is not stuck behind a huge one.
constexpr std::uint64_t stream_turn = 1 << 20;

FrameType frame_type_of(Kind kind) {
    switch (kind) {
    case Kind::send: return FrameType::message;
    case Kind::write: return FrameType::write;
    case Kind::read: return FrameType::read;
    default: return FrameType::atomic;
    }
}

}  // namespace

session::Filled Packer::fill(Peer& peer, wire::Writer& frames, bool in_runs) {
    Packet packet{frames, in_runs};
    if (peer.owes_credit || !peer.notes.empty()) write_notes(peer, packet);
    if (peer.streams_go_first) write_segments(peer, packet);
    write_requests(peer, packet);
    write_segments(peer, packet);

    const bool requests_left = has_requests(peer);
    peer.streams_go_first = requests_left && !peer.streams_go_first;
    peer.has_frames = requests_left || !peer.streams.empty() || !peer.notes.empty();
    if (const std::size_t room = packet.room(); in_runs && peer.has_frames && room <= max_padding) {
        std::memset(frames.skip(room), static_cast<int>(FrameType::padding), room);
    }
    return packet.filled;
}

void Packer::write_notes(Peer& peer, Packet& packet) {
    if (std::exchange(peer.owes_credit, false)) {
        const wire::Credit credit{peer.byte_grant.limit(), peer.message_grant.limit()};
        wire::write_frame(packet.frames, credit,
                          peer.byte_grant.is_denied() ? wire::Credit::bytes_denied : 0);
    }
    for (Note& note : peer.notes) {
        if (note.size > packet.room()) return;
        packet.frames.append({note.bytes.data(), note.size});
        ledger_.drop_note(note);
    }
}

// A message that lacks byte credit waits for more, unless the receiver has said that none will come.
bool Packer::may_start(const Peer& peer, const Op& op) {
    if (op.fence && peer.initiated.first() != &op) return false;
    if (op.kind != Kind::send) return true;
    if (!peer.message_allowance.is_left()) return false;
    return peer.byte_allowance.is_left() || peer.byte_allowance.is_denied() || op.total > max_eager_size ||
           byte_charge(op.total) == 0;
}

bool Packer::has_requests(const Peer& peer) {
    const Op* op = peer.requests.first();
    return op != nullptr && (op->started || may_start(peer, *op));
}

void Packer::write_requests(Peer& peer, Packet& packet) {
    while (packet.room() > 0 && has_requests(peer)) {
        Op& op = *peer.requests.first();
        if (!op.started) {
            if (!write_plain(peer, op, packet) && !write_request(peer, op, packet)) return;
            continue;
        }
        if (packet.room() < sizeof(wire::FrameHead) + min_piece) return;
        const std::size_t size = std::min(op.total - op.moved, packet.room() - sizeof(wire::FrameHead));
        packet.frames.put<wire::FrameHead>({FrameType::continuation, 0, static_cast<std::uint16_t>(size)});
        packet.filled.ordered = true;
        write_payload(op, size, packet);
        if (op.moved < op.total) return;
        op.moved = 0;
        Transfers::land(op);
    }
}

/// The common case of write_request(): a small send that fits whole. False: nothing has changed.
[[gnu::always_inline]] inline bool Packer::write_plain(Peer& peer, Op& op, Packet& packet) const {
    if (op.kind != Kind::send || op.level == Level::delivery || !op.parts.is_one_run()) return false;
    if (op.total >= min_borrowed_size || !peer.has_credit_for(op.total)) return false;
    const wire::PlainMessage frame{op.tagged, op.has_data, op.tag, op.data, {op.parts.start(), op.total}};
    if (frame.size() > packet.room()) return false;

    frame.write_head(packet.frames);
    packet.frames.append(frame.payload);
    packet.filled.ordered |= ordered_;
    peer.spend_credit_on(op.total);
    op.started = true;
    Transfers::land(op);
    return true;
}

/// False if the packet has no room for more requests.
bool Packer::write_request(Peer& peer, Op& op, Packet& packet) {
    const std::uint64_t payload_size = op.kind == Kind::read ? 0 : op.total;
    if (packet.room() < Request::max_head_size + std::min<std::uint64_t>(payload_size, min_piece))
        return false;

    const bool is_send = op.kind == Kind::send;
    const bool can_offer = is_send || op.kind == Kind::write;
    const bool is_large = op.total > max_inject_size && op.total > copier_.eager_limit(peer);
    const bool lacks_credit = is_send && !is_large && !peer.has_credit_for(op.total);
    const bool is_offer = can_offer && (is_large || lacks_credit);
    if (is_send) peer.spend_credit_on(is_offer ? 0 : op.total);

    Request request = request_for(peer, op, is_offer);
    EncodedWindow window;
    if (is_offer) window = copier_.expose(op, driver::Access::read);
    if (op.kind == Kind::read) window = copier_.expose(op, driver::Access::write);
    request.window = window.bytes();
    if (window.size > 0) request.flags |= Request::has_window;

    std::uint64_t size = is_offer ? 0 : payload_size;
    if (size < op.total || request.head_size() + size > packet.room()) request.flags |= Request::partial;
    size = std::min<std::uint64_t>(size, packet.room() - request.head_size());
    const bool continues = !is_offer && size < payload_size;
    packet.filled.ordered |= ordered_ || !is_send || continues;
    request.write_head(packet.frames, size);
    write_payload(op, size, packet);

    op.started = true;
    if (continues) return false;
    op.moved = 0;
    if (is_offer) {
        unlink<Queued>(op);
        if (is_send) ledger_.release_slot(op);
    } else {
        Transfers::land(op);
    }
    return true;
}

/// Also sets what the operation will wait for.
Request Packer::request_for(const Peer& peer, Op& op, bool is_offer) const {
    const bool fetches = op.kind == Kind::read || op.kind == Kind::fetch_atomic;
    const bool receipt =
        op.kind != Kind::send || (op.level == Level::delivery && !sessions_.acks_mean_delivery(peer));
    if (receipt) op.waits |= fetches ? wait::bytes : wait::answer;
    if (is_offer) op.waits |= wait::pull;

    std::uint8_t flags = (op.tagged ? Request::tagged : 0) | (op.has_data ? Request::has_data : 0);
    flags |= (is_offer ? Request::offer : 0) | (receipt ? Request::receipt : 0);
    flags |= op.kind == Kind::fetch_atomic ? Request::fetch : 0;
    return {.type = frame_type_of(op.kind),
            .flags = flags,
            .op = op.atomic_op,
            .datatype = op.datatype,
            .tag = op.tag,
            .data = op.data,
            .length = op.total,
            .id = Pool<Op>::id_of(op),
            .key = op.remote.key,
            .offset = op.remote.offset};
}

void Packer::write_segments(Peer& peer, Packet& packet) {
    constexpr std::size_t head_size = wire::frame_size<wire::Segment>;
    while (Op* op = peer.streams.first()) {
        const std::uint64_t offset = op->moved;
        const std::uint64_t left = op->length - offset;
        if (packet.room() < head_size + std::min<std::uint64_t>(left, min_piece)) return;
        // Behind other frames, a large piece would have to be copied. It gets a packet of its own.
        const bool is_behind = packet.frames.written().size() + head_size > srd::Record::max_head;
        if (left >= min_borrowed_size && is_behind && !packet.in_runs) return;

        const std::size_t size = std::min<std::uint64_t>(left, packet.room() - head_size);
        wire::write_frame(packet.frames, wire::Segment{op->remote_id, offset}, 0, size);
        write_payload(*op, size, packet);
        if (size == left) {
            Transfers::land(*op);
        } else if (offset / stream_turn != op->moved / stream_turn) {
            unlink<Queued>(*op);
            peer.streams.push_back(*op);
        }
    }
}

/// Whether other operations wait for a packet too.
bool Packer::is_followed(const Op& op) {
    const Peer& peer = *op.peer;
    const auto has_other = [&](const List<Op, Queued>& queue) {
        return !queue.empty() && (queue.first() != &op || queue.last() != &op);
    };
    return has_other(peer.requests) || has_other(peer.streams);
}

void Packer::write_payload(Op& op, std::size_t size, Packet& packet) {
    if (size == 0) return;
    const std::uint64_t offset = std::exchange(op.moved, op.moved + size);
    const bool is_atomic =
        op.kind == Kind::atomic || op.kind == Kind::fetch_atomic || op.kind == Kind::serve_atomic;
    const Bytes run = is_atomic ? op.staging.bytes().subspan(offset) : op.parts.run_at(offset);
    if (run.size() < size) {
        op.parts.gather(offset, {packet.frames.skip(size), size});
    } else if (size == packet.room() || (size >= min_borrowed_size && !(packet.in_runs && is_followed(op)))) {
        packet.filled.body = run.first(size);
    } else {
        packet.frames.append(run.first(size));
    }
}

}  // namespace braid::message
