#include "datapath/message/ledger.hpp"

#include "driver/log.hpp"

namespace braid::message {
namespace {

Operation operation_of(Kind kind) {
    switch (kind) {
    case Kind::send: return Operation::send;
    case Kind::write: return Operation::write;
    case Kind::read: return Operation::read;
    case Kind::atomic: return Operation::atomic;
    case Kind::fetch_atomic: return Operation::fetch_atomic;
    case Kind::receive_many: return Operation::release;
    case Kind::serve_write: return Operation::remote_write;
    case Kind::serve_atomic: return Operation::remote_atomic;
    default: return Operation::receive;
    }
}

bool is_served(const Op& op) {
    return op.kind >= Kind::stray;
}

}  // namespace

[[gnu::always_inline]] inline void Ledger::initiate(Op& op, Peer& peer) {
    op.peer = &peer;
    op.has_slot = true;
    ++slots_in_use_;
    staged_bytes_ += op.staging.size();
    peer.initiated.push_back(op);
    unflushed_.push_back(op);
}

void Ledger::report_early(Op& op) {
    report(op, completion_of(op));
    op.reported = true;
    if (op.kind == Kind::send) unlink<AsPosted>(op);
}

[[gnu::always_inline]] inline void Ledger::settle_landed(Op& op) {
    Peer& peer = *op.peer;
    const bool is_plain_send = op.kind == Kind::send && op.status == Status::ok && op.waits == 0 &&
                               op.rdma == nullptr && !op.reported;
    if (!is_plain_send || diverted_ != nullptr) return settle(op);
    if (outlets_.sends != nullptr) ++outlets_.sends->successes;
    if (op.quiet) {
        outlets_.transmit->unreserve();
    } else {
        outlets_.transmit->append() = {
            .context = op.context, .length = op.total, .tag = op.tag, .peer = peer.id, .tagged = op.tagged};
    }
    strike_off(op);
}

[[gnu::noinline]] void Ledger::finish(Op& op) {
    Peer* peer = op.peer;
    if (op.owes_answer) answer(*peer, op.remote_id, op.status);
    if (op.is_initiated() && op.status != Status::ok) {
        failures_.add(op.status);
        peer->failures.add(op.status);
    }
    if (op.kind > Kind::stray) {
        --peer->served;
        --served_;
    }

    Completion completion = completion_of(op);
    if (op.parent != nullptr) {
        finish_child(op, completion);
    } else {
        report(op, completion);
    }
    strike_off(op);
}

[[gnu::always_inline]] inline void Ledger::strike_off(Op& op) {
    Peer* peer = op.peer;
    release_slot(op);
    if (op.is_initiated()) staged_bytes_ -= op.staging.size();
    unlink<OfPeer>(op);
    unlink<AsPosted>(op);
    ops_.destroy(op);

    if (peer == nullptr) return;
    if (!peer->is_open()) return sessions_.schedule(*peer);
    const Op* next = peer->requests.first();
    if (next != nullptr && next->fence) sessions_.wake(*peer);
}

// The last receive to end in a used-up buffer gives it back, in its own completion if it writes one.
void Ledger::finish_child(Op& child, Completion& completion) {
    Op& parent = *child.parent;
    const bool is_last = --parent.children == 0;
    const bool writes_completion = !child.quiet || completion.status != Status::ok;
    completion.released =
        is_last && !linked<Queued>(parent) && parent.status == Status::ok && writes_completion;
    report(child, completion);
    if (completion.released) return withdraw(parent);
    if (!is_last) return;
    parent.waits &= ~wait::children;
    settle(parent);
}

Completion Ledger::completion_of(const Op& op) const {
    Completion completion{.context = op.context,
                          .length = op.status == Status::ok ? op.length : 0,
                          .tag = op.tag,
                          .data = op.data,
                          .peer = op.peer != nullptr ? op.peer->id : any_peer,
                          .status = op.status,
                          .operation = operation_of(op.kind),
                          .tagged = op.tagged,
                          .has_data = op.has_data && !op.is_initiated()};
    if (op.kind == Kind::send) completion.length = op.total;  // However little the receiver took.
    if (op.is_initiated()) return completion;
    completion.buffer = op.parts.start();
    if (op.kind == Kind::receive_many) {
        completion.length = 0;
        completion.released = true;
    } else if (op.kind == Kind::receive && op.status == Status::ok) {
        completion.cut_off = op.total - op.length;
        if (completion.peer == any_peer && outlets_.report_unknown_senders)
            completion.status = Status::unknown_sender;
        if (completion.cut_off > 0) completion.status = Status::truncated;
    }
    return completion;
}

Tally* Ledger::tally_of(const Op& op) const {
    switch (op.kind) {
    case Kind::send: return outlets_.sends;
    case Kind::write:
    case Kind::atomic: return outlets_.writes;
    case Kind::read:
    case Kind::fetch_atomic: return outlets_.reads;
    case Kind::receive: return outlets_.receives;
    case Kind::serve_write: return outlets_.remote_writes;
    case Kind::serve_read: return outlets_.remote_reads;
    case Kind::serve_atomic: return op.fetch ? outlets_.remote_reads : outlets_.remote_writes;
    default: return nullptr;
    }
}

void Ledger::report(Op& op, const Completion& completion) {
    const bool failed = completion.status != Status::ok;
    // A peer's failed access is its own affair: the target shows no trace of it.
    const bool is_silent = op.reported || diverted_ != nullptr || (is_served(op) && failed);
    const driver::Address* address = op.peer != nullptr ? &op.peer->address : nullptr;

    if (failed && !is_served(op)) {
        if (diverted_ != nullptr) {
            const Failure failure{completion, address != nullptr ? driver::pack(*address) : Address{}};
            try_to_grow([&] { diverted_->push_back(failure); });
        } else if (op.reported) {
            logf(LogLevel::warn, "an operation that completed at the inject level never reached {}: {}",
                 *address, describe(completion.status));
        }
    }
    if (Tally* tally = is_silent ? nullptr : tally_of(op)) {
        ++(failed && completion.status != Status::unknown_sender ? tally->failures : tally->successes);
    }
    const bool wrote =
        op.kind == Kind::serve_write || (op.kind == Kind::serve_atomic && op.atomic_op != AtomicOp::read);
    if (wrote && !is_silent && op.region != nullptr && op.region->writes != nullptr)
        ++op.region->writes->successes;

    if (!op.reserved) return;
    op.reserved = false;
    if (is_silent || (op.quiet && !failed && !completion.released)) return ring_of(op).unreserve();
    ring_of(op).push(completion, address);
}

bool Ledger::is_flushed(std::uint64_t ticket) const {
    return unflushed_.empty() || unflushed_.first()->ticket >= ticket;
}

bool Ledger::is_flushed(std::uint64_t ticket, const Peer& peer) {
    for (const Op& op : peer.initiated) {
        if (linked<AsPosted>(op)) return op.ticket >= ticket;
    }
    return true;
}

Note* Ledger::add_note(Peer& peer) {
    Note* note = notes_.create();
    if (note == nullptr) {
        sessions_.fail(peer, Status::out_of_memory);
        return nullptr;
    }
    peer.notes.push_back(*note);
    sessions_.wake(peer);
    return note;
}

void Ledger::answer(Peer& peer, wire::OpId id, Status status) {
    Note* note = add_note(peer);
    if (note == nullptr) return;
    wire::Writer writer(note->bytes);
    wire::write_frame(writer, wire::Done{id}, static_cast<std::uint8_t>(status));
    note->size = writer.written().size();
}

void Ledger::pull(Peer& peer, const wire::Pull& pull, ConstBytes window) {
    Note* note = add_note(peer);
    if (note == nullptr) return;
    wire::Writer writer(note->bytes);
    wire::write_frame(writer, pull, 0, window.size());
    writer.append(window);
    note->size = writer.written().size();
}

}  // namespace braid::message
