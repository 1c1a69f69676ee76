#include "datapath/message/transfers.hpp"

namespace braid::message {
namespace {

using driver::Access;
using driver::Revocation;

bool is_verdict(Status status) {
    return status == Status::ok || status == Status::bad_key || status == Status::out_of_bounds ||
           status == Status::access_denied || status == Status::unsupported || status == Status::peer_closed;
}

}  // namespace

// One that has failed may linger, but frames that the failure overtook are no longer for it.
Op* Transfers::find(const Peer& peer, wire::OpId id) const {
    Op* op = ledger_.ops().find(id);
    return op != nullptr && op->peer == &peer && linked<OfPeer>(*op) && op->status == Status::ok ? op
                                                                                                 : nullptr;
}

void Transfers::start_sink(Op& op, ConstBytes window) {
    if (op.length == 0) {
        op.owes_answer = true;
        return ledger_.settle(op);
    }
    if (!copier_.start(op, Access::read, window)) pull(op);
}

void Transfers::pull(Op& op) {
    // A region is never exposed: a NIC key would bypass its closing.
    const EncodedWindow window =
        op.kind == Kind::receive ? copier_.expose(op, Access::write) : EncodedWindow{};
    op.moved = 0;
    op.waits |= wait::bytes;
    ledger_.pull(*op.peer, {op.remote_id, Pool<Op>::id_of(op), op.length}, window.bytes());
}

void Transfers::start_source(Op& op, ConstBytes window) {
    if (!copier_.start(op, Access::write, window)) stream(op);
}

void Transfers::stream(Op& op) {
    op.moved = 0;
    op.streaming = true;
    op.peer->streams.push_back(op);
    sessions_.wake(*op.peer);
}

void Transfers::land(Op& op) {
    unlink<Queued>(op);
    op.streaming = false;
    op.last_sequence = op.peer->sender.next_sequence();
    op.peer->landing.push_back(op);
}

void Transfers::on_copied(Op& op, Access direction, bool succeeded) {
    if (op.aborted) return ledger_.settle(op);
    if (!succeeded) return direction == Access::read ? pull(op) : stream(op);
    if (op.is_initiated()) {
        // The sink cannot see an RDMA write, and it has the data only once it has been told.
        ledger_.answer(*op.peer, op.remote_id, Status::ok);
        op.waits |= wait::answer;
        return;
    }
    op.owes_answer = true;
    ledger_.settle(op);
}

bool Transfers::on_pull(Peer& peer, const wire::Pull& pull, ConstBytes window) {
    Op* op = find(peer, pull.source);
    if (op == nullptr) {
        ledger_.answer(peer, pull.sink, Status::peer_closed);  // Only a close withdraws an offer.
        return true;
    }
    if ((op->waits & wait::pull) == 0 || pull.length == 0 || pull.length > op->total) return false;
    copier_.revoke(*op, Revocation::finished);
    op->waits &= ~wait::pull;
    op->remote_id = pull.sink;
    op->length = pull.length;
    start_source(*op, window);
    return true;
}

bool Transfers::on_segment(Peer& peer, const wire::Segment& segment, ConstBytes bytes) {
    Op* op = find(peer, segment.sink);
    if (op == nullptr) return true;
    const bool fits = bytes.size() <= op->length - op->moved && segment.offset <= op->length - bytes.size();
    if ((op->waits & wait::bytes) == 0 || !fits) return false;

    // Segments mean that the source gave up on RDMA, and a write that it gave up on may still be on its way.
    copier_.revoke(*op, Revocation::aborted);
    op->parts.scatter(segment.offset, bytes);
    op->moved += bytes.size();
    if (op->moved < op->length) return true;
    op->waits &= ~wait::bytes;
    ledger_.settle(*op);
    return true;
}

bool Transfers::on_done(Peer& peer, wire::OpId id, std::uint8_t status) {
    if (!is_verdict(static_cast<Status>(status))) return false;
    Op* op = find(peer, id);
    if (op == nullptr) return true;
    if ((op->waits & (wait::answer | wait::pull | wait::bytes)) == 0) return false;

    op->status = static_cast<Status>(status);
    const bool failed = op->status != Status::ok;
    if ((op->waits & wait::bytes) != 0 && !op->is_initiated()) op->owes_answer = !failed;
    op->waits &= ~(wait::answer | wait::pull | wait::bytes);
    if (failed) copier_.stop(*op);
    copier_.revoke(*op, failed ? Revocation::aborted : Revocation::finished);
    if (op->streaming) {
        // The target gave up half-way. The segments already written still borrow the buffer.
        land(*op);
        op->last_sequence = peer.sender.next_sequence() - 1;
        if (peer.sender.idle()) unlink<Queued>(*op);
    }
    ledger_.settle(*op);
    return true;
}

void Transfers::abort(Op& op, Status cause) {
    if (op.aborted) return;
    op.aborted = true;
    op.status = cause;
    op.waits = 0;
    op.streaming = false;
    unlink<Queued>(op);
    copier_.stop(op);
    copier_.revoke(op, Revocation::aborted);
    ledger_.settle(op);
}

}  // namespace braid::message
