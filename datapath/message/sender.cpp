#include "datapath/message/sender.hpp"

#include "datapath/message/atomics.hpp"

namespace braid::message {
namespace {

/// Copies of injected payloads, which pile up here while the receiver's pool is full.
constexpr std::size_t max_staged_bytes = 64 << 20;

/// Datagrams that may be on their way to one peer.
constexpr std::uint32_t max_datagrams = 256;

}  // namespace

Sender::Sender(const EndpointOptions& options, const memory::Handles& handles, Operations& operations,
               Connections& connections, Copier& copier, Stager& stager, OneSided& one_sided,
               Exports& exports, BufferPool& buffers)
    : depth_(options.transmit_depth),
      direct_depth_(options.datagrams ? 0 : depth_),
      max_send_size_(std::min(options.max_send_size, options.datagrams ? max_eager_size : max_transfer_size)),
      always_eager_(options.datagrams ? max_eager_size : max_inject_size),
      sends_datagrams_(options.datagrams),
      whole_message_kind_(wire::Request::whole_message(options.ordered ? 0 : wire::Request::unordered)),
      handles_(handles),
      operations_(operations),
      connections_(connections),
      copier_(copier),
      stager_(stager),
      devices_(stager.devices()),
      one_sided_(one_sided),
      exports_(exports),
      buffers_(buffers) {}

Op* Sender::open(Kind kind, std::uint64_t size, Peer& peer, RemoteMemory remote, const PostOptions& options,
                 Status& refusal) {
    refusal = operations_.slots_in_use() >= depth_ ? Status::again : Status::out_of_memory;
    if (refusal == Status::again) return nullptr;
    if (peer.connection == nullptr && peer.final_error == Status::ok && !connections_.connect(peer))
        return nullptr;
    if (std::exchange(peer.only_identifies, false)) peer.silent_ticks = 0;  // Its timeout starts now.
    if (!operations_.make_room(kind) || !operations_.make_room(options.deadline)) return nullptr;
    Op* op = &operations_.open(describe(kind, size, options));
    op->fence = options.fence;
    op->has_data = kind != Kind::read && options.data;
    op->data = options.data.value_or(0);
    op->remote = remote;
    op->deadline = options.deadline.time();
    operations_.set_deadline(*op, options.deadline);
    return op;
}

Status Sender::refuse(Op& op) {
    operations_.take_back(op);
    return Status::out_of_memory;
}

/// Whether a send that is posted now will be the next to leave, and with its payload.
bool Sender::is_next_eager(const Peer& peer, std::uint64_t size) const {
    if (peer.connection == nullptr || peer.connection->is_in_handshake) return false;
    return peer.requests.empty() && size <= eager_limit(peer) && peer.has_credit_for(size);
}

Status Sender::accept(Op& op, Peer& peer, const PostOptions& options) {
    operations_.initiate(op, peer);
    operations_.count_staging(op);
    if (sends_datagrams_ && op.kind == Kind::send) operations_.release_slot(op);
    if (peer.final_error != Status::ok) [[unlikely]] {
        op.status = peer.final_error;
        operations_.finish_if_done(op);
        return Status::ok;
    }
    if (options.level == Level::inject && op.staging && !op.fetches()) {
        op.is_copy = true;
        operations_.report_early(op);
    }
    peer.requests.push_back(op);
    resume(peer, options.more);
    return Status::ok;
}

Status Sender::push(Kind kind, Peer& peer, std::span<const ConstBytes> parts, RemoteMemory target,
                    const PostOptions& options) {
    if (parts.size() > max_parts) return Status::invalid_argument;
    const std::uint64_t size = total_size(parts);
    if (size > (kind == Kind::send ? max_send_size_ : max_transfer_size)) return Status::too_large;
    if (options.copy && size > max_inject_size) return Status::too_large;
    memory::DeviceParts device;
    if (const Status status = devices_.locate(parts, device); status != Status::ok) return status;
    const bool is_datagram = sends_datagrams_ && kind == Kind::send;
    if (device && (options.copy || is_datagram))
        return push_host_copy(kind, peer, parts, device, target, options);
    if (is_datagram) return push_datagram(peer, parts, options);
    const bool is_short = !device && size <= max_inject_size;
    // A copy that waited here for its receive would hold up the completions of later sends.
    const bool may_copy =
        is_short || (!device && !options.fence && kind == Kind::send && is_next_eager(peer, size));
    const bool is_copy = options.copy || (may_copy && completes_early(size, options));
    if (is_copy && operations_.staged_bytes() >= max_staged_bytes) return Status::again;

    Status refusal{};
    Op* op = open(kind, size, peer, target, options, refusal);
    if (op == nullptr) return refusal;
    // A frame has one body, so a short list is cheaper to gather than to send part by part.
    const bool is_staged = is_copy || (parts.size() > 1 && is_short);
    if (!(is_staged ? stage(*op, parts) : op->parts.assign(parts, buffers_))) return refuse(*op);
    op->parts.use_device(device);
    return accept(*op, peer, options);
}

/// For device memory that the program may change as soon as the call returns.
Status Sender::push_host_copy(Kind kind, Peer& peer, std::span<const ConstBytes> parts,
                              const memory::DeviceParts& device, RemoteMemory target,
                              const PostOptions& options) {
    if (operations_.slots_in_use() >= depth_) return Status::again;
    const Buffer copy = buffers_.take(total_size(parts));
    Parts source;
    if (!copy || !source.assign(parts, buffers_)) return Status::out_of_memory;
    source.use_device(device);
    if (const Status status = stager_.read_now(source, copy.bytes()); status != Status::ok) return status;
    const ConstBytes bytes = copy.bytes();
    return push(kind, peer, {&bytes, 1}, target, options);
}

/// Gives the operation a copy of its payload. False if memory ran out.
bool Sender::stage(Op& op, std::span<const ConstBytes> parts) {
    op.staging = buffers_.take(op.total);
    if (!op.staging) return false;
    wire::Writer writer(op.staging.bytes());
    for (const ConstBytes part : parts) writer.append(part);
    op.parts.assign(op.staging.bytes());
    return true;
}

// A datagram takes no transmit slot, so that a silent peer holds up no other. Past the limit, the send
// returns `again` if the peer is taking data. If it has been silent for a tick, the datagram is dropped.
Status Sender::push_datagram(Peer& peer, std::span<const ConstBytes> parts, const PostOptions& options) {
    const bool is_full = peer.unanswered >= max_datagrams;
    if (is_full && peer.silent_ticks == 0) return Status::again;
    if (is_full || peer.final_error != Status::ok || operations_.staged_bytes() >= max_staged_bytes) {
        if (!operations_.make_room(Kind::send)) return Status::out_of_memory;
        operations_.report_send(peer, describe(Kind::send, total_size(parts), options));
        return Status::ok;
    }

    const PostOptions local{.tag = options.tag,
                            .data = options.data,
                            .context = options.context,
                            .level = Level::inject,
                            .quiet = options.quiet,
                            .more = options.more,
                            .deadline = options.deadline};
    Status refusal{};
    Op* op = open(Kind::send, total_size(parts), peer, {}, local, refusal);
    if (op == nullptr) return refusal;
    if (!stage(*op, parts)) return refuse(*op);
    op->is_counted = true;
    ++peer.unanswered;
    return accept(*op, peer, local);
}

Status Sender::read(Peer& peer, std::span<const Bytes> parts, RemoteMemory source,
                    const PostOptions& options) {
    if (parts.size() > max_parts) return Status::invalid_argument;
    const std::uint64_t size = total_size(parts);
    if (size > max_transfer_size) return Status::too_large;

    memory::DeviceParts device;
    Status refusal = devices_.locate(parts, device);
    if (refusal != Status::ok) return refusal;
    Op* op = open(Kind::read, size, peer, source, options, refusal);
    if (op == nullptr) return refusal;
    if (!op->parts.assign(parts, buffers_)) return refuse(*op);
    op->parts.use_device(device);
    return accept(*op, peer, options);
}

// The payload is the operand and then the compare values. An atomic read has none, but sends zeros in the
// operand's place, so that every atomic request gives its size in the same way.
Status Sender::atomic(Peer& peer, const Atomic& atomic, std::span<const Bytes> results, RemoteMemory target,
                      const PostOptions& options) {
    if (!supports(atomic.op, atomic.type)) return Status::unsupported;
    const std::uint64_t result_size = total_size(results);
    const bool only_reads = atomic.op == AtomicOp::read;
    const std::uint64_t size = only_reads ? result_size : atomic.operand.size();
    if (size > max_atomic_size) return Status::too_large;
    const bool sizes_agree = (result_size == 0 || result_size == size) && size % size_of(atomic.type) == 0 &&
                             (!compares(atomic.op) || atomic.compare.size() == size);
    if (!sizes_agree || results.size() > max_parts) return Status::invalid_argument;

    memory::DeviceParts device;
    const std::array operands{atomic.operand, atomic.compare};
    const bool is_located = devices_.locate(results, device) == Status::ok &&
                            devices_.locate(std::span<const ConstBytes>(operands), device) == Status::ok;
    if (!is_located || device) return Status::unsupported;

    Status refusal{};
    const Kind kind = result_size > 0 || only_reads ? Kind::fetch_atomic : Kind::atomic;
    Op* op = open(kind, size, peer, target, options, refusal);
    if (op == nullptr) return refusal;
    op->atomic_op = atomic.op;
    op->datatype = atomic.type;
    op->total = compares(atomic.op) ? 2 * size : size;
    op->staging = buffers_.take(op->total);
    if (!op->staging || !op->parts.assign(results, buffers_)) return refuse(*op);
    if (only_reads) {
        std::ranges::fill(op->staging.bytes(), std::byte{});
    } else {
        copy_bytes(op->staging.data(), atomic.operand);
    }
    if (compares(atomic.op)) copy_bytes(op->staging.data() + size, atomic.compare);
    return accept(*op, peer, options);
}

}  // namespace braid::message
