// The start and the end of every operation. Whatever happens in between, each is reported here, once.
#pragma once

#include <vector>

#include "datapath/message/completions.hpp"
#include "datapath/message/connections.hpp"
#include "datapath/message/deadlines.hpp"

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
    TableId table{};
};

/// The operation pool.
class Operations {
public:
    Operations(const QueueBindings& bindings, Peers& peers, Connections& connections, Deadlines& deadlines)
        : bindings_(bindings), peers_(peers), connections_(connections), deadlines_(deadlines) {}

    const QueueBindings& bindings() const { return bindings_; }
    /// Operations take their reserved entries along. False if memory ran out, and then nothing has changed.
    bool rebind(const QueueBindings& bindings);
    const Pool<Op>& all() const { return ops_; }

    /// Whether there is a record for one more operation of this kind, and an entry for its completion.
    [[gnu::always_inline]] bool has_room(Kind kind) const {
        return ops_.has_free() && ring_of(kind).has_room();
    }
    /// Makes sure that has_room(). False if memory ran out.
    bool make_room(Kind kind) { return ops_.reserve() && ring_of(kind).make_room(); }

    /// Needs has_room().
    [[gnu::always_inline]] Op& open(OpBase base, Bytes buffer = {}, driver::MemoryHandle* memory = nullptr) {
        base.ticket = next_ticket_++;
        if (base.reserved) ring_of(base.kind).reserve();
        Op& op = ops_.create_reserved();
        static_cast<OpBase&>(op) = base;
        op.parts.assign(buffer, memory);
        return op;
    }

    /// Null if memory ran out. With `reports`, an entry is reserved for its completion.
    Op* open(Kind kind, bool reports) {
        if (!(reports ? make_room(kind) : ops_.reserve())) return nullptr;
        return &open({.kind = kind, .reserved = reports});
    }

    /// Makes sure that set_deadline() works. False if memory ran out.
    bool make_room(Deadline deadline) { return !deadline.is_set() || deadlines_.reserve(); }
    void set_deadline(Op& op, Deadline deadline) {
        if (deadline.is_set()) deadlines_.add(Pool<Op>::id_of(op), deadline.time());
    }
    bool has_passed(Time deadline) const { return deadlines_.has_passed(deadline); }

    /// Takes back an operation that is in no list, as if it had never been opened.
    void take_back(Op& op) {
        if (op.reserved) ring_of(op.kind).unreserve();
        ops_.destroy(op);
    }

