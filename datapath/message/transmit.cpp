#include "datapath/message/sender.hpp"

namespace braid::message {
namespace {

using driver::Frame;
using wire::Request;
using wire::RequestType;

/// Streams take turns at each multiple of this size, so that a small read is not stuck behind a huge one.
constexpr std::uint64_t stream_turn = 1 << 20;
/// So many queued operations have their device memory downloaded ahead of their turn.
constexpr int operations_ahead = 32;

RequestType type_of(Kind kind) {
    switch (kind) {
    case Kind::send: return RequestType::message;
    case Kind::write: return RequestType::write;
    case Kind::read: return RequestType::read;
    case Kind::atomic: return RequestType::atomic;
    default: return RequestType::fetch_atomic;
    }
}

/// The next bytes to send, up to `room` of them.
ConstBytes next_bytes(const Op& op, std::uint64_t end, std::size_t room) {
    const bool is_atomic =
        op.kind == Kind::atomic || op.kind == Kind::fetch_atomic || op.kind == Kind::serve_atomic;
    Bytes run = is_atomic ? op.staging.bytes().subspan(op.moved) : op.parts.run_at(op.moved);
    if (op.downloads != nullptr) run = Stager::fetched(op);
    return run.first(std::min<std::uint64_t>({run.size(), end - op.moved, room}));
}

bool has_other(const List<Op, Queued>& queue, const Op& op) {
    return !queue.empty() && (queue.first() != &op || queue.last() != &op);
}

wire::Notice notice_of(const Op& op) {
    return {op.data, op.remote.key, op.is_batch() ? wire::Notice::scattered : op.remote.offset, op.length};
}

wire::Finish finish_of(const Op& op) {
    const bool is_given_up = op.status == Status::cancelled || op.status == Status::expired;
    return {op.remote_id, is_given_up ? Status::peer_cancelled : op.status};
}

}  // namespace

// A message that lacks byte credit waits for more, unless the receiver has said that none will come.
bool Sender::may_start(const Peer& peer, const Op& op) const {
    if (op.next != Next::request) return true;
    if (op.fence && peer.initiated.first() != &op) return false;
    if (operations_.has_passed(op.deadline) || Stager::is_fetching(op)) return false;
    if (op.kind != Kind::send) {
        return peer.unanswered < max_unanswered && (!op.has_data || peer.message_allowance.is_left());
    }
    if (!peer.message_allowance.is_left()) return false;
    return op.total > eager_limit(peer) || peer.has_credit_for(op.total) || peer.byte_allowance.is_denied();
}

void Sender::resume(Peer& peer, bool more) {
    expects_more_ = more;
    needs_flush_ = false;
    peer.is_refused = false;
    while (send_next(peer)) {
    }
    if (needs_flush_ && !more) peer.connection->flush();
    // No operation waits for a credit or a FIN, but the transport would resend it to a dead peer for ever.
    if (peer.connection->acknowledged != peer.connection->sent) connections_.watch(peer);
    operations_.on_progress(peer);
}

/// Also false if there is nothing to send. Requests and segments take turns, a packet's worth at a time.
bool Sender::send_next(Peer& peer) {
    Op* request = peer.requests.first();
    if (request != nullptr && !may_start(peer, *request)) request = nullptr;
    Op* stream = peer.streams.first();
    if (stream != nullptr && Stager::is_fetching(*stream)) stream = nullptr;

    bool is_sent = false;
    if (peer.owes_identity) {
        is_sent = send_identity(peer);
    } else if (peer.owes_credit) {
        is_sent = send_credit(peer);
    } else if (!peer.replies.empty()) {
        is_sent = send_reply(*peer.replies.first());
    } else if (stream != nullptr &&
               (request == nullptr || peer.request_bytes >= peer.connection->max_frame_size)) {
        is_sent = send_piece(*stream, peer.streams);
    } else if (request != nullptr) {
        is_sent =
            request->next == Next::request ? send_request(*request) : send_piece(*request, peer.requests);
    } else {
        return false;
    }
    peer.is_refused = !is_sent;
    return is_sent;
}

/// `is_last_frame`: of the operation, which then only waits for an ack.
std::uint8_t Sender::flags_for(const Op& op, bool is_last_frame) {
    const Peer& peer = *op.peer;
    const bool is_followed =
        has_other(peer.requests, op) || has_other(peer.replies, op) || has_other(peer.streams, op);
    needs_flush_ = expects_more_ || is_followed || !is_last_frame;
    std::uint8_t flags = (needs_flush_ ? Frame::more : 0) | (op.downloads != nullptr ? Frame::copy : 0);
    if (!is_last_frame || !op.is_initiated()) return flags;
    // An RMA's ack costs no packet where it can ride on the answer, but that may take another rail.
    if (op.kind != Kind::send) return flags | Frame::awaited;
    if (op.waits != 0) return flags;
    if (op.wants_delivery) flags |= Frame::track_handled;
    if (!op.reported && is_awaited(op.quiet)) flags |= Frame::awaited;
    return flags;
}

bool Sender::send_identity(Peer& peer) {
    Frame frame;
    wire::write_control(frame, wire::Identity{connections_.first_context()});
    frame.flags = Frame::more;
    needs_flush_ = true;
    if (!peer.connection->send(frame)) return false;
    peer.owes_identity = false;
    peer.message_allowance.spend(-initial_message_credit);
    return true;
}

bool Sender::send_credit(Peer& peer) {
    Frame frame;
    wire::write_control(frame, wire::Credit{peer.byte_grant.limit(), peer.message_grant.limit(),
                                            peer.byte_grant.is_denied()});
    frame.flags = Frame::more;
    needs_flush_ = true;
    peer.owes_credit = !peer.connection->send(frame);
    return !peer.owes_credit;
}

bool Sender::send_reply(Op& op) {
    Peer& peer = *op.peer;
    Frame frame;
    EncodedWindow window;
    Exports::Payload keys;
    switch (op.next) {
    case Next::ranges: return start_ranges(op);
    case Next::withdraw: wire::write_control(frame, wire::Withdraw{op.data, op.tag}); break;
    case Next::clear_to_send:
        // A region is exposed only if it is one-sided.
        if (op.kind == Kind::receive) window = copier_.expose(op, driver::Access::write);
        wire::write_control(frame, wire::ClearToSend{op.remote_id, Pool<Op>::id_of(op), op.length},
                            window.bytes());
        break;
    case Next::key_request: wire::write_control(frame, wire::KeyRequest{op.remote.key}); break;
    case Next::key_reply: exports_.write_keys(peer, op.remote.key, frame, keys); break;
    case Next::notice: wire::write_control(frame, notice_of(op)); break;
    case Next::immediate_query:
        wire::write_control(frame,
                            wire::ImmediateQuery{Pool<Op>::id_of(op), one_sided_.immediates_sent(peer)});
        break;
    case Next::staged:
        wire::write_control(frame, static_cast<wire::Control>(op.data), op.staging.bytes());
        break;
    default: wire::write_control(frame, finish_of(op));
    }
    frame.flags = flags_for(op, true) | Frame::copy;
    if (!peer.connection->send(frame)) return false;

    unlink<Queued>(op);
    if (op.next == Next::notice) op.owes_notice = false;
    if (op.next == Next::immediate_query) op.waits = wait::finish;
    if (op.next == Next::finish || op.next == Next::staged) peer.last_finish = peer.connection->sent;
    if (op.is_initiated()) {
        Operations::await_ack(op);
    } else {
        op.next = Next::nothing;
        operations_.finish_if_done(op);
    }
    return true;
}

/// Before the first packet of a send or a write.
void Sender::find_handle(Op& op) const {
    const bool is_program_buffer = (op.kind == Kind::send || op.kind == Kind::write) && !op.staging;
    if (!is_program_buffer || !op.peer->connection->registers_memory || op.parts.memory() != nullptr) return;
    if (!std::exchange(op.has_sought_handle, true) && op.parts.is_contiguous(op.length))
        op.parts.use(handles_.for_packets(op.parts.run_at(0).first(op.length)));
}

/// Null unless the link should send this part of the operation in place.
driver::MemoryHandle* Sender::handle_for(const Op& op, ConstBytes body) const {
    driver::MemoryHandle* memory = op.parts.memory();
    if (memory == nullptr || op.parts.is_on_device() || body.size() < handles_.thresholds().zero_copy)
        return nullptr;
    // A region that closes waits for the NIC only through its own handle.
    if (op.is_for_peer()) return op.region != nullptr && memory == op.region->handle.get() ? memory : nullptr;
    return memory->tenure() != driver::Tenure::operation ? memory : nullptr;
}

Request Sender::request_for(Op& op, bool is_rendezvous) const {
    std::uint8_t kind = static_cast<std::uint8_t>(type_of(op.kind));
    kind |= (op.tagged ? Request::tagged : 0) | (op.has_data ? Request::has_data : 0);
    Request request{.kind = kind,
                    .op = op.atomic_op,
                    .datatype = op.datatype,
                    .tag = op.tag,
                    .data = op.data,
                    .length = op.total,
                    .id = Pool<Op>::id_of(op),
                    .key = op.remote.key,
                    .offset = op.remote.offset};
    if (is_rendezvous) {
        request.kind |= Request::rendezvous;
        return request;
    }
    const std::size_t room = op.peer->connection->room;
    request.payload = next_bytes(op, op.total, room - request.head_size());
    if (request.payload.size() < op.total) {
        request.kind |= Request::partial;
        request.payload = next_bytes(op, op.total, room - request.head_size());
    } else if (op.kind == Kind::send) {
        request.kind |= whole_message_kind_;
    }
    return request;
}

bool Sender::send_request(Op& op) {
    if (op.is_batch()) return start_batch(op);
    if ((op.kind == Kind::write || op.kind == Kind::read) && one_sided_.start(op)) {
        needs_flush_ = true;  // An earlier frame may have waited for this operation.
        return true;
    }
    Peer& peer = *op.peer;
    const bool is_send = op.kind == Kind::send;
    const bool is_large = (is_send || op.kind == Kind::write) && op.total > eager_limit(peer);
    const bool is_rts = is_large || (is_send && !peer.has_credit_for(op.total));
    const bool is_rendezvous = is_rts || op.kind == Kind::read;
    if (op.parts.is_on_device() && !is_rendezvous && op.total > 0) {
        if (!fetch(op, peer.requests)) return false;
        if (Stager::is_fetching(op)) return true;
    }
    Request request = request_for(op, is_rendezvous);
    EncodedWindow window;
    if (request.has(Request::rendezvous)) {
        window = copier_.expose(op, is_rts ? driver::Access::read : driver::Access::write);
        request.window = window.bytes();
    } else {
        find_handle(op);
    }

    op.waits = is_rts ? wait::clear_to_send : 0;
    if (!is_send) op.waits |= op.fetches() ? wait::segments : wait::finish;
    if (!transmit(peer, request, flags_for(op, !request.has(Request::partial)),
                  handle_for(op, request.payload))) {
        op.waits = 0;
        return false;
    }

    op.has_started = true;
    peer.request_bytes += request.head_size() + request.payload.size();
    op.is_counted |= !is_send;
    peer.unanswered += is_send ? 0 : 1;
    if (request.has(Request::partial)) {
        ++peer.partials_sent;
        op.moved = request.payload.size();
        op.next = Next::continuation;
        return true;
    }

    unlink<Queued>(op);
    op.next = Next::nothing;
    if (!is_rendezvous) {
        op.downloads = nullptr;
        Operations::await_ack(op);
    }
    if (is_rts && is_send) {
        operations_.release_slot(op);
        op.is_deferred_copy = op.is_copy;
        // One that was posted to an alias may start after later ones.
        const bool is_oldest = peer.oldest_copy == nullptr || op.ticket < peer.oldest_copy->ticket;
        if (op.is_copy && is_oldest) peer.oldest_copy = &op;
    }
    return true;
}

/// Downloads the operation's next bytes, and those of the short ones behind it. False if memory ran out.
bool Sender::fetch(Op& first, const List<Op, Queued>& queue) {
    const bool is_stream = first.next == Next::segment;
    // A stream must keep no pieces when its turn ends, or a peer's reads could hold a gigabyte.
    const std::uint64_t turn_end = (first.moved / stream_turn + 1) * stream_turn;
    if (!stager_.fetch(first, is_stream ? std::min(first.length, turn_end) : first.total)) return false;
    if (first.moved != 0 || !Stager::is_fetching(first)) return true;

    Op* op = queue.after(first);
    for (int count = 0; op != nullptr && count < operations_ahead; ++count, op = queue.after(*op)) {
        if (!is_stream && op->fence) break;  // What follows may depend on an earlier read.
        const bool may_be_one_sided =
            op->kind != Kind::send && !op->needs_target && one_sided_.knows_region(*op);
        const bool is_eager = op->kind != Kind::read && !op->is_batch() && !may_be_one_sided;
        if (op->parts.is_on_device() && op->length <= eager_limit(*op->peer) && (is_stream || is_eager))
            stager_.fetch(*op, op->length);
    }
    return true;
}

/// A continuation or a segment.
bool Sender::send_piece(Op& op, List<Op, Queued>& queue) {
    Peer& peer = *op.peer;
    const bool is_segment = op.next == Next::segment;
    const std::uint64_t end = is_segment ? op.length : op.total;
    const std::uint64_t offset = op.moved;
    const std::size_t room = peer.connection->room;
    if (is_segment && op.parts.is_on_device()) {
        if (!fetch(op, queue)) return false;
        if (Stager::is_fetching(op)) return true;
    }

    Frame frame;
    if (is_segment) {
        wire::write_control(frame, wire::Segment{op.remote_id, offset},
                            next_bytes(op, end, room - wire::control_head_size<wire::Segment>));
    } else {
        wire::write_control(frame, wire::Continuation{peer.partials_sent, static_cast<std::uint32_t>(offset)},
                            next_bytes(op, end, room - wire::control_head_size<wire::Continuation>));
    }
    const bool is_last = offset + frame.body.size() == end;
    frame.flags = flags_for(op, is_last);
    if (is_segment && offset == 0) find_handle(op);
    frame.memory = handle_for(op, frame.body);
    if (!peer.connection->send(frame)) return false;

    peer.request_bytes = is_segment ? 0 : peer.request_bytes + frame.size();
    op.moved += frame.body.size();
    if (is_last) {
        unlink<Queued>(op);
        op.downloads = nullptr;
        op.moved = 0;  // A fetching atomic now counts what comes back.
        stop_serving(op);
        Operations::await_ack(op);
    } else if (is_segment && offset / stream_turn != op.moved / stream_turn) {
        unlink<Queued>(op);
        queue.push_back(op);
        op.downloads = nullptr;
    }
    return true;
}

}  // namespace braid::message
