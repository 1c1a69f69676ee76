// The one send path. A post tries the transport at once. If that refuses, or something is ahead, the
// operation is queued on its peer, and resume() later hands it to the same transmit().
//
//   sender.cpp     accepting sends, RMA and atomics
//   transmit.cpp   turning queued operations into frames
//   batches.cpp    reads and writes of many ranges
#pragma once

#include "datapath/message/exports.hpp"
#include "datapath/message/one_sided.hpp"
#include "datapath/message/stager.hpp"

namespace braid::message {

class Sender {
public:
    Sender(const EndpointOptions& options, const memory::Handles& handles, Operations& operations,
           Connections& connections, Copier& copier, Stager& stager, OneSided& one_sided, Exports& exports,
           BufferPool& buffers);

    /// A send of one host buffer, to a peer that has a connection. It gets a record only if it outlives the
    /// call. False if it has to be queued with push(), and then nothing has changed.
    bool try_send(Peer& peer, ConstBytes message, const PostOptions& options);

    /// A send or a write.
    Status push(Kind kind, Peer& peer, std::span<const ConstBytes> parts, RemoteMemory target,
                const PostOptions& options);
    Status read(Peer& peer, std::span<const Bytes> parts, RemoteMemory source, const PostOptions& options);
    Status atomic(Peer& peer, const Atomic& atomic, std::span<const Bytes> results, RemoteMemory target,
                  const PostOptions& options);

    /// A read or a write.
    Status push_batch(Kind kind, Peer& peer, Bytes buffer, RemoteMemory remote, std::span<const Range> ranges,
                      const PostOptions& options);
    /// Takes the FIN if it answers a wire::KeyQuery.
    bool take_answer(Peer& peer, const wire::Finish& finish);

    /// Sends what the peer has queued, until the transport refuses. With `more`, the last frame may wait.
    void resume(Peer& peer, bool more = false);

    /// For a context, whose messages must not overtake its identity frame.
    void keep_order() { whole_message_kind_ = wire::Request::whole_message(0); }

    /// False while the request waits for credit, answers or its device memory, behind a fence, or for its
    /// deadline to end it.
    bool may_start(const Peer& peer, const Op& op) const;

private:
    /// Up to this size, a copy costs much less than a network's round trip.
    static constexpr std::uint64_t max_early_size = 16 << 10;

    /// The largest payload that is better sent with its request.
    std::uint64_t eager_limit(const Peer& peer) const {
        return std::clamp<std::uint64_t>(copier_.threshold(*peer.connection), always_eager_, max_eager_size);
    }

    /// Whether a send that has credit is copied so that it can complete before its ack.
    static bool completes_early(std::uint64_t size, const PostOptions& options) {
        return options.level == Level::inject && size <= max_early_size;
    }

    /// Whether the program will see the success of a send.
    bool is_awaited(bool quiet) const { return !quiet || operations_.bindings().sends != nullptr; }

    static bool transmit(Peer& peer, const wire::Request& request, std::uint8_t flags,
                         driver::MemoryHandle* memory);
    static OpBase describe(Kind kind, std::uint64_t size, const PostOptions& options);
    void record(Peer& peer, ConstBytes message, driver::MemoryHandle* memory, const PostOptions& options);

    // sender.cpp
    Op* open(Kind kind, std::uint64_t size, Peer& peer, RemoteMemory remote, const PostOptions& options,
             Status& refusal);
    Status refuse(Op& op);
    bool is_next_eager(const Peer& peer, std::uint64_t size) const;
    Status accept(Op& op, Peer& peer, const PostOptions& options);
    bool stage(Op& op, std::span<const ConstBytes> parts);
    Status push_host_copy(Kind kind, Peer& peer, std::span<const ConstBytes> parts,
                          const memory::DeviceParts& device, RemoteMemory target, const PostOptions& options);
    Status push_datagram(Peer& peer, std::span<const ConstBytes> parts, const PostOptions& options);

    // batches.cpp
    bool start_batch(Op& op);
    bool ask_for_keys(Op& op);
    bool start_ranges(Op& batch);

    // transmit.cpp. Each returns false if the transport refused.
    bool send_next(Peer& peer);
    bool send_identity(Peer& peer);
    bool send_credit(Peer& peer);
    bool send_reply(Op& op);
    bool send_request(Op& op);
    bool fetch(Op& first, const List<Op, Queued>& queue);
    bool send_piece(Op& op, List<Op, Queued>& queue);
    void find_handle(Op& op) const;
    driver::MemoryHandle* handle_for(const Op& op, ConstBytes body) const;
    wire::Request request_for(Op& op, bool is_rendezvous) const;
    std::uint8_t flags_for(const Op& op, bool is_last_frame);

