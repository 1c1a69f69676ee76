// Brings messages and receives together, whichever comes first.
//
//   receiver.cpp   the program's side: posting, peeking, claiming, cancelling
//   arrivals.cpp   the peers' side: messages as they come in
#pragma once

#include <optional>

#include "datapath/message/flow_control.hpp"
#include "datapath/message/matcher.hpp"
#include "datapath/message/rendezvous.hpp"

namespace braid::message {

class Receiver {
public:
    Receiver(const memory::Regions& regions, Operations& operations, Connections& connections,
             Rendezvous& rendezvous, FlowControl& flow_control, BufferPool& buffers)
        : regions_(regions),
          operations_(operations),
          connections_(connections),
          rendezvous_(rendezvous),
          flow_control_(flow_control),
          buffers_(buffers) {}

    // `from` is null for anyone.
    Status receive(Peer* from, std::span<const Bytes> parts, const ReceiveOptions& options);
    Status receive_many(Peer* from, Bytes buffer, std::size_t min_free, const ReceiveOptions& options);
    std::optional<Arrival> peek(const Peer* from, const ReceiveOptions& options, bool claim);
    Status receive(Claim claim, std::span<const Bytes> parts, const ReceiveOptions& options);
    Status discard(Claim claim);
    Status cancel(void* context);

    // These return ok, protocol_error, or out_of_memory, and in the last case nothing has changed.
    Status on_message(Peer& peer, const wire::Request& request);
    /// The last continuation of an unmatched message has been placed.
    Status on_collected(Op& op);

    /// Forgets the peer's RTSs. Messages that arrived whole stay.
    void on_closed(Peer& peer, Status cause);

    /// Cancels every receive that has not matched.
    void cancel_all();

    const UnexpectedMessages& tagged_unexpected() const { return queues_[1].unexpected; }

private:
    struct Queues {
        PostedReceives posted;
        UnexpectedMessages unexpected;
    };

    Queues& queues_of(bool tagged) { return queues_[tagged ? 1 : 0]; }

    Op* open_receive(Kind kind, std::span<const Bytes> parts, const ReceiveOptions& options);
    void post(Op& op, Peer* from);
    void unpost(Op& op);
    Op* match(Peer& peer, bool tagged, std::uint64_t tag, std::uint64_t length);
    void place(Op& op, Peer& peer, const wire::Request& request);

    // receiver.cpp
    bool take_unexpected(Op& op, const Peer* from);
    void end_posted(Op& op, Status status);
    template <class Predicate>
    void end_posted_if(Status status, Predicate is_meant);
    Op* carve(Op& parent, std::uint64_t length);
    Unexpected* claimed(Claim claim) const;
    void deliver(Op& op, Unexpected& message);
    void drop(Unexpected& message);

    // arrivals.cpp
    Op* match_many(Op* buffer, Peer& peer, std::uint64_t tag, std::uint64_t length);
    void start_placing(Op& op, Peer& peer, const wire::Request& request);
    bool hold(Peer& peer, const wire::Request& request);
    bool keep(Peer& peer, const wire::Request& request, Buffer* payload);

    std::array<Queues, 2> queues_;
    const memory::Regions& regions_;
    Operations& operations_;
    Connections& connections_;
    Rendezvous& rendezvous_;
    FlowControl& flow_control_;
    BufferPool& buffers_;
    Pool<Unexpected> unexpected_;
    List<Unexpected, ByArrival> claimed_;
};

/// Null if memory ran out.
[[gnu::always_inline]] inline Op* Receiver::open_receive(Kind kind, std::span<const Bytes> parts,
                                                         const ReceiveOptions& options) {
    Op* op = operations_.open(kind, true);
    if (op == nullptr) return nullptr;
    if (!op->parts.assign(parts, regions_, buffers_)) {
        operations_.withdraw(*op);
        return nullptr;
    }
    op->length = parts.size() == 1 ? parts[0].size() : total_size(parts);
    op->context = options.context;
    op->quiet = options.quiet;
    if (options.tag) {
        op->tagged = true;
        op->tag = *options.tag;
        op->ignore = options.ignore;
    }
    return op;
}

[[gnu::always_inline]] inline void Receiver::post(Op& op, Peer* from) {
    queues_of(op.tagged).posted.add(op);
    if (from == nullptr) return;
    op.peer = from;
    ++from->directed_receives;
    // A peer that has never been heard from may just not have started yet.
    if (from->was_heard) connections_.watch(*from);
}

[[gnu::always_inline]] inline void Receiver::unpost(Op& op) {
    queues_of(op.tagged).posted.remove(op);
    if (op.peer == nullptr) return;
    --op.peer->directed_receives;
    // A multi-receive buffer may outlast its source, which only its children keep alive.
    if (op.children > 0) op.peer = nullptr;
}

[[gnu::always_inline]] inline Status Receiver::receive(Peer* from, std::span<const Bytes> parts,
                                                       const ReceiveOptions& options) {
    if (parts.size() > max_parts) return Status::invalid_argument;
    Op* op = open_receive(Kind::receive, parts, options);
    if (op == nullptr) return Status::out_of_memory;
    if (!queues_of(op->tagged).unexpected.empty() && take_unexpected(*op, from)) return Status::ok;
    post(*op, from);
    if (from != nullptr && from->final_error != Status::ok) end_posted(*op, from->final_error);
    return Status::ok;
}

/// Takes the receive for a message out of matching. Null if there is none.
[[gnu::always_inline]] inline Op* Receiver::match(Peer& peer, bool tagged, std::uint64_t tag,
                                                  std::uint64_t length) {
    Op* op = queues_of(tagged).posted.find(tag, peer);
    if (op == nullptr) return nullptr;
    if (op->kind != Kind::receive) [[unlikely]]
        return match_many(op, peer, tag, length);
    unpost(*op);
    return op;
}

/// Gives a message to the receive that it has matched.
[[gnu::always_inline]] inline void Receiver::place(Op& op, Peer& peer, const wire::Request& request) {
    using wire::Request;
    const bool is_plain = !request.has(Request::partial | Request::rendezvous) &&
                          request.length <= op.parts.first_size() && op.parent == nullptr &&
                          peer.id != any_peer;
    if (!is_plain) [[unlikely]]
        return start_placing(op, peer, request.copy());
    std::byte* buffer = op.parts.start();
    operations_.finish_receive(op, peer, request);
    copy_bytes(buffer, request.payload);
}

[[gnu::always_inline]] inline Status Receiver::on_message(Peer& peer, const wire::Request& request) {
    using wire::Request;
    if (Op* op = match(peer, request.has(Request::tagged), request.tag, request.length)) [[likely]] {
        place(*op, peer, request);
    } else if (!hold(peer, request.copy())) {
        return Status::out_of_memory;
    }
    const bool had_credit =
        flow_control_.charge(peer, request.has(Request::rendezvous) ? 0 : byte_charge(request.length));
    return had_credit ? Status::ok : Status::protocol_error;
}

}  // namespace braid::message
