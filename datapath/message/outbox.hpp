#pragma once

#include "datapath/message/credit_office.hpp"
#include "datapath/message/transfers.hpp"

namespace braid::message {

/// Accepts sends, RMA and atomics, and queues them on their peer.
class Outbox {
public:
    Outbox(const EndpointOptions& options, Ledger& ledger, Copier& copier, session::Sessions& sessions,
           BufferPool& buffers)
        : depth_(options.transmit_depth),
          max_send_size_(std::min(options.max_send_size, max_transfer_size)),
          ledger_(ledger),
          copier_(copier),
          sessions_(sessions),
          buffers_(buffers) {}

    /// Over a local link with nothing queued, a small send is over when the link takes it, and needs no
    /// Op. False: it was not sent, and nothing has changed.
    bool send_direct(Peer& peer, ConstBytes message, const PostOptions& options);

    /// A send or a write.
    Status push(Kind kind, Peer& peer, std::span<const ConstBytes> parts, RemoteMemory target,
                const PostOptions& options);
    Status read(Peer& peer, std::span<const Bytes> parts, RemoteMemory source, const PostOptions& options);
    Status atomic(Peer& peer, const Atomic& atomic, std::span<const Bytes> results, RemoteMemory target,
                  const PostOptions& options);

private:
    Op* open(Kind kind, RemoteMemory remote, const PostOptions& options, Status& refusal);
    Status refuse(Op& op, Status cause);
    Status accept(Op& op, Peer& peer, const PostOptions& options);

    std::size_t depth_;
    std::uint64_t max_send_size_;
    Ledger& ledger_;
    Copier& copier_;
    session::Sessions& sessions_;
    BufferPool& buffers_;
};

[[gnu::always_inline]] inline bool Outbox::send_direct(Peer& peer, ConstBytes message,
                                                       const PostOptions& options) {
    constexpr std::size_t max_head = sizeof(wire::FrameHead) + 16;
    const std::size_t size = message.size();
    if (max_head + size > sessions_.direct_limit(peer) || size > max_send_size_) return false;
    if (size > max_inject_size && (options.copy || size > copier_.eager_limit(peer))) return false;
    if (!peer.requests.empty() || options.fence || options.level == Level::delivery) return false;
    const std::uint32_t charge = byte_charge(size);
    if (!peer.message_allowance.is_left() || (charge != 0 && !peer.byte_allowance.is_left())) return false;

    const Outlets& outlets = ledger_.outlets();
    if (!options.quiet && !outlets.transmit->reserve()) return false;
    std::array<std::byte, wire::numbered_overhead + max_head> head;
    wire::Writer writer(head);
    writer.skip(wire::numbered_overhead);
    const std::uint8_t flags =
        (options.tag ? wire::Request::tagged : 0) | (options.data ? wire::Request::has_data : 0);
    writer.put<wire::FrameHead>({wire::FrameType::message, flags, static_cast<std::uint16_t>(size)});
    if (options.tag) writer.put<std::uint64_t>(*options.tag);
    if (options.data) writer.put<std::uint64_t>(*options.data);
    if (!sessions_.send_direct(peer, writer.written(), message)) {
        if (!options.quiet) outlets.transmit->unreserve();
        return false;
    }

    peer.message_allowance.spend(1);
    peer.byte_allowance.spend(charge);
    if (outlets.sends != nullptr) ++outlets.sends->successes;
    if (options.quiet) return true;
    outlets.transmit->append() = {.context = options.context,
                                  .length = size,
                                  .tag = options.tag.value_or(0),
                                  .peer = peer.id,
                                  .tagged = options.tag.has_value()};
    return true;
}

}  // namespace braid::message
