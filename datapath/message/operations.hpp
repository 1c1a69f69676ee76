// The start and the end of every operation. Whatever happens in between, each is reported here, once.
#pragma once

#include <vector>

#include "datapath/message/completions.hpp"
#include "datapath/message/connections.hpp"

namespace braid::message {

/// The queues and counters that an endpoint reports to. Counters may be null.
struct QueueBindings {
    CompletionRing* transmit = nullptr;
    CompletionRing* receive = nullptr;
    Counter::Value* sends = nullptr;
    Counter::Value* receives = nullptr;
    Counter::Value* writes = nullptr;
    Counter::Value* reads = nullptr;
    Counter::Value* remote_writes = nullptr;
    Counter::Value* remote_reads = nullptr;
    bool report_unknown_senders = false;
};

/// The operation pool.
class Operations {
public:
    Operations(const QueueBindings& bindings, Peers& peers, Connections& connections)
        : bindings_(bindings), peers_(peers), connections_(connections) {}

    const QueueBindings& bindings() const { return bindings_; }
    const Pool<Op>& all() const { return ops_; }

    /// Makes sure that a send can be reported, or else opened with open_reserved(). False if memory ran out.
    [[gnu::always_inline]] bool reserve_send() { return ops_.reserve() && bindings_.transmit->reserve(); }
    void unreserve_send() { bindings_.transmit->unreserve(); }

    [[gnu::always_inline]] Op& open_reserved(Kind kind, bool reserved = true) {
        Op& op = ops_.create_reserved();
        op.kind = kind;
        op.ticket = next_ticket_++;
        op.reserved = reserved;
        return op;
    }

    /// Null if memory ran out. With `reports`, its completion has a place from now on.
    [[gnu::always_inline]] Op* open(Kind kind, bool reports) {
        if (!ops_.reserve() || (reports && !ring_of(kind).reserve())) [[unlikely]]
            return nullptr;
        return &open_reserved(kind, reports);
    }

    /// Takes back an operation that is in no list, as if it had never been opened.
    void withdraw(Op& op) {
        if (op.reserved) ring_of(op.kind).unreserve();
        ops_.destroy(op);
    }

    /// Counts a send, RMA or atomic for flushes, fences and the transmit depth.
    [[gnu::always_inline]] void initiate(Op& op, Peer& peer) {
        op.peer = &peer;
        op.has_slot = true;
        ++slots_in_use_;
        peer.initiated.push_back(op);
        unflushed_.push_back(op);
        connections_.watch(peer);
    }

    /// The operation now needs the peer in order to end.
    void assist(Op& op, Peer& peer) {
        op.peer = &peer;
        peer.assisting.push_back(op);
        connections_.watch(peer);
    }

    /// The same, for a peer's RMA or atomic.
    void serve(Op& op, Peer& peer) {
        assist(op, peer);
        op.is_counted = true;
        ++peer.serving;
        ++served_;
    }
    bool is_serving() const { return served_ > 0; }

    void release_slot(Op& op) { slots_in_use_ -= std::exchange(op.has_slot, false) ? 1 : 0; }
    std::size_t slots_in_use() const { return slots_in_use_; }

    /// Copies that senders hold for their callers.
    std::size_t staged_bytes() const { return staged_bytes_; }
    void count_staging(const Op& op) { staged_bytes_ += op.staging.size(); }

    /// Queues a CTS or a FIN.
    void reply(Op& op, Next frame) {
        op.next = frame;
        op.peer->replies.push_back(op);
        peers_.schedule(*op.peer);
    }

    /// Queues a FIN for which there is no operation here. False if memory ran out.
    bool reply(Peer& peer, wire::OpId id, Status status);

    /// Its frames are all sent: it may end once the peer has them or, at the delivery level, has handled
    /// them.
    [[gnu::always_inline]] static void await_ack(Op& op) {
        Peer& peer = *op.peer;
        op.next = Next::nothing;
        op.position = peer.connection->sent;
        (op.wants_delivery ? peer.unhandled : peer.unacknowledged).push_back(op);
    }

