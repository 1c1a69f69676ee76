#include "datapath/message/receiver.hpp"

namespace braid::message {

using wire::Request;

// Unexpected datagrams beyond these limits are dropped.
constexpr std::size_t max_waiting_datagrams = 1024;
constexpr std::size_t max_waiting_datagram_bytes = 16 << 20;

Status Receiver::on_message(Peer& peer, const Request& request) {
    Status status = match(peer, request);
    if (status == Status::no_message) status = hold(peer, request) ? Status::ok : Status::out_of_memory;
    if (status != Status::ok) return status;
    const std::uint32_t bytes = request.has(Request::rendezvous) ? 0 : byte_charge(request.length);
    return flow_control_.charge(peer, bytes) ? Status::ok : Status::protocol_error;
}

/// Gives a message to the first receive that wants it. Returns ok, out_of_memory, or no_message for none.
Status Receiver::match(Peer& peer, const Request& request) {
    PostedReceives<Op>& posted = queues_of(request.has(Request::tagged)).posted;
    while (Op* op = posted.find(request.tag, peer.principal)) {
        if (!stager_.can_store(*op)) return Status::out_of_memory;
        if (op->kind == Kind::receive) {
            unpost(*op);
        } else {
            if (!operations_.make_room(Kind::receive)) return Status::out_of_memory;
            peer.adds_completions = true;
            op = carve(*op, request.length);
            if (op == nullptr) continue;
        }
        place(*op, peer, request);
        return Status::ok;
    }
    return shared_.queue != nullptr ? match_shared(peer, request) : Status::no_message;
}

Status Receiver::match_shared(Peer& peer, const Request& request) {
    if (only_source_ != nullptr && only_source_ != &peer) return Status::no_message;
    const auto find = [&] { return shared_.queue->find(request.has(Request::tagged), request.tag); };
    while (SharedReceive* receive = find()) {
        if (receive->device && !stager_.admit()) return Status::out_of_memory;
        peer.adds_completions |= receive->min_free.has_value();
        if (Op* op = shared_.queue->open(*receive, shared_.engine, request.length)) {
            place(*op, peer, request);
            return Status::ok;
        }
        if (find() == receive) return Status::out_of_memory;
    }
    return Status::no_message;
}

/// Gives a message to its receive. It may be truncated or scattered, and its payload may not have arrived
/// yet.
void Receiver::place(Op& op, Peer& peer, const Request& request) {
    if (is_plain(op, peer, request)) return place_plainly(op, peer, request);
    op.is_plain = false;
    op.tag = request.tag;
    op.data = request.data;
    op.has_data = request.has(Request::has_data);
    op.total = request.length;
    op.length = std::min(op.length, request.length);
    op.remote_id = request.id;
    op.peer = &peer;
    stager_.store(op, 0, request.payload.first(std::min<std::uint64_t>(request.payload.size(), op.length)));
    if (!request.has(Request::partial | Request::rendezvous)) return operations_.finish_if_done(op);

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
    place(*op, peer, request);
    return true;
}

Status Receiver::on_collected(Op& op) {
    std::uint8_t kind = static_cast<std::uint8_t>(wire::RequestType::message);
    kind |= (op.tagged ? Request::tagged : 0) | (op.has_data ? Request::has_data : 0);
    const Request request{
        .kind = kind, .tag = op.tag, .data = op.data, .length = op.total, .payload = op.staging.bytes()};
    if (const Status status = match(*op.peer, request); status != Status::no_message) return status;
    return keep(*op.peer, request, &op.staging) ? Status::ok : Status::out_of_memory;
}

/// Adds a message to the unexpected ones. It takes over `payload`, a buffer that has the bytes already.
/// False if memory ran out.
bool Receiver::keep(Peer& peer, const Request& request, Buffer* payload) {
    const bool has_enough = flow_control_.held_messages() >= max_waiting_datagrams ||
                            flow_control_.held_bytes() >= max_waiting_datagram_bytes;
    if (takes_datagrams_ && has_enough && !request.has(Request::rendezvous)) return true;

    UnexpectedMessages& waiting = queues_of(request.has(Request::tagged)).unexpected;
    const bool is_announced = reports_arrivals_ && !operations_.is_closing();
    const bool has_room = !is_announced || operations_.bindings().receive->make_room();
    Unexpected* message = has_room ? unexpected_.create() : nullptr;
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
    flow_control_.hold(peer, message->charge());
    if (is_announced) {
        announce(*message);
    } else {
        waiting.add(*message);
        if (shared_.queue != nullptr) shared_.queue->on_unexpected(shared_);
    }
    return true;
}

/// Claims the message for the program. The completion queue must have room.
void Receiver::announce(Unexpected& message) {
    message.is_claimed = true;
    claimed_.push_back(message);
    operations_.reserve_events(1);
    operations_.report_event({.length = message.length,
                              .cut_off = Pool<Unexpected>::id_of(message),  // See Completion::claim().
                              .tag = message.tag,
                              .data = message.data,
                              .peer = message.source()->id,
                              .operation = Operation::arrival,
                              .tagged = message.has(Request::tagged),
                              .has_data = message.has(Request::has_data)},
                             *message.source());
}

}  // namespace braid::message
