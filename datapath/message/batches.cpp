// A batch is one operation. With the keys of a one-sided region, the copier hands its ranges to the NICs. If
// there are none, or that fails, each range becomes a request of its own, and so the target decides every
// error. Either way its remote data follows in a notice, once all its bytes are in the target's memory.

#include "datapath/message/sender.hpp"

namespace braid::message {
namespace {

struct Survey {
    Status status = Status::ok;
    std::uint64_t bytes = 0;
    Range extent{};
};

[[gnu::noinline]] Survey survey(std::span<const Range> ranges, std::uint64_t buffer_size,
                                std::uint64_t remote_offset) {
    std::uint64_t bytes = 0;
    std::uint64_t lowest = UINT64_MAX;
    std::uint64_t highest = 0;
    for (const Range& range : ranges) {
        std::uint64_t local_end = 0;
        std::uint64_t remote_end = 0;
        if (__builtin_add_overflow(range.local, range.length, &local_end) || local_end > buffer_size ||
            __builtin_add_overflow(range.remote, range.length, &remote_end) ||
            __builtin_add_overflow(bytes, range.length, &bytes)) [[unlikely]] {
            return {Status::invalid_argument};
        }
        lowest = std::min(lowest, range.remote);
        highest = std::max(highest, remote_end);
    }
    if (highest > UINT64_MAX - remote_offset) return {Status::invalid_argument};
    if (bytes > max_transfer_size) return {Status::too_large};
    return {Status::ok, bytes, {.remote = lowest, .length = highest - lowest}};
}

}  // namespace

Status Sender::push_batch(Kind kind, Peer& peer, Bytes buffer, RemoteMemory remote,
                          std::span<const Range> ranges, const PostOptions& options) {
    if (options.copy) return Status::invalid_argument;
    const Survey whole = survey(ranges, buffer.size(), remote.offset);
    if (whole.status != Status::ok) return whole.status;

    memory::DeviceParts device;
    Status refusal = devices_.locate(buffer, device);
    if (refusal != Status::ok) return refusal;
    Op* op = open(kind, whole.bytes, peer, remote, options, refusal);
    if (op == nullptr) return refusal;
    op->parts.assign(buffer);
    op->parts.use_device(device);
    if (whole.bytes != 0) op->batch = {ranges, whole.extent};
    return accept(*op, peer, options);
}

/// False if the transport refused.
bool Sender::start_batch(Op& op) {
    Peer& peer = *op.peer;
    if (!op.has_asked_for_keys && !op.needs_target && !peer.lacks_rdma && !one_sided_.knows_region(op))
        return ask_for_keys(op);

    needs_flush_ = true;  // An earlier frame may have waited for this operation.
    if (one_sided_.start(op)) return true;
    op.has_started = true;
    op.owes_notice = op.has_data;
    if (op.has_data) peer.spend_on_notice(1);
    return start_ranges(op);
}

bool Sender::ask_for_keys(Op& op) {
    Peer& peer = *op.peer;
    driver::Frame frame;
    wire::write_control(frame, wire::KeyQuery{Pool<Op>::id_of(op), op.remote.key});
    frame.flags = flags_for(op, true);
    if (!peer.connection->send(frame)) return false;
    unlink<Queued>(op);
    op.next = Next::nothing;
    op.waits = wait::finish;
    op.has_asked_for_keys = op.is_counted = true;
    ++peer.unanswered;
    return true;
}

bool Sender::take_answer(Peer& peer, const wire::Finish& finish) {
    Op* op = operations_.all().find(finish.id);
    if (op == nullptr || op->peer != &peer || !op->is_batch() || op->waits != wait::finish) return false;
    peer.lacks_rdma = peer.connection->rdma_threshold == UINT64_MAX;
    op->waits = 0;
    op->is_counted = false;
    --peer.unanswered;
    requeue(*op);
    return true;
}

/// Queues more ranges as requests, or else ends the batch. Op::moved counts those that have been queued.
/// Without memory for any, it returns false: the peer is then tried again, as after a refusal of the
/// transport.
bool Sender::start_ranges(Op& batch) {
    Peer& peer = *batch.peer;
    unlink<Queued>(batch);
    batch.next = Next::nothing;

    // The ranges queue behind the requests that can start, but ahead of the first that cannot: it may be
    // fenced behind this batch.
    Op* waiting = peer.requests.first();
    while (waiting != nullptr && may_start(peer, *waiting)) waiting = peer.requests.after(*waiting);

    const std::span<const Range> ranges = batch.batch.ranges;
    while (batch.status == Status::ok && batch.moved < ranges.size() && batch.children < Batch::window) {
        Op* op = operations_.open(batch.kind, false);
        if (op == nullptr && batch.children > 0) break;
        if (op == nullptr) {
            batch.next = Next::ranges;
            peer.replies.push_back(batch);
            return false;
        }
        const Range& range = ranges[batch.moved++];
        op->peer = &peer;
        op->parent = &batch;
        op->needs_target = true;
        op->length = op->total = range.length;
        op->parts.assign(batch.parts.run_at(range.local).first(range.length));
        op->parts.inherit_device(batch.parts);
        op->remote = {batch.remote.key, batch.remote.offset + range.remote};
        ++batch.children;
        peer.initiated.push_back(*op);
        if (waiting != nullptr) {
            op->Hook<Queued>::link_before(*waiting);
        } else {
            peer.requests.push_back(*op);
        }
    }

    batch.waits = batch.children > 0 ? wait::children : 0;
    if (batch.waits == 0 && batch.status == Status::ok && batch.has_data)
        operations_.reply(batch, Next::notice);
    operations_.finish_if_done(batch);
    return true;
}

}  // namespace braid::message
