#include "datapath/message/receiver.hpp"

#include "datapath/message/multi_receive.hpp"

namespace braid::message {
namespace {

Pattern pattern_of(const Peer* from, const ReceiveOptions& options) {
    return {{options.tag.value_or(0), from}, options.tag ? options.ignore : 0};
}

}  // namespace

bool Receiver::make_room(const ReceiveOptions& options, const memory::DeviceParts& device) {
    return operations_.make_room(Kind::receive) && operations_.make_room(options.deadline) &&
           (!device || stager_.reserve());
}

Op* Receiver::open_receive(Kind kind, std::span<const Bytes> parts, const memory::DeviceParts& device,
                           const ReceiveOptions& options) {
    if (!make_room(options, device)) return nullptr;
    Op& op = operations_.open(describe(kind, total_size(parts), options));
    operations_.set_deadline(op, options.deadline);
    op.is_plain = kind == Kind::receive && parts.size() <= 1 && !device;
    op.parts.use_device(device);
    if (op.parts.assign(parts, buffers_)) return &op;
    operations_.take_back(op);
    return nullptr;
}

/// As open_receive(), for the buffers of a call.
Op* Receiver::open_posted(Kind kind, std::span<const Bytes> parts, const ReceiveOptions& options,
                          Status& refusal) {
    memory::DeviceParts device;
    refusal = parts.size() <= max_parts ? devices_.locate(parts, device) : Status::invalid_argument;
    if (refusal != Status::ok) return nullptr;
    refusal = Status::out_of_memory;
    return open_receive(kind, parts, device, options);
}

Status Receiver::receive(Peer* from, std::span<const Bytes> parts, const ReceiveOptions& options) {
    Status refusal{};
    Op* op = open_posted(Kind::receive, parts, options, refusal);
    if (op == nullptr) return refusal;
    if (from == nullptr) from = only_source_;
    if (take_unexpected(*op, from)) return Status::ok;
    post(*op, from);
    watch_source(*op);
    return Status::ok;
}

/// Makes sure that a posted receive ends if its source does.
void Receiver::watch_source(Op& op) {
    if (op.peer == nullptr || op.peer->has_left) return;
    // A peer that has never been heard from may just not have started yet.
    if (op.peer->was_heard) {
        connections_.watch(*op.peer);
    } else {
        connections_.seek(*op.peer);
    }
    if (op.peer->final_error != Status::ok) end_posted(op, op.peer->final_error);
}

void Receiver::unpost(Op& op) {
    queues_of(op.tagged).posted.remove(op);
    if (op.peer == nullptr) return;
    --op.peer->directed_receives;
    // A multi-receive buffer may outlast its source, which only its children keep alive.
    if (op.children > 0) op.peer = nullptr;
}

Unexpected* Receiver::find_waiting(bool tagged, const Pattern& pattern) {
    UnexpectedMessages& waiting = queues_of(tagged).unexpected;
    Unexpected* message = nullptr;
    // What came over a connection that was shared stays with the twin that had it.
    if (pattern.source != nullptr && !pattern.source->has_aliases()) {
        pattern.source->for_each_twin([&](const Peer& twin) {
            if (message == nullptr) message = waiting.find({{pattern.tag, &twin}, pattern.ignore});
        });
    }
    return message != nullptr ? message : waiting.find(pattern);
}

/// Gives a new receive the first waiting message that it matches. False if there is none.
bool Receiver::take_unexpected(Op& op, const Peer* from) {
    UnexpectedMessages& waiting = queues_of(op.tagged).unexpected;
    if (waiting.empty()) return false;
    Unexpected* message = find_waiting(op.tagged, {{op.tag, from}, op.ignore});
    if (message == nullptr) return false;
    waiting.remove(*message);
    deliver(op, *message);
    return true;
}

Status Receiver::receive_many(Peer* from, Bytes buffer, std::size_t min_free, const ReceiveOptions& options) {
    Status refusal{};
    Op* op = open_posted(Kind::receive_many, {&buffer, 1}, options, refusal);
    if (op == nullptr) return refusal;
    // With room for its first message, a buffer never has to be given back unused.
    if (!operations_.make_room(Kind::receive)) {
        operations_.take_back(*op);
        return Status::out_of_memory;
    }
    op->total = min_free;
    post(*op, from != nullptr ? from : only_source_);
    if (fill(*op)) watch_source(*op);
    return Status::ok;
}

/// Gives a posted multi-receive buffer the waiting messages that it matches. True if it is still posted.
bool Receiver::fill(Op& buffer) {
    const wire::OpId id = Pool<Op>::id_of(buffer);
    const auto still_posted = [&] { return operations_.all().find(id) != nullptr && linked<Queued>(buffer); };
    const bool tagged = buffer.tagged;
    const Pattern pattern{{buffer.tag, buffer.peer}, buffer.ignore};
    while (Unexpected* message = still_posted() ? find_waiting(tagged, pattern) : nullptr) {
        Op* child = carve(buffer, message->length);
        if (child == nullptr) break;
        queues_of(tagged).unexpected.remove(*message);
        deliver(*child, *message);
    }
    return still_posted();
}

bool Receiver::give_waiting(SharedReceive& receive) {
    const bool tagged = receive.options.tag.has_value();
    Unexpected* message = find_waiting(tagged, pattern_of(only_source_, receive.options));
    Op* op = message != nullptr ? receive.owner.open(receive, shared_.engine, message->length) : nullptr;
    if (op == nullptr) return false;
    queues_of(tagged).unexpected.remove(*message);
    deliver(*op, *message);
    return true;
}

void Receiver::direct_all_at(Peer& peer) {
    only_source_ = &peer;
    for (Queues& queues : queues_) {
        queues.posted.for_each([&](const Op& op) {
            if (op.peer == nullptr) ++peer.directed_receives;
        });
        queues.posted.redirect(nullptr, peer);
    }
}

void Receiver::merge(Peer& alias, Peer& carrier, const Pool<Peer>& peers) {
    if (alias.directed_receives == 0 && alias.message_grant.held() == 0 && alias.holds == 0) return;
    carrier.directed_receives += std::exchange(alias.directed_receives, 0);
    for (Queues& queues : queues_) queues.unexpected.drop_index();
    const auto pass_on = [&](Peer& context) {
        if (context.principal != &alias || &context == &alias) return;
        context.principal = &carrier;
        --alias.holds;
        if (&context != &carrier) ++carrier.holds;
    };
    if (alias.holds != 0) peers.for_each(pass_on);
    for (Queues& queues : queues_) {
        for (Unexpected& message : queues.unexpected.all()) {
            if (message.peer != &alias) continue;
            flow_control_.transfer(alias, carrier, message.charge());
            message.peer = &carrier;
        }
    }
    for (Queues& queues : queues_) {
        queues.posted.redirect(&alias, carrier);
        queues.posted.for_each([&](Op& op) {
            if (op.peer != &carrier) return;
            if (op.kind == Kind::receive_many) {
                fill(op);
            } else if (queues.unexpected.find({{op.tag, &carrier}, op.ignore}) != nullptr) {
                unpost(op);
                take_unexpected(op, &carrier);
            }
        });
    }
}

/// A receive for the next message, out of a multi-receive buffer. Null: the buffer has been given back.
Op* Receiver::carve(Op& parent, std::uint64_t length) {
    const MultiReceive space{.size = parent.length, .used = parent.moved, .min_free = parent.total};
    const auto slice = space.slice_for(length);
    const bool has_room = !parent.parts.is_on_device() || stager_.reserve();
    Op* child = slice && has_room ? operations_.open(Kind::receive, true) : nullptr;
    if (child == nullptr) {
        end_posted(parent, Status::ok);
        return nullptr;
    }
    child->parent = &parent;
    child->context = parent.context;
    child->quiet = parent.quiet;
    child->tagged = parent.tagged;
    child->length = slice->length;
    child->parts.assign(parent.parts.run_at(parent.moved).first(child->length));
    child->parts.inherit_device(parent.parts);

    ++parent.children;
    parent.waits |= wait::children;
    parent.moved += child->length;
    if (slice->is_last) unpost(parent);
    return child;
}

void Receiver::deliver(Op& op, Unexpected& message) {
    Peer& peer = *message.peer;
    if (message.loss != Status::ok) {
        op.peer = &peer;
        op.tag = message.tag;
        op.data = message.data;
        op.has_data = message.has(wire::Request::has_data);
        op.status = message.loss;
        operations_.finish_if_done(op);
    } else {
        wire::Request request{.kind = message.kind,
                              .tag = message.tag,
                              .data = message.data,
                              .length = message.length,
                              .id = message.source_id};
        (message.has(wire::Request::rendezvous) ? request.window : request.payload) = message.bytes();
        place(op, peer, request);
    }
    drop(message);
}

void Receiver::drop(Unexpected& message) {
    flow_control_.release(*message.peer, message.charge());
    unexpected_.destroy(message);
}

std::optional<Arrival> Receiver::peek(Peer* from, const ReceiveOptions& options, bool claim) {
    if (from == nullptr) from = only_source_;
    if (from != nullptr && !from->was_heard) connections_.seek(*from);
    UnexpectedMessages& waiting = queues_of(options.tag.has_value()).unexpected;
    Unexpected* message = find_waiting(options.tag.has_value(), pattern_of(from, options));
    if (message == nullptr) return std::nullopt;
    if (claim && message->has(wire::Request::rendezvous)) {
        // Grows the pool now, so that a discard which follows at once has a record for its FIN.
        Op* spare = operations_.open(Kind::reply, false);
        if (spare == nullptr) return std::nullopt;
        operations_.take_back(*spare);
    }

    Arrival arrival{.length = message->length, .tag = message->tag, .peer = message->source()->id};
    if (message->has(wire::Request::has_data)) arrival.data = message->data;
    if (claim) {
        waiting.remove(*message);
        message->is_claimed = true;
        claimed_.push_back(*message);
        arrival.claim = Claim{Pool<Unexpected>::id_of(*message)};
    }
    return arrival;
}

Status Receiver::check_source(Peer* from) {
    if (from == nullptr) from = only_source_;
    if (from == nullptr || from->has_left) return Status::no_message;
    if (from->final_error != Status::ok) return from->final_error;
    if (from->unprobed_error != Status::ok) return std::exchange(from->unprobed_error, Status::ok);
    if (from->was_heard) {
        from->is_kept_alive = true;
        connections_.watch(*from);
    }
    return Status::no_message;
}

Unexpected* Receiver::claimed(Claim claim) const {
    Unexpected* message = unexpected_.find(static_cast<std::uint64_t>(claim));
    return message != nullptr && message->is_claimed ? message : nullptr;
}

Status Receiver::receive(Claim claim, std::span<const Bytes> parts, const ReceiveOptions& options) {
    Unexpected* message = claimed(claim);
    Status refusal = Status::invalid_argument;
    Op* op = message != nullptr ? open_posted(Kind::receive, parts, options, refusal) : nullptr;
    if (op == nullptr) return refusal;
    op->tagged = message->has(wire::Request::tagged);
    unlink<ByArrival>(*message);
    deliver(*op, *message);
    return Status::ok;
}

Status Receiver::discard(Claim claim) {
    Unexpected* message = claimed(claim);
    if (message == nullptr) return Status::invalid_argument;
    if (!decline(*message, Status::ok)) return Status::out_of_memory;
    unlink<ByArrival>(*message);
    drop(*message);
    return Status::ok;
}

/// Tells the sender of an RTS that no receive will come. False if memory ran out.
bool Receiver::decline(const Unexpected& message, Status status) {
    const bool is_waiting = message.has(wire::Request::rendezvous) && message.loss == Status::ok;
    return !is_waiting || operations_.reply(*message.peer, message.source_id, status);
}

bool Receiver::drop_waiting(const Peer& peer) {
    for (Queues& queues : queues_) {
        for (Unexpected& message : queues.unexpected.all()) {
            if (message.source() != &peer) continue;
            if (!decline(message, Status::peer_cancelled)) return false;
            queues.unexpected.remove(message);
            drop(message);
        }
    }
    return true;
}

void Receiver::end_posted(Op& op, Status status) {
    unpost(op);
    op.status = status;
    operations_.finish_if_done(op);
}

template <class Predicate>
void Receiver::end_posted_if(Status status, Predicate is_meant) {
    for (const Queues& queues : queues_) {
        queues.posted.for_each([&](Op& op) {
            if (is_meant(op)) end_posted(op, status);
        });
    }
}

Status Receiver::cancel(void* context) {
    for (Queues& queues : queues_) {
        Op* op = queues.posted.find(context);
        if (op == nullptr) continue;
        end_posted(*op, Status::cancelled);
        return Status::ok;
    }
    return Status::no_message;
}

void Receiver::cancel_all() {
    end_posted_if(Status::cancelled, [](const Op&) { return true; });
}

bool Receiver::on_withdraw(const Peer& peer, const wire::Withdraw& withdraw) {
    const auto is_meant = [&](const Unexpected& message) {
        return message.peer == &peer && message.has(wire::Request::rendezvous) &&
               message.source_id == withdraw.id && message.loss == Status::ok;
    };
    for (Queues& queues : queues_) {
        Unexpected* message = queues.unexpected.find({{withdraw.tag, peer.principal}}, is_meant);
        if (message == nullptr) continue;
        queues.unexpected.remove(*message);
        drop(*message);
        return true;
    }
    for (Unexpected& message : claimed_) {
        if (!is_meant(message)) continue;
        message.loss = Status::peer_cancelled;
        return true;
    }
    return false;
}

void Receiver::on_closed(Peer& peer, Status cause) {
    const auto is_lost = [&](const Unexpected& message) {
        return message.peer == &peer && message.has(wire::Request::rendezvous);
    };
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
}

void Receiver::fail_directed(const Peer& peer, Status cause) {
    if (peer.directed_receives == 0) return;
    end_posted_if(cause, [&](const Op& op) { return op.peer == &peer; });
}

}  // namespace braid::message
