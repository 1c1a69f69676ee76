// Brings messages and receives together, whichever comes first.
//
//   inbox.cpp     the program's side: posting, peeking, claiming, cancelling
//   arrivals.cpp  the peers' side: messages as they come in
#pragma once

#include "datapath/message/matcher.hpp"
#include "datapath/message/transfers.hpp"

namespace braid::message {

class Inbox {
public:
    Inbox(Ledger& ledger, Transfers& transfers, CreditOffice& credits, session::Sessions& sessions,
          BufferPool& buffers)
        : ledger_(ledger), transfers_(transfers), credits_(credits), sessions_(sessions), buffers_(buffers) {}

    // `from` is null for anyone.
    Status receive(Peer* from, Bytes buffer, const ReceiveOptions& options);
    Status receive(Peer* from, std::span<const Bytes> parts, const ReceiveOptions& options);
    Status receive_many(Peer* from, Bytes buffer, std::size_t min_free, const ReceiveOptions& options);
    std::optional<Arrival> peek(const Peer* from, const ReceiveOptions& options, bool claim);
    Status receive(Claim claim, std::span<const Bytes> parts, const ReceiveOptions& options);
    Status discard(Claim claim);
    Status cancel(void* context);

    /// The common case of on_message(): the first frame is a whole message that fits a plain receive.
    /// Returns the frame's size; or zero, and nothing has changed.
    std::size_t place_direct(Peer& peer, ConstBytes frames);
    /// A failure means that the session cannot go on.
    Status on_message(Peer& peer, const wire::Request& request);
    /// The last continuation of a receive or a stray has arrived.
    Status on_whole(Op& op);

    /// Forgets the peer's offers. Messages that arrived whole stay.
    void on_session_ended(Peer& peer, Status cause);
    /// Cancels every receive that has not matched.
    void cancel_all();

    const UnexpectedMessages& tagged_unexpected() const { return queues_[1].unexpected; }

private:
    struct Queues {
        PostedReceives posted;
        UnexpectedMessages unexpected;
    };

    Queues& queues_of(bool tagged) { return queues_[tagged ? 1 : 0]; }

    // inbox.cpp
    Op* open_receive(Kind kind, std::span<const Bytes> parts, const ReceiveOptions& options, Status& refusal);
    Status match_or_post(Peer* from, std::span<const Bytes> parts, const ReceiveOptions& options);
    void post(Op& op, Peer* from);
    [[gnu::always_inline]] void unpost(Op& op) {
        queues_of(op.tagged).posted.remove(op);
        if (op.peer == nullptr) return;
        --op.peer->directed_receives;
        // A buffer may outlast its source's session, which its children keep track of.
        if (op.children > 0) op.peer = nullptr;
    }
    void end_posted(Op& op, Status status);
    template <class Predicate>
    void end_posted_if(Status status, Predicate is_meant);

    Op* carve(Op& parent, std::uint64_t length);
    Unexpected* claimed(Claim claim) const;
    void deliver(Op& op, Unexpected& message);
    void drop(Unexpected& message);

    // arrivals.cpp
    Op* match(Peer& peer, bool tagged, std::uint64_t tag, std::uint64_t length);
    void place(Op& op, Peer& peer, const wire::Request& request);
    Status keep(Peer& peer, const wire::Request& request, Buffer payload);
    Status start_stray(Peer& peer, const wire::Request& request);

    Ledger& ledger_;
    Transfers& transfers_;
    CreditOffice& credits_;
    session::Sessions& sessions_;
    BufferPool& buffers_;
    std::array<Queues, 2> queues_;
    Pool<Unexpected> unexpected_;
    List<Unexpected, ByArrival> claimed_;
};

[[gnu::always_inline]] inline std::size_t Inbox::place_direct(Peer& peer, ConstBytes frames) {
    wire::PlainMessage message;
    if (!message.parse(frames) || peer.id == any_peer) return 0;
    const ConstBytes payload = message.payload;
    Op* op = queues_of(message.tagged).posted.find(message.tag, peer);
    if (op == nullptr || op->kind != Kind::receive || op->quiet || !op->parts.is_one_run()) return 0;
    if (payload.size() > op->length) return 0;

    std::byte* buffer = op->parts.start();
    unpost(*op);
    ledger_.finish_receive(*op, {.context = op->context,
                                 .buffer = buffer,
                                 .length = payload.size(),
                                 .tag = message.tag,
                                 .data = message.data,
                                 .peer = peer.id,
                                 .operation = Operation::receive,
                                 .tagged = message.tagged,
                                 .has_data = message.has_data});
    // It holds nothing here, so a sender that was over its credit has done no harm.
    credits_.charge(peer, byte_charge(payload.size()));
    copy_bytes(buffer, payload);
    return payload.data() + payload.size() - frames.data();
}

}  // namespace braid::message
