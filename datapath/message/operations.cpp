#include "datapath/message/operations.hpp"

#include "datapath/message/shared_receives.hpp"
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

const char* explain(Status status) {
    switch (status) {
    case Status::peer_closed: return "it closed its endpoint first; have it wait for its last message";
    case Status::peer_died: return "it exited or crashed; look at its own output";
    case Status::peer_timed_out:
        return "it took no data within BRAID_PEER_TIMEOUT_MS; it crashed or is stopped, or the network drops "
               "its packets, perhaps only the large ones; try `braid ping`";
    case Status::peer_reset: return "it gave up on the connection; its own log says why";
    case Status::protocol_error: return "it broke the protocol; run the same release of Braid at both ends";
    case Status::device_error: return "a device is failing; see `braid info`";
    case Status::peer_restarted:
    case Status::unreachable:
    case Status::job_key_mismatch: return describe(status);
    default: return nullptr;
    }
}

/// False if memory ran out, and then nothing has changed.
bool reserve(CompletionRing& ring, std::size_t count) {
    std::size_t reserved = 0;
    for (; reserved < count && ring.make_room(); ++reserved) ring.reserve();
    if (reserved < count) ring.unreserve(reserved);
    return reserved == count;
}

}  // namespace

bool Operations::rebind(const QueueBindings& bindings) {
    std::size_t initiated = 0;
    std::size_t others = reserved_events_;
    ops_.for_each([&](const Op& op) { (op.is_initiated() ? initiated : others) += op.reserved ? 1 : 0; });
    if (!reserve(*bindings.transmit, initiated)) return false;
    if (!reserve(*bindings.receive, others)) {
        bindings.transmit->unreserve(initiated);
        return false;
    }
    bindings_.transmit->unreserve(initiated);
    bindings_.receive->unreserve(others);
    bindings_ = bindings;
    return true;
}

bool Operations::reply(Peer& peer, wire::OpId id, Status status) {
    Op* op = open(Kind::reply, false);
    if (op == nullptr) return false;
    op->remote_id = id;
    op->status = status;
    assist(*op, peer);
    reply(*op, Next::finish);
    return true;
}

bool Operations::reply_about(Peer& peer, std::uint64_t key, Next frame) {
    Op* op = open(Kind::reply, false);
    if (op == nullptr) return false;
    op->remote.key = key;
    assist(*op, peer);
    reply(*op, frame);
    return true;
}

bool Operations::reply_withdrawing(Op& op) {
    Op* frame = open(Kind::reply, false);
    if (frame == nullptr) return false;
    frame->data = Pool<Op>::id_of(op);
    frame->tag = op.tag;
    assist(*frame, *op.peer);
    reply(*frame, Next::withdraw);
    return true;
}

bool Operations::reply_with(Peer& peer, wire::Control kind, Buffer body) {
    Op* op = open(Kind::reply, false);
    if (op == nullptr) return false;
    op->data = static_cast<std::uint64_t>(kind);
    op->staging = std::move(body);
    assist(*op, peer);
    reply(*op, Next::staged);
    return true;
}

void Operations::report_unmatched(const Completion& completion) {
    if (!reserve(*bindings_.receive, 1)) return;
    report(completion, *bindings_.receive, completion.released ? nullptr : bindings_.receives, false,
           nullptr);
}

bool Operations::reserve_events(std::size_t count) {
    if (!reserve(*bindings_.receive, count)) return false;
    reserved_events_ += count;
    return true;
}

void Operations::unreserve_events(std::size_t count) {
    reserved_events_ -= count;
    bindings_.receive->unreserve(count);
}

void Operations::report_event(const Completion& event, const Peer& peer) {
    if (is_diverted()) return unreserve_events(1);
    --reserved_events_;
    report(event, *bindings_.receive, nullptr, false, &peer);
}

void Operations::release(Op& op) {
    Peer* peer = op.peer;
    if (op.is_initiated()) {
        if (op.owes_notice && op.status != Status::ok) peer->spend_on_notice(-1);
        release_slot(op);
        staged_bytes_ -= op.staging.size();
        unlink<AsPosted>(op);
        if (peer->oldest_copy == &op) [[unlikely]]
            release_later_sends(*peer, op);
    }
    if (op.is_counted) --(op.is_initiated() ? peer->unanswered : peer->serving);
    unlink<OfPeer>(op);
    ops_.destroy(op);
    // A request may have waited for this one: behind a fence, or as one too many without an answer.
    if (peer != nullptr && (!peer->requests.empty() || peer->connection == nullptr)) peers_.schedule(*peer);
}

