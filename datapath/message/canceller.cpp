#include "datapath/message/canceller.hpp"

namespace braid::message {
namespace {

/// Whether the peer holds state for it that waits for more frames, or for a receive.
bool needs_withdrawing(const Op& op) {
    if (op.is_batch()) return op.waits == wait::finish;
    const bool is_rendezvous =
        (op.waits & wait::clear_to_send) != 0 || op.next == Next::segment || op.rdma != nullptr;
    return !op.is_one_sided && (op.kind == Kind::read || is_rendezvous);
}

}  // namespace

Status Canceller::abort(void* context, std::optional<braid::Endpoint::Direction> only) {
    Op* oldest = nullptr;
    operations_.all().for_each([&](Op& op) {
        const bool is_over = op.reported || op.is_ending;
        if (op.context != context || op.is_for_peer() || op.is_range_of_batch() || is_over) return;
        if (only && op.is_initiated() != (only == braid::Endpoint::Direction::transmit)) return;
        if (oldest == nullptr || op.ticket < oldest->ticket) oldest = &op;
    });
    if (oldest == nullptr) return Status::no_message;
    return end(*oldest, Status::cancelled) ? Status::ok : Status::out_of_memory;
}

Status Canceller::abort(Peer& peer) {
    bool is_done = receiver_.drop_waiting(peer);
    operations_.all().for_each([&](Op& op) {
        const bool is_meant = op.peer != nullptr && (op.peer == &peer || op.peer->principal == &peer);
        if (!is_meant || op.is_for_peer()) return;
        if (!op.is_range_of_batch() && !op.is_ending) is_done &= end(op, Status::cancelled);
    });
    if (peer.has_joined && peer.connection != nullptr) peer.connection->abort(Status::cancelled);
    return is_done ? Status::ok : Status::out_of_memory;
}

bool Canceller::end(Op& op, Status cause) {
    if (!deadlines_.reserve()) return false;
    const wire::OpId id = Pool<Op>::id_of(op);
    if (op.is_initiated()) op.has_started |= op.is_plain;
    op.is_plain = false;
    op.is_ending = true;
    if (!try_end(op, cause)) deadlines_.retry_soon(id, cause);
    return true;
}

bool Canceller::try_end(Op& op, Status cause) {
    if (op.is_abandoned || op.is_for_peer()) return true;
    if (op.children > 0) return end_children(op, cause);
    if (op.aborted || op.only_awaits_device()) return true;
    return op.is_initiated() ? end_initiated(op, cause) : end_receive(op, cause);
}

/// For a batch or a multi-receive buffer, which ends with the last of its children.
bool Canceller::end_children(Op& parent, Status cause) {
    if (parent.kind == Kind::receive_many && linked<Queued>(parent)) receiver_.end_posted(parent, cause);
    if (parent.is_batch() && parent.status == Status::ok) parent.status = cause;
    bool is_done = true;
    operations_.all().for_each([&](Op& op) {
        if (op.parent == &parent) is_done &= try_end(op, cause);
    });
    return is_done;
}

bool Canceller::end_receive(Op& op, Status cause) {
    if (!linked<OfPeer>(op)) {
        receiver_.end_posted(op, cause);
        return true;
    }
    if (op.status != Status::ok) return true;
    if ((op.waits & wait::continuations) != 0) {
        // The rest of the message is on its way, and a new operation has to discard it.
        Op* rest = operations_.open(Kind::reply, false);
        if (rest == nullptr) return false;
        rest->total = op.total;
        rest->moved = op.moved;
        rest->waits = wait::continuations;
        operations_.assist(*rest, *op.peer);
        op.peer->continued = rest;
    } else {
        op.owes_finish = true;
    }
    rendezvous_.abort(op, cause);
    return true;
}

bool Canceller::end_initiated(Op& op, Status cause) {
    if (op.status != Status::ok) return abandon(op, op.status);
    const bool is_copying = op.is_one_sided && op.rdma != nullptr;
    // Both ends count immediates: let it finish.
    if (is_copying && one_sided_.has_immediate(op)) return false;
    const bool is_queued = op.next == Next::request || op.next == Next::ranges;
    if (is_copying || is_queued) {
        rendezvous_.abort(op, cause);
        return true;
    }
    if (!needs_withdrawing(op)) return abandon(op, cause);

    if (!operations_.reply_withdrawing(op)) return false;
    const wire::OpId id = Pool<Op>::id_of(op);
    rendezvous_.stop(op, cause);
    return operations_.all().find(id) == nullptr || abandon(op, cause);
}

bool Canceller::abandon(Op& op, Status cause) {
    // A one-sided operation may yet fall back to a request, which has to be ended then.
    if (op.reported) return !op.is_one_sided;
    if (op.rdma != nullptr || op.device_copies > 0 || !take_buffer_back(op)) return false;
    operations_.abandon(op, cause);
    return true;
}

/// True once nothing reads or writes the program's buffer for this operation.
bool Canceller::take_buffer_back(Op& op) {
    if (op.kind == Kind::fetch_atomic) {
        op.parts = {};
        op.parts.assign(op.staging.bytes());  // The old values come only once the target has the operands.
    }
    if (op.is_copy || op.staging || op.kind == Kind::read) return true;
    if (op.parts.is_on_device()) return true;  // Its frames are copies, and its continuations are downloaded.

    driver::Connection& connection = *op.peer->connection;
    if (!op.parts.all_of([&](Bytes part) { return connection.detach(part); })) return false;
    // If the program changed bytes that a NIC has yet to read, the peer would get a damaged message.
    if (op.parts.memory() != nullptr && connection.is_borrowing()) return false;
    if (op.next == Next::continuation) {
        op.staging = buffers_.take(op.total);
        if (!op.staging) return false;
        op.parts.gather(op.staging.bytes());
        operations_.count_staging(op);
    }
    op.parts = {};
    if (op.staging) op.parts.assign(op.staging.bytes());
    return true;
}

}  // namespace braid::message
