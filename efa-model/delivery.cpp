#include "efa-model/delivery.hpp"

#include <algorithm>
#include <cstring>

namespace efa_model {
namespace {

/// Between steps a key can be revoked, a peer killed, and other packets pass.
constexpr std::uint32_t rdma_step = 256 * 1024;

/// Bytes of the model's own.
Piece own_piece(const SendQueue& queue, const void* bytes, std::uint32_t length) {
    return {queue.device().memory->pid, reinterpret_cast<std::uintptr_t>(bytes), length};
}

}  // namespace

Delivery::Delivery(SendQueue& queue, Operation& operation, Peer& peer, Dma& dma)
    : queue_(queue),
      operation_(operation),
      peer_(*peer.memory),
      peer_pins_(peer.pins),
      dma_(dma),
      report_(queue.device().report),
      target_{peer_.port.host, operation.descriptor.target_queue_pair},
      pair_(peer_.queue_pairs[target_.queue_pair]) {}

std::optional<Status> Delivery::run() {
    if (!pair_.can_receive() || pair_.is_datagram != queue_.pair().is_datagram ||
        pair_.queue_key != operation_.descriptor.queue_key) {
        return Status::bad_queue_pair;
    }
    if (operation_.opcode() == Opcode::send) return place_message();
    return move_rdma();
}

Status Delivery::place_message() {
    const auto receive = next_receive();
    if (!receive) return Status::not_ready;
    auto local = local_pieces();
    if (!local) return Status::bad_local_key;

    std::size_t length = operation_.length();
    const std::uint8_t prefix[datagram_prefix] = {};
    if (pair_.is_datagram) {
        local->insert(local->begin(), own_piece(queue_, prefix, sizeof prefix));
        length += sizeof prefix;
    }

    Pieces remote;
    std::size_t room = 0;
    for (const ReceiveDescriptor& descriptor : std::span(receive->descriptors, receive->count)) {
        const Buffer buffer{descriptor.length, descriptor.key, descriptor.address};
        const auto piece = remote_piece(buffer, IBV_ACCESS_LOCAL_WRITE);
        if (!piece) {
            report_.breach(Counter::breach_local_key, target_,
                           "key " + std::to_string(buffer.key) + " does not allow a receive into its buffer");
            consume(*receive, arrival(0), Status::bad_local_key);
            return Status::aborted;
        }
        remote.push_back(*piece);
        room += buffer.length;
    }
    if (length > room) {
        consume(*receive, arrival(0), Status::bad_length);
        return Status::receive_too_short;
    }

    const Status status = copy(*local, remote);
    if (status == Status::ok) consume(*receive, arrival(length), Status::ok);
    return status;
}

std::optional<Status> Delivery::move_rdma() {
    const bool is_read = operation_.opcode() == Opcode::read;
    const bool announces = operation_.descriptor.has_immediate;
    if (!(is_read ? peer_.offered.read : peer_.offered.write)) return Status::feature_mismatch;
    // libfabric's efa_rdm_interop_rdma_read(): reads do not work between 0xefa0 and later devices.
    const bool is_oldest = queue_.device().settings.capabilities.generation == 0;
    if (is_read && is_oldest != (peer_.offered.generation == 0)) return Status::feature_mismatch;
    if (announces && pair_.unsolicited != queue_.pair().unsolicited) return Status::feature_mismatch;
    if (!peer_.find_address_handle(pair_.domain, queue_.device().port)) return Status::unknown_peer;

    const Buffer& remote = operation_.remote();
    const auto right = is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
    const auto piece = remote_piece(remote, right);
    if (!piece) return Status::bad_remote_key;
    const auto local = local_pieces();
    if (!local) return Status::bad_local_key;

    const std::uint32_t left = remote.length - operation_.moved;
    if (left > 0) {
        const std::uint32_t step = std::min(left, rdma_step);
        const std::uint32_t offset = operation_.backwards ? left - step : operation_.moved;
        const Status status = copy({local->front().part(offset, step)}, {piece->part(offset, step)});
        if (status != Status::ok) return status;
        report_.count(is_read ? Counter::rdma_read_bytes : Counter::rdma_write_bytes, step);
        operation_.moved += step;
        if (step < left) return std::nullopt;
    }
    return announces ? announce_write() : Status::ok;
}

Status Delivery::announce_write() {
    const std::uint32_t length = operation_.remote().length;
    Completion entry = arrival(length);
    const std::uint16_t length_high = length >> 16;
    std::memcpy(entry.extra, &length_high, sizeof length_high);
    entry.unsolicited = pair_.unsolicited;

    const auto receive = pair_.unsolicited ? PostedReceive{} : next_receive();
    if (!receive) return Status::not_ready;
    consume(*receive, entry, Status::ok);
    return Status::ok;
}

std::optional<PostedReceive> Delivery::next_receive() {
    Device& device = queue_.device();
    if (!pair_.is_datagram && device.chance.happens(device.settings.faults.rnr)) return std::nullopt;
    return peer_.peek_receive(target_.queue_pair, report_);
}

// Buffers are read now, not when they were posted, which exposes one that is reused too early.
std::optional<Delivery::Pieces> Delivery::local_pieces() {
    if (operation_.descriptor.is_inline) {
        return Pieces{own_piece(queue_, operation_.payload(), operation_.descriptor.count)};
    }
    Pieces pieces;
    for (const Buffer& buffer : operation_.buffers()) {
        const auto piece = local_piece(buffer);
        if (!piece) {
            report_.breach(
                Counter::breach_local_key, queue_.place(),
                "key " + std::to_string(buffer.key) + " was deregistered while an operation used it");
            return std::nullopt;
        }
        pieces.push_back(*piece);
    }
    return pieces;
}

std::optional<Piece> Delivery::local_piece(const Buffer& buffer) const {
    const Device& device = queue_.device();
    auto piece = device.memory->translate(buffer, queue_.pair().domain, operation_.local_access());
    if (piece && device.memory->regions[piece->slot].is_pinned) piece->pins = device.own_pins.get();
    return piece;
}

std::optional<Piece> Delivery::remote_piece(const Buffer& buffer, std::uint32_t access) {
    auto piece = peer_.translate(buffer, pair_.domain, access);
    if (!piece || !peer_.regions[piece->slot].is_pinned) return piece;
    // If this fails, as it does with no descriptor to spare, the bytes are reached by their address.
    if (!peer_pins_) peer_pins_ = PinTable::borrow(peer_.pid, peer_.pins);
    piece->pins = peer_pins_.get();
    return piece;
}

Status Delivery::copy(const Pieces& local, const Pieces& remote) {
    const bool is_read = operation_.opcode() == Opcode::read;
    const Dma::Result result = is_read ? dma_.copy(remote, local) : dma_.copy(local, remote);
    if (result.error == ESRCH) return Status::bad_queue_pair;
    if (result.error != 0) {
        const std::string cause =
            result.error == EFAULT
                ? "registered memory was unmapped or protected, here or on host "
                : std::string(std::strerror(result.error)) + ": cannot reach the memory of host ";
        report_.breach(Counter::breach_memory, queue_.place(), cause + std::to_string(target_.host));
        return Status::aborted;
    }

    report_.count(Counter::device_bytes, result.device_bytes);
    const auto report_stale = [&](Place place) {
        report_.breach(Counter::breach_stale_registration, place,
                       "a buffer's pages were replaced after it was registered, and the old ones were used");
    };
    if (is_read ? result.stale_sink : result.stale_source) report_stale(queue_.place());
    if (is_read ? result.stale_source : result.stale_sink) {
        // The target posted the receive, so stale pages are its breach. With RDMA they need not be: the
        // initiator may have kept an old key.
        if (operation_.opcode() == Opcode::send) {
            report_stale(target_);
        } else {
            report_.count(Counter::stale_remote_accesses);
        }
    }
    return Status::ok;
}

Completion Delivery::arrival(std::size_t length) const {
    const DeviceId source = queue_.device().port;
    Completion entry{};
    entry.queue_type = receive_queue_type;
    entry.opcode = operation_.descriptor.opcode;
    entry.queue_pair = target_.queue_pair;
    entry.length = length;
    entry.source_queue_pair = queue_.place().queue_pair;
    entry.has_immediate = operation_.descriptor.has_immediate;
    entry.immediate = entry.has_immediate ? operation_.descriptor.immediate : 0;
    entry.address_handle = peer_.find_address_handle(pair_.domain, source).value_or(unknown_address_handle);
    if (entry.address_handle == unknown_address_handle &&
        peer_.completion_queues[pair_.receive_completions].reports_gid) {
        std::ranges::copy(source.gid(), entry.extra);
    }
    return entry;
}

void Delivery::consume(const PostedReceive& receive, Completion entry, Status status) {
    for (const ReceiveDescriptor& descriptor : std::span(receive.descriptors, receive.count)) {
        report_.dump("receive", target_, &descriptor, sizeof descriptor);
    }
    if (status == Status::ok) report_.count(Counter::receives);
    entry.request = receive.descriptors[0].request;
    entry.status = status;
    peer_.complete(entry, receive.count, report_);
}

}  // namespace efa_model
