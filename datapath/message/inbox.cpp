#include "datapath/message/inbox.hpp"

namespace braid::message {
namespace {

Pattern pattern_of(const Peer* from, const ReceiveOptions& options) {
    return {{options.tag.value_or(0), from}, options.tag ? options.ignore : 0};
}

}  // namespace

[[gnu::always_inline]] inline Op* Inbox::open_receive(Kind kind, std::span<const Bytes> parts,
                                                      const ReceiveOptions& options, Status& refusal) {
    refusal = parts.size() > max_parts ? Status::invalid_argument : Status::out_of_memory;
    Op* op = parts.size() > max_parts ? nullptr : ledger_.open(kind, true);
    if (op == nullptr) return nullptr;
    if (!op->parts.assign(parts, buffers_)) {
        ledger_.withdraw(*op);
        return nullptr;
    }
    op->length = parts.size() == 1 ? parts[0].size() : total_size(parts);
    op->context = options.context;
    op->quiet = options.quiet;
    op->tagged = options.tag.has_value();
    op->tag = options.tag.value_or(0);
    op->ignore = options.tag ? options.ignore : 0;
    return op;
}

[[gnu::always_inline]] inline void Inbox::post(Op& op, Peer* from) {
    op.peer = from;
    queues_of(op.tagged).posted.add(op);
    if (from == nullptr) return;
    ++from->directed_receives;
    if (from->ever_heard && from->fate == Status::ok) sessions_.engage(*from);
}

[[gnu::always_inline]] inline Status Inbox::match_or_post(Peer* from, std::span<const Bytes> parts,
                                                          const ReceiveOptions& options) {
    Status status{};
    Op* op = open_receive(Kind::receive, parts, options, status);
    if (op == nullptr) return status;

    UnexpectedMessages& waiting = queues_of(op->tagged).unexpected;
    if (Unexpected* message = waiting.empty() ? nullptr : waiting.find(pattern_of(from, options))) {
        waiting.remove(*message);
        deliver(*op, *message);
        return Status::ok;
    }
    post(*op, from);
    if (from != nullptr && from->fate != Status::ok) end_posted(*op, from->fate);
    return Status::ok;
}

[[gnu::always_inline]] inline Status Inbox::receive(Peer* from, Bytes buffer, const ReceiveOptions& options) {
    return match_or_post(from, {&buffer, 1}, options);
}

Status Inbox::receive(Peer* from, std::span<const Bytes> parts, const ReceiveOptions& options) {
    return match_or_post(from, parts, options);
}

Status Inbox::receive_many(Peer* from, Bytes buffer, std::size_t min_free, const ReceiveOptions& options) {
    Status status{};
    Op* op = open_receive(Kind::receive_many, {&buffer, 1}, options, status);
    if (op == nullptr) return status;
    op->total = min_free;
    post(*op, from);

    const wire::OpId id = Pool<Op>::id_of(*op);
    const auto still_posted = [&] { return ledger_.ops().find(id) != nullptr && linked<Queued>(*op); };
    UnexpectedMessages& waiting = queues_of(options.tag.has_value()).unexpected;
    while (Unexpected* message = still_posted() ? waiting.find(pattern_of(from, options)) : nullptr) {
        Op* child = carve(*op, message->length);
        if (child == nullptr) break;
        waiting.remove(*message);
        deliver(*child, *message);
    }
    if (still_posted() && from != nullptr && from->fate != Status::ok) end_posted(*op, from->fate);
    return Status::ok;
}

/// A receive for the next message, out of a multi-receive buffer. Null: the buffer has been given up.
Op* Inbox::carve(Op& parent, std::uint64_t length) {
    // Only a message that is larger than the whole buffer is truncated. Others get the next buffer.
    const std::uint64_t used = parent.moved;
    const std::uint64_t room = parent.length - used;
    const bool fits = length <= room || used == 0;
    Op* child = fits ? ledger_.open(Kind::receive, true) : nullptr;
    if (child == nullptr) {
        end_posted(parent, fits ? Status::out_of_memory : Status::ok);
        return nullptr;
    }
    child->parent = &parent;
    child->context = parent.context;
    child->quiet = parent.quiet;
    child->tagged = parent.tagged;
    child->length = std::min(length, room);
    child->parts.assign(parent.parts.run_at(used).first(child->length));

    ++parent.children;
    parent.waits |= wait::children;
    parent.moved += child->length;
    if (room - child->length < std::max<std::uint64_t>(parent.total, 1)) unpost(parent);
    return child;
}

void Inbox::deliver(Op& op, Unexpected& message) {
    Peer& peer = *message.peer;
    if (message.loss != Status::ok) {
        op.peer = &peer;
        op.tag = message.tag;
        op.status = message.loss;
        ledger_.settle(op);
    } else {
        wire::Request request{
            .tag = message.tag, .data = message.data, .length = message.length, .id = message.offer_id};
        request.flags = (message.has_data ? wire::Request::has_data : 0) |
                        (message.is_offer ? wire::Request::offer : 0) |
                        (message.wants_receipt ? wire::Request::receipt : 0);
        (message.is_offer ? request.window : request.payload) = message.bytes();
        place(op, peer, request);
    }
    drop(message);
}

void Inbox::drop(Unexpected& message) {
    credits_.release(*message.peer, message.charge());
    unexpected_.destroy(message);
}

std::optional<Arrival> Inbox::peek(const Peer* from, const ReceiveOptions& options, bool claim) {
    UnexpectedMessages& waiting = queues_of(options.tag.has_value()).unexpected;
    Unexpected* message = waiting.find(pattern_of(from, options));
    if (message == nullptr) return std::nullopt;

    Arrival arrival{.length = message->length, .tag = message->tag, .peer = message->peer->id};
    if (message->has_data) arrival.data = message->data;
    if (claim) {
        waiting.remove(*message);
        claimed_.push_back(*message);
        arrival.claim = Claim{Pool<Unexpected>::id_of(*message)};
    }
    return arrival;
}

Unexpected* Inbox::claimed(Claim claim) const {
    Unexpected* message = unexpected_.find(static_cast<std::uint64_t>(claim));
    return message != nullptr && !linked<ByTag>(*message) ? message : nullptr;
}

Status Inbox::receive(Claim claim, std::span<const Bytes> parts, const ReceiveOptions& options) {
    Unexpected* message = claimed(claim);
    Status status = Status::invalid_argument;
    Op* op = message != nullptr ? open_receive(Kind::receive, parts, options, status) : nullptr;
    if (op == nullptr) return status;
    op->tagged = message->tagged;
    unlink<ByArrival>(*message);
    deliver(*op, *message);
    return Status::ok;
}

Status Inbox::discard(Claim claim) {
    Unexpected* message = claimed(claim);
    if (message == nullptr) return Status::invalid_argument;
    if (message->is_offer && message->loss == Status::ok)
        ledger_.answer(*message->peer, message->offer_id, Status::ok);
    unlink<ByArrival>(*message);
    drop(*message);
    return Status::ok;
}

void Inbox::end_posted(Op& op, Status status) {
    unpost(op);
    op.status = status;
    ledger_.settle(op);
}

template <class Predicate>
void Inbox::end_posted_if(Status status, Predicate is_meant) {
    for (const Queues& queues : queues_) {
        queues.posted.any_of([&](Op& op) {
            if (is_meant(op)) end_posted(op, status);
            return false;
        });
    }
}

Status Inbox::cancel(void* context) {
    const auto cancel_if_meant = [&](Op& op) {
        if (op.context != context) return false;
        end_posted(op, Status::cancelled);
        return true;
    };
    const bool found = queues_[0].posted.any_of(cancel_if_meant) || queues_[1].posted.any_of(cancel_if_meant);
    return found ? Status::ok : Status::no_message;
}

void Inbox::cancel_all() {
    end_posted_if(Status::cancelled, [](const Op&) { return true; });
}

void Inbox::on_session_ended(Peer& peer, Status cause) {
    const auto is_lost = [&](const Unexpected& message) { return message.peer == &peer && message.is_offer; };
    for (Queues& queues : queues_) {
        for (Unexpected& message : queues.unexpected.all()) {
            if (peer.message_grant.held() == 0) break;
            if (!is_lost(message)) continue;
            queues.unexpected.remove(message);
            drop(message);
        }
    }
    for (Unexpected& message : claimed_) {
        if (is_lost(message) && message.loss == Status::ok) message.loss = cause;
    }

    // A peer that has never been heard from may just not have started yet.
    if (peer.directed_receives == 0 || (cause == Status::peer_timed_out && !peer.ever_heard)) return;
    end_posted_if(cause, [&](const Op& op) { return op.peer == &peer; });
}

}  // namespace braid::message
