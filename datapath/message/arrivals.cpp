#include "datapath/message/inbox.hpp"

namespace braid::message {

using wire::Request;

Op* Inbox::match(Peer& peer, bool tagged, std::uint64_t tag, std::uint64_t length) {
    while (Op* op = queues_of(tagged).posted.find(tag, peer)) {
        if (op->kind == Kind::receive) [[likely]] {
            unpost(*op);
            return op;
        }
        if (Op* child = carve(*op, length)) return child;
    }
    return nullptr;
}

Status Inbox::on_message(Peer& peer, const Request& request) {
    const bool is_offer = request.has(Request::offer);
    if (request.length > (is_offer ? max_transfer_size : max_eager_size)) return Status::protocol_error;
    if (!credits_.charge(peer, is_offer ? 0 : byte_charge(request.length))) return Status::protocol_error;
    const bool continues = !is_offer && request.payload.size() < request.length;
    if (continues && peer.continued != nullptr) return Status::protocol_error;

    if (Op* op = match(peer, request.has(Request::tagged), request.tag, request.length)) {
        place(*op, peer, request);
        return Status::ok;
    }
    return continues ? start_stray(peer, request) : keep(peer, request, {});
}

/// Gives a message to the receive that it has matched.
void Inbox::place(Op& op, Peer& peer, const Request& request) {
    op.tag = request.tag;
    op.data = request.data;
    op.has_data = request.has(Request::has_data);
    op.total = request.length;
    op.length = std::min(op.length, request.length);
    op.remote_id = request.id;
    op.owes_answer = request.has(Request::receipt);
    if (request.has(Request::offer)) {
        ledger_.assist(op, peer);
        return transfers_.start_sink(op, request.window);
    }

    op.parts.scatter(0, request.payload.first(std::min<std::uint64_t>(request.payload.size(), op.length)));
    op.peer = &peer;
    if (request.payload.size() == request.length) return ledger_.settle(op);
    op.moved = request.payload.size();
    op.waits = wait::sequel;
    ledger_.assist(op, peer);
    peer.continued = &op;
}

// A message is matched again once it is whole. Nothing of its sender's can overtake it meanwhile.
Status Inbox::start_stray(Peer& peer, const Request& request) {
    Buffer payload = buffers_.take(request.length);
    Op* op = payload ? ledger_.open(Kind::stray, false) : nullptr;
    if (op == nullptr) return Status::out_of_memory;
    op->staging = std::move(payload);
    op->parts.assign(op->staging.bytes());
    op->length = request.length;
    op->tagged = request.has(Request::tagged);
    place(*op, peer, request);
    return Status::ok;
}

Status Inbox::on_whole(Op& op) {
    Status status = Status::ok;
    if (op.kind == Kind::stray) {
        Request request{.tag = op.tag, .data = op.data, .length = op.total, .id = op.remote_id};
        request.flags = (op.tagged ? Request::tagged : 0) | (op.has_data ? Request::has_data : 0) |
                        (op.owes_answer ? Request::receipt : 0);
        request.payload = op.staging.bytes();
        op.owes_answer = false;
        if (Op* receive = match(*op.peer, op.tagged, op.tag, op.total)) {
            place(*receive, *op.peer, request);
        } else {
            status = keep(*op.peer, request, std::move(op.staging));
        }
    }
    ledger_.settle(op);
    return status;
}

/// Holds a message that no receive wants yet. `payload` is a buffer that has its bytes already, if any.
Status Inbox::keep(Peer& peer, const Request& request, Buffer payload) {
    Unexpected* message = unexpected_.create();
    if (message == nullptr) return Status::out_of_memory;
    message->peer = &peer;
    message->tag = request.tag;
    message->data = request.data;
    message->length = request.length;
    message->offer_id = request.id;
    message->tagged = request.has(Request::tagged);
    message->has_data = request.has(Request::has_data);
    message->is_offer = request.has(Request::offer);
    message->wants_receipt = message->is_offer && request.has(Request::receipt);

    const ConstBytes bytes = message->is_offer ? request.window : request.payload;
    const bool is_small = bytes.size() <= message->small.size();
    if (is_small) {
        copy_bytes(message->small.data(), bytes);
        message->small_size = bytes.size();
    } else {
        message->large = payload ? std::move(payload) : buffers_.copy_of(bytes);
    }
    if (!(is_small || message->large) || !queues_of(message->tagged).unexpected.add(*message)) {
        unexpected_.destroy(*message);
        return Status::out_of_memory;
    }
    credits_.hold(peer, message->charge());
    if (request.has(Request::receipt) && !message->is_offer) ledger_.answer(peer, request.id, Status::ok);
    return Status::ok;
}

}  // namespace braid::message
