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
          ordered_(options.ordered),
          ledger_(ledger),
          copier_(copier),
          sessions_(sessions),
          buffers_(buffers) {}

    /// push(), for a send of one buffer. It takes a short way if there is one.
    [[gnu::always_inline]] Status send(Peer& peer, ConstBytes message, const PostOptions& options) {
        const bool is_plain = may_go_direct(peer, message.size(), options);
        if (is_plain && send_landed(peer, message, options)) return Status::ok;
        return send_with_op(peer, message, options, is_plain);
    }

    /// A send or a write.
    Status push(Kind kind, Peer& peer, std::span<const ConstBytes> parts, RemoteMemory target,
                const PostOptions& options);
    Status read(Peer& peer, std::span<const Bytes> parts, RemoteMemory source, const PostOptions& options);
    Status atomic(Peer& peer, const Atomic& atomic, std::span<const Bytes> results, RemoteMemory target,
                  const PostOptions& options);

private:
    static wire::PlainMessage plain(ConstBytes message, const PostOptions& options) {
        return {options.tag.has_value(), options.data.has_value(), options.tag.value_or(0),
                options.data.value_or(0), message};
    }
    bool may_go_direct(const Peer& peer, std::size_t size, const PostOptions& options) const;
    // False: it was not sent, and nothing has changed.
    bool send_landed(Peer& peer, ConstBytes message, const PostOptions& options);
    bool send_recorded(Peer& peer, ConstBytes message, const PostOptions& options);
    Status send_with_op(Peer& peer, ConstBytes message, const PostOptions& options, bool is_plain);

    Status enqueue(Kind kind, Peer& peer, std::span<const ConstBytes> parts, RemoteMemory target,
                   const PostOptions& options);
    Op* open(Kind kind, RemoteMemory remote, const PostOptions& options, Status& refusal);
    Status refuse(Op& op, Status cause);
    Status accept(Op& op, Peer& peer, const PostOptions& options);

    std::size_t depth_;
    std::uint64_t max_send_size_;
    bool ordered_;
    Ledger& ledger_;
    Copier& copier_;
    session::Sessions& sessions_;
    BufferPool& buffers_;
};

/// Whether a send is a plain message that need not queue behind anything.
[[gnu::always_inline]] inline bool Outbox::may_go_direct(const Peer& peer, std::size_t size,
                                                         const PostOptions& options) const {
    if (!peer.requests.empty() || options.fence || options.level == Level::delivery) return false;
    if (size > max_send_size_ || !peer.has_credit_for(size)) return false;
    return size <= max_inject_size ||
           (!options.copy && !peer.sender.rails.empty() && size <= copier_.eager_limit(peer));
}

// It is over when the link takes it, so it needs no Op.
[[gnu::always_inline]] inline bool Outbox::send_landed(Peer& peer, ConstBytes message,
                                                       const PostOptions& options) {
    const Outlets& outlets = ledger_.outlets();
    if (!outlets.transmit->has_room()) return false;
    const wire::PlainMessage frame = plain(message, options);
    const auto write = [&](wire::Writer& writer) {
        frame.write_head(writer);
        writer.append(message);
    };
    if (!sessions_.send_landed(peer, frame.size(), write)) return false;

    peer.spend_credit_on(message.size());
    if (outlets.sends != nullptr) ++outlets.sends->successes;
    if (options.quiet) return true;
    outlets.transmit->append_unreserved() = {.context = options.context,
                                             .length = message.size(),
                                             .tag = frame.tag,
                                             .peer = peer.id,
                                             .tagged = frame.tagged};
    return true;
}

}  // namespace braid::message
