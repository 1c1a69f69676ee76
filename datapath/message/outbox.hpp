#pragma once

#include "datapath/message/credit_office.hpp"
#include "datapath/message/transfers.hpp"
#include "datapath/session/direct.hpp"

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

    /// The common case of push(): a message of one packet, on a reliable link with nothing outstanding.
    /// False: it was not sent, and nothing has changed.
    bool send_direct(Peer& peer, ConstBytes message, const PostOptions& options);

    /// A send or a write.
    Status push(Kind kind, Peer& peer, std::span<const ConstBytes> parts, RemoteMemory target,
                const PostOptions& options);
    Status read(Peer& peer, std::span<const Bytes> parts, RemoteMemory source, const PostOptions& options);
    Status atomic(Peer& peer, const Atomic& atomic, std::span<const Bytes> results, RemoteMemory target,
                  const PostOptions& options);

private:
    static constexpr std::size_t max_message_head = sizeof(wire::FrameHead) + 16;

    bool send_landed(Peer& peer, srd::Rail& rail, Bytes head, ConstBytes message, const PostOptions& options);
    bool send_recorded(Peer& peer, srd::Rail& rail, wire::Writer head, ConstBytes message,
                       const PostOptions& options);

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
    const std::size_t size = message.size();
    srd::Rail* rail = session::Sessions::direct_rail(peer, max_message_head + size);
    if (rail == nullptr || size > max_send_size_) return false;
    if (size > max_inject_size && (options.copy || size > copier_.eager_limit(peer))) return false;
    if (!peer.requests.empty() || options.fence || options.level == Level::delivery) return false;
    const std::uint32_t charge = byte_charge(size);
    if (!peer.message_allowance.is_left() || (charge != 0 && !peer.byte_allowance.is_left())) return false;

    std::array<std::byte, wire::numbered_overhead + srd::Record::max_head> head;
    wire::Writer writer(head);
    writer.skip(wire::numbered_overhead);
    const std::uint8_t flags =
        (options.tag ? wire::Request::tagged : 0) | (options.data ? wire::Request::has_data : 0);
    writer.put<std::uint32_t>(static_cast<std::uint32_t>(wire::FrameType::message) | flags << 8 |
                              size << 16);  // A FrameHead.
    if (options.tag) writer.put<std::uint64_t>(*options.tag);
    if (options.data) writer.put<std::uint64_t>(*options.data);

    const bool sent = rail->is(driver::Reliability::local)
                          ? send_landed(peer, *rail, writer.written(), message, options)
                          : send_recorded(peer, *rail, writer, message, options);
    if (!sent) return false;
    peer.message_allowance.spend(1);
    peer.byte_allowance.spend(charge);
    return true;
}

// It is over when the link takes it, so it needs no Op.
[[gnu::always_inline]] inline bool Outbox::send_landed(Peer& peer, srd::Rail& rail, Bytes head,
                                                       ConstBytes message, const PostOptions& options) {
    const Outlets& outlets = ledger_.outlets();
    if (!options.quiet && !outlets.transmit->reserve()) return false;
    if (!sessions_.send_landed(peer, rail, head, message)) {
        if (!options.quiet) outlets.transmit->unreserve();
        return false;
    }
    if (outlets.sends != nullptr) ++outlets.sends->successes;
    if (options.quiet) return true;
    outlets.transmit->append() = {.context = options.context,
                                  .length = message.size(),
                                  .tag = options.tag.value_or(0),
                                  .peer = peer.id,
                                  .tagged = options.tag.has_value()};
    return true;
}

}  // namespace braid::message