void Operations::report_early(Op& op) {
    report_end(op, completion_of(op), op.peer);
    op.reported = true;
    if (op.kind == Kind::send) unlink<AsPosted>(op);
}

void Operations::abandon(Op& op, Status cause) {
    if (op.is_range_of_batch()) {
        end_range(*std::exchange(op.parent, nullptr), cause);
    } else {
        const Status status = std::exchange(op.status, cause);
        note_failure(op);
        report_end(op, completion_of(op), op.peer);
        op.status = status;
    }
    op.reported = op.is_abandoned = true;
    unlink<AsPosted>(op);
    release_slot(op);
}

// A batch that has failed starts no more ranges, and ends with the last of those under way.
void Operations::end_range(Op& batch, Status status) {
    if (batch.status == Status::ok) batch.status = status;
    --batch.children;
    if (batch.status == Status::ok) {
        if (batch.children <= Batch::window / 2 && !linked<Queued>(batch)) reply(batch, Next::ranges);
    } else if (batch.children == 0) {
        unlink<Queued>(batch);
        batch.waits = 0;
        finish_if_done(batch);
    }
}

void Operations::finish(Op& op) {
    if (op.is_abandoned) return release(op);
    if (op.has_bad_memory && op.status == Status::ok) op.status = Status::bad_memory;
    if (op.is_range_of_batch()) {
        Op& batch = *op.parent;
        const Status status = op.status;
        release(op);
        return end_range(batch, status);
    }

    Peer* peer = op.peer;
    const bool is_successful_send = op.kind == Kind::send && op.status == Status::ok && !op.reported;
    if (is_successful_send && peer->oldest_copy != nullptr && peer->oldest_copy->ticket < op.ticket) {
        op.waits = wait::earlier_copies;
        return release_slot(op);
    }

    if (op.kind >= Kind::serve_write && op.kind <= Kind::serve_atomic) --served_;
    if (op.status != Status::ok && !op.is_for_peer()) note_failure(op);
    if (op.parent != nullptr) {
        report_child(op, completion_of(op), peer);
    } else {
        Completion completion = completion_of(op);
        if (SharedReceive* buffer = std::exchange(op.shared_buffer, nullptr))
            completion.released = buffer->owner.end_slice(*buffer);
        report_end(op, completion, peer);
    }
    if (!op.owes_finish) return release(op);
    op.owes_finish = op.aborted = op.has_bad_memory = false;
    op.kind = Kind::reply;
    op.parent = nullptr;
    op.region = nullptr;
    op.parts.use({});
    reply(op, Next::finish);
}

void Operations::release_later_sends(Peer& peer, const Op& copy) {
    const auto is_on_its_way = [](const Op& op) {
        return op.is_deferred_copy && op.waits != wait::earlier_copies;
    };
    Op* next_copy = peer.initiated.after(copy);
    while (next_copy != nullptr && !is_on_its_way(*next_copy)) next_copy = peer.initiated.after(*next_copy);
    peer.oldest_copy = next_copy;

    for (Op* next = peer.initiated.after(copy); next != next_copy;) {
        Op& op = *std::exchange(next, peer.initiated.after(*next));
        if (op.waits != wait::earlier_copies) continue;
        op.waits = 0;
        finish(op);
    }
}

const char* Operations::explanation_of(Status status) const {
    return diagnosis_ != nullptr ? diagnosis_ : explain(status);
}

void Operations::note_failure(const Op& op) {
    Peer* peer = op.peer;
    if (op.is_initiated()) {
        failures_.add(op.status);
        peer->failures.add(op.status);
        if (peer->has_aliases()) peer->for_each_twin([&](Peer& alias) { alias.failures.add(op.status); });
    }
    // Only the log can report these: the program regards a copied operation as done, and a destructor drops
    // what close() returns.
    const bool is_unseen = op.reported || (op.is_copy && is_diverted());
    const char* explanation = explanation_of(op.status);
    if (peer == nullptr || (explanation == nullptr && !is_unseen)) return;
    if (std::exchange(is_unseen ? peer->has_logged_loss : peer->has_logged_failure, true)) return;
    peer->has_logged_failure = true;
    if (op.status == Status::closed) {
        explanation = "the endpoint was closed first; call flush() before close(), or give that more time";
    }
    logf(LogLevel::warn, "{} {}: {}", is_unseen ? "injected data never reached" : "an operation failed with",
         peer->address, explanation != nullptr ? explanation : describe(op.status));
}

