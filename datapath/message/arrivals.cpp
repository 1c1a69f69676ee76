#include "datapath/message/receiver.hpp"

namespace braid::message {

using wire::Request;

/// Goes on with match() from a multi-receive buffer.
Op* Receiver::match_many(Op* buffer, Peer& peer, std::uint64_t tag, std::uint64_t length) {
    peer.adds_completions = true;
    const bool tagged = buffer->tagged;
    Op* child = carve(*buffer, length);
    while (child == nullptr) {
        Op* op = queues_of(tagged).posted.find(tag, peer);
        if (op == nullptr) return nullptr;
        if (op->kind == Kind::receive) unpost(*op);
        child = op->kind == Kind::receive ? op : carve(*op, length);
    }
    return child;
}

/// The general case of place(): the message may be cut off, scattered, or still to come.
void Receiver::start_placing(Op& op, Peer& peer, const Request& request) {
    op.tag = request.tag;
    op.data = request.data;
    op.has_data = request.has(Request::has_data);
    op.total = request.length;
    op.length = std::min(op.length, request.length);
    op.remote_id = request.id;
    op.peer = &peer;
    op.parts.scatter(0, request.payload.first(std::min<std::uint64_t>(request.payload.size(), op.length)));
    if (!request.has(Request::partial | Request::rendezvous)) return operations_.settle(op);

    operations_.assist(op, peer);
    if (request.has(Request::rendezvous)) return rendezvous_.start_sink(op, request.window);
    await_continuations(op, request.payload.size());
}

/// For a message that no receive wants yet. False if memory ran out.
bool Receiver::hold(Peer& peer, const Request& request) {
    if (!request.has(Request::partial)) return keep(peer, request, nullptr);

    // It is matched again once it is whole. Nothing of its sender's can overtake it meanwhile.
    Buffer payload = buffers_.take(request.length);
    Op* op = payload ? operations_.open(Kind::unmatched, false) : nullptr;
    if (op == nullptr) return false;
    op->staging = std::move(payload);
    op->parts.assign(op->staging.bytes());
    op->length = request.length;
    op->tagged = request.has(Request::tagged);
    start_placing(*op, peer, request);
    return true;
}

Status Receiver::on_collected(Op& op) {
    std::uint8_t kind = static_cast<std::uint8_t>(wire::RequestType::message);
    kind |= (op.tagged ? Request::tagged : 0) | (op.has_data ? Request::has_data : 0);
    const Request request{
        .kind = kind, .tag = op.tag, .data = op.data, .length = op.total, .payload = op.staging.bytes()};
    if (Op* receive = match(*op.peer, op.tagged, op.tag, op.total)) {
        place(*receive, *op.peer, request);
        return Status::ok;
    }
    return keep(*op.peer, request, &op.staging) ? Status::ok : Status::out_of_memory;
}

/// Adds a message to the unexpected ones. It takes over `payload`, a buffer that has the bytes already.
/// False if memory ran out.
bool Receiver::keep(Peer& peer, const Request& request, Buffer* payload) {
    UnexpectedMessages& waiting = queues_of(request.has(Request::tagged)).unexpected;
    Unexpected* message = waiting.reserve() ? unexpected_.create() : nullptr;
    if (message == nullptr) return false;

    const ConstBytes bytes = request.has(Request::rendezvous) ? request.window : request.payload;
    if (bytes.size() <= message->small.size()) {
        copy_bytes(message->small.data(), bytes);
        message->small_size = bytes.size();
    } else {
        message->large = payload != nullptr ? std::move(*payload) : buffers_.copy_of(bytes);
        if (!message->large) {
            unexpected_.destroy(*message);
            return false;
        }
    }
    message->peer = &peer;
    message->kind = request.kind;
    message->tag = request.tag;
    message->data = request.data;
    message->length = request.length;
    message->source_id = request.id;
    waiting.add(*message);
    flow_control_.hold(peer, message->charge());
    return true;
}

}  // namespace braid::message