    /// Counts a send, RMA or atomic for flushes, fences and the transmit depth.
    [[gnu::always_inline]] void initiate(Op& op, Peer& peer) {
        op.peer = &peer;
        op.has_slot = true;
        ++slots_in_use_;
        peer.initiated.push_back(op);
        if (!op.reported) unflushed_.push_back(op);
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

    /// Queues a frame that needs no credit, such as a CTS or a FIN.
    void reply(Op& op, Next frame) {
        op.next = frame;
        op.peer->replies.push_back(op);
        peers_.schedule(*op.peer);
    }

    /// Queues a FIN for which there is no operation here. False if memory ran out.
    bool reply(Peer& peer, wire::OpId id, Status status);
    /// Likewise for a frame about the keys of a region.
    bool reply_about(Peer& peer, std::uint64_t key, Next frame);
    /// Likewise for the frame that tells the peer of an operation which this end gives up.
    bool reply_withdrawing(Op& op);
    /// Likewise for a control frame whose fields and payload are `body`.
    bool reply_with(Peer& peer, wire::Control kind, Buffer body);

    /// Its frames are all sent: it may end once the peer has them or, at the delivery level, has handled
    /// them.
    [[gnu::always_inline]] static void await_ack(Op& op) {
        Peer& peer = *op.peer;
        op.next = Next::nothing;
        op.position = peer.connection->sent;
        (op.wants_delivery ? peer.unhandled : peer.unacknowledged).push_back(op);
    }

    /// Ends the operations in await_ack() whose frames the peer now has.
    [[gnu::always_inline]] void on_progress(Peer& peer) {
        end_reached(peer, peer.unacknowledged, peer.connection->acknowledged);
        end_reached(peer, peer.unhandled, peer.connection->handled);
    }

    /// Ends the operation if nothing holds it any more. It may be gone afterwards.
    void finish_if_done(Op& op) {
        if (op.is_transferred() && op.device_copies == 0) finish(op);
    }

    /// Reports success ahead of the end, for an operation that no longer needs the program's buffer.
    void report_early(Op& op);

    /// Reports a failure ahead of the end, for one that has started and no longer uses the program's buffer.
    void abandon(Op& op, Status cause);

    /// Reports a send that has succeeded within its call. Needs has_room().
    [[gnu::always_inline]] void report_send(const Peer& peer, const OpBase& send) {
        bindings_.transmit->reserve();
        report_reserved_send(peer, send);
    }

    /// Ends a plain receive that is in no list, and whose buffer takes this whole message from a known peer.
    [[gnu::always_inline]] void finish_receive(Op& op, const Peer& peer, const wire::Request& message) {
        const Completion completion{.context = op.context,
                                    .buffer = op.parts.start(),
                                    .length = message.length,
                                    .tag = message.tag,
                                    .data = message.data,
                                    .peer = peer.principal->id,
                                    .operation = Operation::receive,
                                    .tagged = message.has(wire::Request::tagged),
                                    .has_data = message.has(wire::Request::has_data)};
        report(completion, *bindings_.receive, bindings_.receives, op.quiet, &peer);
        ops_.recycle(op);
    }

    /// Reports the end of a shared receive that no message here has taken. It is lost if memory ran out.
    void report_unmatched(const Completion& completion);

    /// Reserves entries for completions that belong to no operation. False if memory ran out.
    bool reserve_events(std::size_t count);
    void unreserve_events(std::size_t count);
    /// Uses an entry that reserve_events() has reserved.
    void report_event(const Completion& event, const Peer& peer);

    /// What the operation would report if it ended now.
    Completion completion_of(const Op& op) const;

    // For flushes.
    std::uint64_t next_ticket() const { return next_ticket_; }
    bool is_flushed(std::uint64_t ticket) const;
    static bool is_flushed(std::uint64_t ticket, const Peer& peer);
    FailureLog& failures() { return failures_; }

    /// The warning for a failure gives this text in place of the usual one for its status. Null ends that.
    void explain_failures_by(const char* diagnosis) { diagnosis_ = diagnosis; }
    /// The cause of a failure with a peer, and its remedy. Null for a status that is not about the peer.
    const char* explanation_of(Status status) const;

    /// With `failures`, nothing more is written to queues or counters, and failures are collected there.
    void begin_close(std::vector<Failure>* failures) {
        is_closing_ = true;
        diverted_ = failures;
    }
    bool is_closing() const { return is_closing_; }
    bool is_diverted() const { return diverted_ != nullptr; }

private:
    CompletionRing& ring_of(Kind kind) const {
        return *(kind <= Kind::fetch_atomic ? bindings_.transmit : bindings_.receive);
    }

    static void count(Status status, Counter::Value* counter) {
        if (counter == nullptr) return;
        ++(status == Status::ok || status == Status::unknown_sender ? counter->successes : counter->failures);
    }

    /// The one place that writes a completion. Its entry must be reserved.
    [[gnu::always_inline]] void report(const Completion& completion, CompletionRing& ring,
                                       Counter::Value* counter, bool quiet, const Peer* peer) const {
        count(completion.status, counter);
        if (quiet && completion.status == Status::ok && !completion.released) return ring.unreserve();
        ring.push(completion, peer != nullptr ? &peer->address : nullptr, bindings_.table);
    }

    [[gnu::always_inline]] void report_reserved_send(const Peer& peer, const OpBase& send) {
        const Completion completion{.context = send.context,
                                    .length = send.total,
                                    .tag = send.tag,
                                    .peer = peer.id,
                                    .tagged = send.tagged};
        report(completion, *bindings_.transmit, bindings_.sends, send.quiet, &peer);
    }

    [[gnu::always_inline]] void end_reached(Peer& peer, List<Op, Queued>& waiting,
                                            const driver::Position& reached) {
        while (!waiting.empty() && driver::has_reached(reached, waiting.front().position)) {
            Op& op = waiting.front();
            op.Hook<Queued>::leave_list();
            if (op.is_plain && !is_diverted()) [[likely]] {
                finish_plain_send(op, peer);
            } else {
                finish_if_done(op);
            }
        }
    }

    [[gnu::always_inline]] void finish_plain_send(Op& op, Peer& peer) {
        if (!op.reported) {
            report_reserved_send(peer, op);
            op.Hook<AsPosted>::leave_list();
        }
        op.Hook<OfPeer>::leave_list();
        --slots_in_use_;
        ops_.recycle(op);
        if (!peer.requests.empty()) peers_.schedule(peer);  // One may have waited behind a fence.
    }

    void finish(Op& op);
    void report_end(Op& op, const Completion& completion, const Peer* peer);
    void report_child(Op& child, Completion completion, const Peer* peer);
    void end_range(Op& batch, Status status);
    void note_failure(const Op& op);
    void release(Op& op);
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
    bool is_closing_ = false;
    Peers& peers_;
    Connections& connections_;
    Deadlines& deadlines_;
    std::size_t reserved_events_ = 0;
    FailureLog failures_;
    const char* diagnosis_ = nullptr;
};

}  // namespace braid::message