// The last receive to end in a used-up buffer gives it back, in its own completion if it writes one.
void Operations::report_child(Op& child, Completion completion, const Peer* peer) {
    Op& parent = *child.parent;
    const bool is_last = --parent.children == 0;
    const bool writes_completion = !child.quiet || completion.status != Status::ok;
    completion.released =
        is_last && !linked<Queued>(parent) && parent.status == Status::ok && writes_completion;
    report_end(child, completion, peer);
    if (completion.released) return take_back(parent);
    if (!is_last) return;
    parent.waits &= ~wait::children;
    finish_if_done(parent);
}

Completion Operations::completion_of(const Op& op) const {
    Completion completion{.context = op.context,
                          .buffer = op.is_initiated() ? nullptr : op.parts.start(),
                          .length = op.status == Status::ok && op.kind != Kind::receive_many ? op.length : 0,
                          .tag = op.tag,
                          .data = op.data,
                          .peer = op.peer != nullptr ? op.peer->principal->id : any_peer,
                          .status = op.status,
                          .operation = operation_of(op.kind),
                          .tagged = op.tagged,
                          .has_data = op.has_data && !op.is_initiated(),
                          .released = op.kind == Kind::receive_many};
    completion.may_have_arrived =
        op.status != Status::ok && op.is_initiated() && (op.has_started || op.is_plain);
    if (op.kind == Kind::send) completion.length = op.total;  // However little the receiver took.
    if (op.kind != Kind::receive || op.status != Status::ok) return completion;
    if (op.total > op.length) {
        completion.cut_off = op.total - op.length;
        completion.status = Status::truncated;
    } else if (completion.peer == any_peer && bindings_.report_unknown_senders) {
        completion.status = Status::unknown_sender;
    }
    return completion;
}

Counter::Value* Operations::counter_of(const Op& op) const {
    switch (op.kind) {
    case Kind::send: return bindings_.sends;
    case Kind::write:
    case Kind::atomic: return bindings_.writes;
    case Kind::read:
    case Kind::fetch_atomic: return bindings_.reads;
    case Kind::receive: return bindings_.receives;
    case Kind::serve_write: return bindings_.remote_writes;
    case Kind::serve_read: return bindings_.remote_reads;
    case Kind::serve_atomic: return op.fetch ? bindings_.remote_reads : bindings_.remote_writes;
    default: return nullptr;
    }
}

/// Reports the end to the queue and the counters, or to the list that close() returns.
void Operations::report_end(Op& op, const Completion& completion, const Peer* peer) {
    CompletionRing* ring = std::exchange(op.reserved, false) ? &ring_of(op.kind) : nullptr;
    const bool failed = completion.status != Status::ok;
    const bool is_unwanted = is_diverted() && !op.is_shared;
    if (is_unwanted && failed && !op.is_for_peer()) {
        const Failure failure{completion, peer != nullptr ? driver::pack(peer->address) : Address{}};
        try_to_grow([&] { diverted_->push_back(failure); });
    }
    // A peer's failed access leaves no trace at the target.
    if (op.reported || is_unwanted || (op.is_for_peer() && failed)) {
        if (ring != nullptr) ring->unreserve();
        return;
    }
    const bool wrote =
        op.kind == Kind::serve_write || (op.kind == Kind::serve_atomic && op.atomic_op != AtomicOp::read);
    if (wrote && op.region != nullptr && op.region->writes != nullptr) ++op.region->writes->successes;
    if (ring == nullptr) return count(completion.status, counter_of(op));
    report(completion, *ring, counter_of(op), op.quiet, peer != nullptr ? peer->principal : nullptr);
}

bool Operations::is_flushed(std::uint64_t ticket) const {
    return unflushed_.empty() || unflushed_.first()->ticket >= ticket;
}

bool Operations::is_flushed(std::uint64_t ticket, const Peer& peer) {
    for (const Op& op : peer.initiated) {
        if (linked<AsPosted>(op)) return op.ticket >= ticket;
    }
    return true;
}

}  // namespace braid::message
