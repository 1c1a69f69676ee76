#include "datapath/message/rendezvous.hpp"

namespace braid::message {
namespace {

using driver::Access;
using driver::Revocation;

bool may_be_in_finish(Status status) {
    return status == Status::ok || status == Status::bad_key || status == Status::out_of_bounds ||
           status == Status::access_denied || status == Status::unsupported ||
           status == Status::peer_closed || status == Status::peer_cancelled || status == Status::bad_memory;
}

constexpr std::uint8_t ended_by_finish = wait::finish | wait::clear_to_send | wait::segments;

}  // namespace

// An operation that has failed may linger until its RDMA ends, but takes no more frames.
Op* Rendezvous::find(const Peer& peer, wire::OpId id) const {
    Op* op = operations_.all().find(id);
    const bool is_live =
        op != nullptr && op->peer == &peer && linked<OfPeer>(*op) && op->status == Status::ok;
    return is_live ? op : nullptr;
}

void Rendezvous::start_sink(Op& op, ConstBytes window) {
    if (op.length == 0) {
        op.owes_finish = true;
        return operations_.finish_if_done(op);
    }
    if (!copier_.start(op, Access::read, window)) ask_for_bytes(op);
}

void Rendezvous::ask_for_bytes(Op& op) {
    op.moved = 0;
    op.waits |= wait::segments;
    operations_.reply(op, Next::clear_to_send);
}

void Rendezvous::start_source(Op& op, ConstBytes window) {
    if (!copier_.start(op, Access::write, window)) stream(op);
}

void Rendezvous::stream(Op& op) {
    op.moved = 0;
    op.next = Next::segment;
    op.peer->streams.push_back(op);
    peers_.schedule(*op.peer);
}

void Rendezvous::on_copied(Op& op, Access direction, bool succeeded) {
    if (op.status != Status::ok) return operations_.finish_if_done(op);
    if (!succeeded) return direction == Access::read ? ask_for_bytes(op) : stream(op);
    // The sink cannot see an RDMA write, so it has the data only once it has the FIN.
    if (op.is_initiated()) return operations_.reply(op, Next::finish);
    op.owes_finish = true;
    operations_.finish_if_done(op);
}

Status Rendezvous::on_clear_to_send(Peer& peer, const wire::ClearToSend& clear, ConstBytes window) {
    Op* op = find(peer, clear.source);
    if (op == nullptr) {
        // A close gives up an RTS without a withdraw frame.
        const bool is_done =
            !operations_.is_closing() || operations_.reply(peer, clear.sink, Status::peer_closed);
        return is_done ? Status::ok : Status::out_of_memory;
    }
    if ((op->waits & wait::clear_to_send) == 0 || clear.length == 0 || clear.length > op->total) {
        return Status::protocol_error;
    }
    copier_.revoke(*op, Revocation::finished);
    op->waits &= ~wait::clear_to_send;
    op->remote_id = clear.sink;
    op->length = clear.length;
    start_source(*op, window);
    return Status::ok;
}

Status Rendezvous::on_segment(Peer& peer, const wire::Segment& segment, ConstBytes bytes) {
    Op* op = find(peer, segment.sink);
    if (op == nullptr) return Status::ok;
    const bool is_wanted = (op->waits & wait::segments) != 0 && op->next == Next::nothing;
    if (!is_wanted || bytes.size() > op->length - op->moved || segment.offset > op->length - bytes.size()) {
        return Status::protocol_error;
    }
    if (!stager_.can_store(*op)) return Status::out_of_memory;
    // Segments mean that the source gave up on RDMA, and a write that it gave up on may still be on its way.
    copier_.revoke(*op, Revocation::aborted);
    stager_.store(*op, segment.offset, bytes);
    op->moved += bytes.size();
    if (op->moved < op->length) return Status::ok;
    op->waits &= ~wait::segments;
    operations_.finish_if_done(*op);
    return Status::ok;
}

Status Rendezvous::on_finish(Peer& peer, const wire::Finish& finish) {
    if (!may_be_in_finish(finish.status)) return Status::protocol_error;
    Op* op = find(peer, finish.id);
    if (op == nullptr) return Status::ok;
    // A receiver may give up after its CTS too.
    const bool is_cut_short =
        op->kind == Kind::send && op->remote_id != 0 && finish.status == Status::peer_cancelled;
    if ((op->waits & ended_by_finish) == 0 && !is_cut_short) return Status::protocol_error;
    stop(*op, finish.status);
    return Status::ok;
}

// The initiator no longer counts the operation as unanswered, so this end must not count it either.
Status Rendezvous::on_withdraw(Peer& peer, const wire::Withdraw& withdraw) {
    Op* op = peer.assisting.first();
    while (op != nullptr && op->remote_id != withdraw.id) op = peer.assisting.after(*op);
    if (op == nullptr) return Status::ok;
    if (withdraw.id == 0 || (op->waits & wait::continuations) != 0) return Status::protocol_error;
    stop_serving(*op);
    op->owes_finish = false;
    if (op->next == Next::clear_to_send || op->next == Next::finish) unlink<Queued>(*op);
    stop(*op, op->status != Status::ok ? op->status : Status::peer_cancelled);
    return Status::ok;
}

void Rendezvous::stop(Op& op, Status status) {
    const bool failed = status != Status::ok;
    op.status = status;
    op.waits &= ~ended_by_finish;
    if (failed) copier_.stop(op);
    copier_.revoke(op, failed ? Revocation::aborted : Revocation::finished);
    if (op.next == Next::segment) {
        unlink<Queued>(op);
        op.next = Next::nothing;
        if (op.moved != 0) Operations::await_ack(op);  // The transport may borrow the segments already sent.
        peers_.schedule(*op.peer);
    }
    operations_.finish_if_done(op);
}

void Rendezvous::abort(Op& op, Status cause) {
    if (op.aborted) return;
    op.aborted = true;
    op.status = cause;
    op.waits = op.children > 0 ? wait::children : 0;
    op.next = Next::nothing;
    unlink<Queued>(op);
    copier_.stop(op);
    copier_.revoke(op, Revocation::aborted);
    operations_.finish_if_done(op);
}

}  // namespace braid::message