    /// Ends those for which await_ack() is over.
    void on_progress(Peer& peer);

    /// Ends the operation if nothing holds it any more. It may be gone afterwards.
    void settle(Op& op) {
        if (op.waits == 0 && op.rdma == nullptr && !linked<Queued>(op)) finish(op);
    }

    /// Reports success ahead of the end, for an operation that no longer needs the program's buffer.
    void report_early(Op& op);

    /// Reports a send that has succeeded. Its place in the queue must be reserved.
    [[gnu::always_inline]] void report_send(const Peer& peer, void* context, std::uint64_t length,
                                            bool tagged, std::uint64_t tag, bool quiet) {
        const Completion completion{
            .context = context, .length = length, .tag = tag, .peer = peer.id, .tagged = tagged};
        report(completion, *bindings_.transmit, bindings_.sends, quiet, &peer);
    }

    /// Ends a receive that is in no list, and whose buffer takes this whole message from a known peer.
    [[gnu::always_inline]] void finish_receive(Op& op, const Peer& peer, const wire::Request& message) {
        const Completion completion{.context = op.context,
                                    .buffer = op.parts.start(),
                                    .length = message.length,
                                    .tag = message.tag,
                                    .data = message.data,
                                    .peer = peer.id,
                                    .operation = Operation::receive,
                                    .tagged = message.has(wire::Request::tagged),
                                    .has_data = message.has(wire::Request::has_data)};
        report(completion, *bindings_.receive, bindings_.receives, op.quiet, &peer);
        ops_.destroy(op);
    }

    /// What the operation would report if it ended now.
    Completion completion_of(const Op& op) const;

    // For flushes.
    std::uint64_t next_ticket() const { return next_ticket_; }
    bool is_flushed(std::uint64_t ticket) const;
    static bool is_flushed(std::uint64_t ticket, const Peer& peer);
    FailureLog& failures() { return failures_; }

    /// From now on nothing is written to queues or counters, and failures are collected here instead.
    void divert(std::vector<Failure>& failures) { diverted_ = &failures; }
    bool is_closing() const { return diverted_ != nullptr; }

private:
    CompletionRing& ring_of(Kind kind) const {
        return *(kind <= Kind::fetch_atomic ? bindings_.transmit : bindings_.receive);
    }

    static void count(Status status, Counter::Value* counter) {
        if (counter == nullptr) return;
        ++(status == Status::ok || status == Status::unknown_sender ? counter->successes : counter->failures);
    }

    /// The one place that writes a completion. Its entry must be reserved.
    [[gnu::always_inline]] static void report(const Completion& completion, CompletionRing& ring,
                                              Counter::Value* counter, bool quiet, const Peer* peer) {
        count(completion.status, counter);
        if (quiet && completion.status == Status::ok && !completion.released) return ring.unreserve();
        ring.push(completion, peer != nullptr ? &peer->address : nullptr);
    }

    void finish(Op& op);
    void report_end(Op& op, const Completion& completion, const Peer* peer);
    void report_child(Op& child, Completion completion, const Peer* peer);
    void note_failure(const Op& op);
    void release(Op& op, bool is_initiated);
    void release_later_sends(Peer& peer, const Op& copy);
    Counter::Value* counter_of(const Op& op) const;

    QueueBindings bindings_;
    Pool<Op> ops_;
    std::uint64_t next_ticket_ = 0;
    std::size_t slots_in_use_ = 0;
    std::size_t staged_bytes_ = 0;
    std::size_t served_ = 0;
    List<Op, AsPosted> unflushed_;
    std::vector<Failure>* diverted_ = nullptr;
    Peers& peers_;
    Connections& connections_;
    FailureLog failures_;
};

}  // namespace braid::message
