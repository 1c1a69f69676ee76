#include "datapath/message/outbox.hpp"

#include "datapath/message/atomics.hpp"

namespace braid::message {
namespace {

/// Copies of injected payloads, which pile up here while the receiver's pool is full.
constexpr std::size_t max_staged_bytes = 64 << 20;
/// About what a request adds to its payload.
constexpr std::size_t request_overhead = 16;

/// How far a request's payload goes to fill a packet. An offer has none, but counts as full so that RDMA can
/// start while the program computes, unless each packet costs a system call.
std::uint64_t weight_of(const Op& op, const Peer& peer) {
    if (op.kind == Kind::read) return 0;
    const auto& rails = peer.sender.rails;
    return op.total > max_eager_size && !rails.empty() && rails.back().sends_runs() ? 0 : op.total;
}

}  // namespace

[[gnu::always_inline]] inline Op* Outbox::open(Kind kind, RemoteMemory remote, const PostOptions& options,
                                               Status& refusal) {
    refusal = ledger_.slots_in_use() >= depth_ ? Status::again : Status::out_of_memory;
    Op* op = refusal == Status::again ? nullptr : ledger_.open(kind, true);
    if (op == nullptr) return nullptr;
    op->context = options.context;
    op->level = options.level;
    op->quiet = options.quiet;
    op->fence = options.fence;
    op->tagged = kind == Kind::send && options.tag;
    op->tag = op->tagged ? *options.tag : 0;
    op->has_data = kind != Kind::read && options.data;
    op->data = options.data.value_or(0);
    op->remote = remote;
    return op;
}

[[gnu::always_inline]] inline bool Outbox::send_recorded(Peer& peer, ConstBytes message,
                                                         const PostOptions& options) {
    if (options.more || options.level == Level::inject) return false;
    const wire::PlainMessage frame = plain(message, options);
    const bool is_copied = frame.size() <= srd::Record::max_head;
    srd::Rail* rail = options.copy && !is_copied ? nullptr : sessions_.direct_rail(peer, frame.size());
    Status refusal{};
    Op* op = rail != nullptr ? open(Kind::send, {}, options, refusal) : nullptr;
    if (op == nullptr) return false;

    op->length = op->total = message.size();
    op->last_sequence = peer.sender.next_sequence();
    const auto write = [&](wire::Writer& writer) __attribute__((always_inline)) {
        frame.write_head(writer);
        if (is_copied) writer.append(message);
    };
    if (!sessions_.send_recorded(peer, *rail, write, {is_copied ? ConstBytes{} : message, ordered_})) {
        ledger_.withdraw(*op);
        return false;
    }
    peer.spend_credit_on(message.size());
    ledger_.initiate(*op, peer);
    peer.landing.push_back(*op);
    return true;
}

Status Outbox::refuse(Op& op, Status cause) {
    ledger_.withdraw(op);
    return cause;
}

[[gnu::always_inline]] inline Status Outbox::accept(Op& op, Peer& peer, const PostOptions& options) {
    ledger_.initiate(op, peer);
    if (peer.fate != Status::ok) [[unlikely]] {
        op.status = peer.fate;
        ledger_.settle(op);
        return Status::ok;
    }
    const bool fetches = op.kind == Kind::read || op.kind == Kind::fetch_atomic;
    if (op.level == Level::inject && op.staging && !fetches) ledger_.report_early(op);

    peer.requests.push_back(op);
    sessions_.engage(peer);
    sessions_.on_posted(peer, request_overhead + weight_of(op, peer), options.more);
    return Status::ok;
}

[[gnu::always_inline]] inline Status Outbox::enqueue(Kind kind, Peer& peer, std::span<const ConstBytes> parts,
                                                     RemoteMemory target, const PostOptions& options) {
    if (parts.size() > max_parts) return Status::invalid_argument;
    const std::uint64_t size = total_size(parts);
    if (size > (kind == Kind::send ? max_send_size_ : max_transfer_size)) return Status::too_large;
    if (options.copy && size > max_inject_size) return Status::too_large;
    const bool copy = options.copy || (options.level == Level::inject && size <= max_inject_size);
    if (copy && ledger_.staged_bytes() >= max_staged_bytes) return Status::again;

    Status refusal{};
    Op* op = open(kind, target, options, refusal);
    if (op == nullptr) return refusal;
    op->length = op->total = size;
    if (copy) {
        op->staging = buffers_.take(size);
        if (!op->staging) return refuse(*op, Status::out_of_memory);
        wire::Writer writer(op->staging.bytes());
        for (const ConstBytes part : parts) writer.append(part);
        op->parts.assign(op->staging.bytes());
    } else if (!op->parts.assign(parts, buffers_)) {
        return refuse(*op, Status::out_of_memory);
    }
    return accept(*op, peer, options);
}

Status Outbox::push(Kind kind, Peer& peer, std::span<const ConstBytes> parts, RemoteMemory target,
                    const PostOptions& options) {
    return enqueue(kind, peer, parts, target, options);
}

[[gnu::noinline]] Status Outbox::send_with_op(Peer& peer, ConstBytes message, const PostOptions& options,
                                              bool is_plain) {
    if (is_plain && send_recorded(peer, message, options)) return Status::ok;
    return enqueue(Kind::send, peer, {&message, 1}, {}, options);
}

Status Outbox::read(Peer& peer, std::span<const Bytes> parts, RemoteMemory source,
                    const PostOptions& options) {
    if (parts.size() > max_parts) return Status::invalid_argument;
    const std::uint64_t size = total_size(parts);
    if (size > max_transfer_size) return Status::too_large;

    Status refusal{};
    Op* op = open(Kind::read, source, options, refusal);
    if (op == nullptr) return refusal;
    op->length = op->total = size;
    if (!op->parts.assign(parts, buffers_)) return refuse(*op, Status::out_of_memory);
    return accept(*op, peer, options);
}

// The payload is the operand and then the compare values. An atomic read has none, but sends zeros in the
// operand's place, so that every atomic request gives its size in the same way.
Status Outbox::atomic(Peer& peer, const Atomic& atomic, std::span<const Bytes> results, RemoteMemory target,
                      const PostOptions& options) {
    if (!supports(atomic.op, atomic.type)) return Status::unsupported;
    const std::uint64_t result_size = total_size(results);
    const bool only_reads = atomic.op == AtomicOp::read;
    const std::uint64_t size = only_reads ? result_size : atomic.operand.size();
    if (size > max_atomic_size) return Status::too_large;
    const bool sizes_agree = (result_size == 0 || result_size == size) && size % size_of(atomic.type) == 0 &&
                             (!compares(atomic.op) || atomic.compare.size() == size);
    if (!sizes_agree || results.size() > max_parts) return Status::invalid_argument;

    Status refusal{};
    Op* op =
        open(result_size > 0 || only_reads ? Kind::fetch_atomic : Kind::atomic, target, options, refusal);
    if (op == nullptr) return refusal;
    op->atomic_op = atomic.op;
    op->datatype = atomic.type;
    op->length = size;
    op->total = compares(atomic.op) ? 2 * size : size;
    op->staging = buffers_.take(op->total);
    if (!op->staging || !op->parts.assign(results, buffers_)) return refuse(*op, Status::out_of_memory);

    if (only_reads) {
        std::ranges::fill(op->staging.bytes(), std::byte{});
    } else {
        copy_bytes(op->staging.data(), atomic.operand);
    }
    if (compares(atomic.op)) copy_bytes(op->staging.data() + size, atomic.compare);
    return accept(*op, peer, options);
}

}  // namespace braid::message