    std::size_t depth_;
    std::size_t direct_depth_;  ///< For try_send(), which takes no datagram.
    std::uint64_t max_send_size_;
    std::uint64_t always_eager_;  ///< The least eager_limit().
    bool sends_datagrams_;
    std::uint8_t whole_message_kind_;  ///< Before the flags of the message itself.
    bool expects_more_ = false;        ///< The argument of resume().
    bool needs_flush_ = false;
    const memory::Handles& handles_;
    Operations& operations_;
    Connections& connections_;
    Copier& copier_;
    Stager& stager_;
    memory::DeviceBuffers& devices_;
    OneSided& one_sided_;
    Exports& exports_;
    BufferPool& buffers_;
};

/// Hands a request to the transport, and spends its credit. False if that refused.
[[gnu::always_inline]] inline bool Sender::transmit(Peer& peer, const wire::Request& request,
                                                    std::uint8_t flags, driver::MemoryHandle* memory) {
    driver::Frame frame;
    wire::Writer head(frame.head);
    request.write_head(head);
    frame.head_size = head.written().size();
    frame.flags = flags;
    frame.body = request.payload;
    frame.memory = memory;
    if (!peer.connection->send(frame)) [[unlikely]]
        return false;

    if (request.is_message()) {
        peer.message_allowance.spend(1);
        const bool is_charged =
            request.length > max_inline_payload && !request.has(wire::Request::rendezvous);
        if (is_charged) peer.byte_allowance.spend(byte_charge(request.length));
    } else if (request.has(wire::Request::has_data)) {
        peer.spend_on_notice(1);
    }
    return true;
}

[[gnu::always_inline]] inline OpBase Sender::describe(Kind kind, std::uint64_t size,
                                                      const PostOptions& options) {
    const bool is_send = kind == Kind::send;
    return {.kind = kind,
            .reserved = true,
            .wants_delivery = is_send && options.level == Level::delivery,
            .tagged = is_send && options.tag,
            .quiet = options.quiet,
            .is_copy = options.copy,
            .context = options.context,
            .tag = is_send ? options.tag.value_or(0) : 0,
            .length = size,
            .total = size};
}

/// For a send that the transport has taken whole, but that the peer may not have yet.
[[gnu::always_inline]] inline void Sender::record(Peer& peer, ConstBytes message,
                                                  driver::MemoryHandle* memory, const PostOptions& options) {
    OpBase send = describe(Kind::send, message.size(), options);
    send.is_plain = true;
    if (completes_early(message.size(), options)) {
        operations_.report_send(peer, send);
        send.is_copy = send.reported = true;
        send.reserved = false;
    }
    // The record keeps the buffer and its handle, so that an abort can detach them from the transport.
    Op& op = operations_.open(send, {const_cast<std::byte*>(message.data()), message.size()}, memory);
    operations_.set_deadline(op, options.deadline);
    operations_.initiate(op, peer);
    Operations::await_ack(op);
}

[[gnu::always_inline]] inline bool Sender::try_send(Peer& peer, ConstBytes message,
                                                    const PostOptions& options) {
    using driver::Frame;
    using wire::Request;
    constexpr std::size_t longest_head = wire::frame_start_size + 16;
    static_assert(longest_head + max_inline_payload <= driver::min_frame_room);

    const Deadline deadline = options.deadline;
    if (deadline.is_set() && (operations_.has_passed(deadline.time()) || !operations_.make_room(deadline)))
        return false;
    const std::size_t size = message.size();
    if (!peer.requests.empty() || peer.oldest_copy != nullptr || options.fence) return false;
    if (size > max_send_size_ || operations_.slots_in_use() >= direct_depth_ || !peer.has_credit_for(size))
        return false;
    if (size > max_inline_payload) {
        if (size > (options.copy ? max_inject_size : eager_limit(peer))) return false;
        if (longest_head + size > peer.connection->room) return false;
    }
    if (!operations_.has_room(Kind::send)) return false;

    Request request{.kind = Request::whole_message(whole_message_kind_ & Request::unordered),
                    .length = size,
                    .payload = message};
    if (options.tag) {
        request.kind |= Request::tagged;
        request.tag = *options.tag;
    }
    if (options.data) {
        request.kind |= Request::has_data;
        request.data = *options.data;
    }
    std::uint8_t flags = (options.more ? Frame::more : 0) | (options.copy ? Frame::copy : 0);
    if (options.level == Level::delivery) flags |= Frame::track_handled;
    if (completes_early(size, options)) {
        flags |= Frame::copy;
    } else if (is_awaited(options.quiet)) {
        flags |= Frame::awaited;
    }
    const bool may_go_in_place =
        size > max_inline_payload && peer.connection->registers_memory && (flags & Frame::copy) == 0;
    driver::MemoryHandle* memory = may_go_in_place ? handles_.pinned(message) : nullptr;
    if (!transmit(peer, request, flags, memory)) [[unlikely]]
        return false;

    if (options.level != Level::delivery && peer.connection->acknowledged == peer.connection->sent) {
        operations_.report_send(peer, describe(Kind::send, size, options));
    } else {
        record(peer, message, memory, options);
    }
    return true;
}

}  // namespace braid::message
