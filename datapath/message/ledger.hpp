// The start and the end of every operation. Whatever happens in between, an operation that was opened here
// is reported here, once.
#pragma once

#include <vector>

#include "datapath/base/pool.hpp"
#include "datapath/message/peer.hpp"
#include "datapath/session/sessions.hpp"

namespace braid::message {

/// Where an endpoint's operations are reported. Tallies may be null.
struct Outlets {
    CompletionRing* transmit = nullptr;
    CompletionRing* receive = nullptr;
    Tally* sends = nullptr;
    Tally* receives = nullptr;
    Tally* writes = nullptr;
    Tally* reads = nullptr;
    Tally* remote_writes = nullptr;
    Tally* remote_reads = nullptr;
    bool report_unknown_senders = false;
};

class Ledger {
public:
    Ledger(const Outlets& outlets, session::Sessions& sessions) : outlets_(outlets), sessions_(sessions) {}

    const Outlets& outlets() const { return outlets_; }
    const Pool<Op>& ops() const { return ops_; }

    /// Null if memory ran out. With `reports`, its completion has a place from now on.
    [[gnu::always_inline]] Op* open(Kind kind, bool reports) {
        Op* op = ops_.create();
        if (op == nullptr) [[unlikely]]
            return nullptr;
        op->kind = kind;
        op->ticket = next_ticket_++;
        op->reserved = reports && ring_of(*op).reserve();
        if (reports == op->reserved) [[likely]]
            return op;
        ops_.destroy(*op);
        return nullptr;
    }

    /// Takes back an operation that is in no list, as if it had never been opened.
    void withdraw(Op& op) {
        if (op.reserved) ring_of(op).unreserve();
        ops_.destroy(op);
    }

    /// Counts a send, RMA or atomic for flushes, fences and the transmit depth. Call it before the next poll,
    /// which is the soonest that anything can end.
    void initiate(Op& op, Peer& peer);
    /// The operation now needs the peer in order to end.
    void assist(Op& op, Peer& peer) {
        op.peer = &peer;
        peer.assisting.push_back(op);
        sessions_.engage(peer);
    }

    /// The same, for a peer's RMA or atomic.
    void serve(Op& op, Peer& peer) {
        assist(op, peer);
        ++peer.served;
        ++served_;
    }
    bool is_serving() const { return served_ > 0; }

    void release_slot(Op& op) {
        slots_in_use_ -= op.has_slot ? 1 : 0;
        op.has_slot = false;
    }
    std::size_t slots_in_use() const { return slots_in_use_; }
    /// Copies that senders hold for their callers.
    std::size_t staged_bytes() const { return staged_bytes_; }

    /// What the operation would report if it ended now.
    Completion completion_of(const Op& op) const;
    /// Reports success ahead of the end, for an operation that has its own copy of what is left to send.
    void report_early(Op& op);

    /// Ends the operation if nothing holds it any more. It may be gone afterwards.
    void settle(Op& op) {
        if (op.waits == 0 && op.rdma == nullptr && !linked<Queued>(op)) finish(op);
    }
    /// settle(), for an operation whose packets have landed. Most are sends that end here.
    void settle_landed(Op& op);
    /// The common end of a receive, which was never anywhere but in the matcher.
    void finish_receive(Op& op, const Completion& success) {
        outlets_.receive->append() = success;
        if (outlets_.receives != nullptr) ++outlets_.receives->successes;
        ops_.destroy(op);
    }

    /// Queues a Done. Notes never wait for credit.
    void answer(Peer& peer, wire::OpId id, Status status);
    void pull(Peer& peer, const wire::Pull& pull, ConstBytes window);
    void drop_note(Note& note) {
        unlink<Queued>(note);
        notes_.destroy(note);
    }

    // For flushes.
    std::uint64_t next_ticket() const { return next_ticket_; }
    bool is_flushed(std::uint64_t ticket) const;
    static bool is_flushed(std::uint64_t ticket, const Peer& peer);
    FailureLog& failures() { return failures_; }

    /// From now on nothing is written to queues or counters, and failures are collected here instead.
    void divert(std::vector<Failure>& failures) { diverted_ = &failures; }

private:
    CompletionRing& ring_of(const Op& op) const {
        return *(op.is_initiated() ? outlets_.transmit : outlets_.receive);
    }
    Tally* tally_of(const Op& op) const;

    void finish(Op& op);
    void strike_off(Op& op);
    void finish_child(Op& child, Completion& completion);
    void report(Op& op, const Completion& completion);
    Note* add_note(Peer& peer);

    Outlets outlets_;
    session::Sessions& sessions_;
    Pool<Op> ops_;
    Pool<Note> notes_;
    List<Op, AsPosted> unflushed_;
    std::uint64_t next_ticket_ = 0;
    std::size_t slots_in_use_ = 0;
    std::size_t staged_bytes_ = 0;
    std::size_t served_ = 0;
    FailureLog failures_;
    std::vector<Failure>* diverted_ = nullptr;
};

}  // namespace braid::message
