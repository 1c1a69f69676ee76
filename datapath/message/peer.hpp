#pragma once

#include "datapath/base/timers.hpp"
#include "datapath/message/credits.hpp"
#include "datapath/message/op.hpp"

namespace braid::message {

class Engine;

struct ByAddress;
struct Ready;
struct Stalled;

/// Payloads up to this size travel with their request; larger ones go by rendezvous.
inline constexpr std::size_t max_eager_size = 64 << 10;

/// A payload this small is held inside the record of its message, and needs no byte credit.
inline constexpr std::size_t max_inline_payload = 64;

/// RMA and atomics that one end may have started and not seen answered. It bounds the target's memory.
inline constexpr std::uint32_t max_unanswered = 1024;

/// The byte credit for a payload that travels with its request: what holding it would occupy.
inline std::uint32_t byte_charge(std::size_t size) {
    return size <= max_inline_payload ? 0 : BufferPool::footprint(size);
}

/// Whether this incarnation of a peer is gone for good.
inline bool is_final(Status cause) {
    return cause == Status::peer_closed || cause == Status::peer_died || cause == Status::peer_restarted;
}

/// Remembers failures until a flush has returned them.
struct FailureLog {
    std::uint32_t count = 0;
    std::uint32_t flushed = 0;
    Status latest = Status::ok;

    void add(Status status) {
        ++count;
        latest = status;
    }
};

/// What starts afresh with each connection.
struct ConnectionState {
    Allowance byte_allowance{initial_byte_credit};
    Allowance message_allowance{initial_message_credit};
    Op* continued = nullptr;  ///< What continuations now belong to.

    /// The oldest copied send whose bytes wait here for a match. The program regards it as sent, so no later
    /// send may report success before it has arrived.
    Op* oldest_copy = nullptr;

    std::uint64_t incarnation = 0;  ///< The peer's, once it has answered.
    std::uint32_t partials_sent = 0;
    std::uint32_t partials_received = 0;
    std::uint32_t notices_sent = 0;      ///< RMA and atomics with remote data, which cost message credit,
    std::uint32_t notices_received = 0;  ///< but are not messages.
    std::uint32_t request_bytes = 0;     ///< Sent since the last segment.
    driver::Position last_finish = 0;    ///< A close waits until the peer has this.

    // See Connections::on_tick().
    driver::Position handled_at_tick = 0;
    driver::Position last_ping = 0;
    std::uint32_t silent_ticks = 0;
    bool heard = false;
    bool is_kept_alive = false;  ///< It is awaited even while idle, for the roster or for a probe.

    /// What keeps the peer awaited besides operations: an answer that is due, or being the endpoint's one
    /// peer.
    std::uint16_t watchers = 0;

    bool is_established = false;
    bool is_on_network = false;
    bool only_identifies = false;  ///< See Connections::seek(). Its failure fails no receive.
    bool is_refused = false;       ///< The transport did not take the latest frame.
    bool is_broken = false;        ///< The peer has broken the protocol, and its frames are dropped.
    bool lacks_rdma = false;       ///< Known once a batch has asked for keys.
    bool owes_credit = false;
    bool owes_identity = false;  ///< See Connections::attach().
    bool has_asked_to_connect = false;
    /// Since its last grant, it has caused completions that used up no posted receive.
    bool adds_completions = false;
};

/// What an endpoint knows of one peer. It outlives the connections with that peer, one after another.
struct Peer final : driver::ConnectionHandler,
                    ConnectionState,
                    Timer,
                    Hook<ByAddress>,
                    Hook<Ready>,
                    Hook<Stalled> {
    Peer(Engine& owner, const driver::Address& where) : engine(owner), address(where) {}

    // These pass the event to the engine.
    std::size_t on_frames(ConstBytes frames) noexcept override;
    std::size_t on_early_frames(ConstBytes frames) noexcept override;
    bool on_immediate(std::uint32_t data, std::uint32_t length) noexcept override;
    void on_progress() noexcept override;
    void on_established(const driver::Address& remote) noexcept override;
    void on_redirected(const driver::Address& remote) noexcept override;
    void on_closed(Status cause) noexcept override { on_failed(cause, nullptr); }
    void on_failed(Status cause, const char* diagnosis) noexcept override;
    void on_timer(Time now) noexcept override;

    bool is_awaited() const noexcept override {
        return !initiated.empty() || !assisting.empty() || directed_receives > 0 || watchers > 0 ||
               is_kept_alive;
    }

    /// Whether a new connection may still reach it.
    bool may_be_alive() const { return final_error == Status::ok && !has_left; }

    /// The peer whose connection carries this one's traffic.
    Peer& carrier() {
        Peer* peer = this;
        while (peer->is_alias) peer = peer->twin;
        return *peer;
    }
    bool has_aliases() const { return !is_alias && twin->is_alias; }

    template <class Visitor>
    void for_each_twin(Visitor visit) const {
        for (Peer* other = twin; other != this; other = other->twin) visit(*other);
    }

    /// For a message that travels with its payload.
    bool has_credit_for(std::size_t size) const {
        return message_allowance.is_left() && (byte_charge(size) == 0 || byte_allowance.is_left());
    }

    /// Whether one more RMA, atomic or query from the peer would break the protocol.
    bool is_at_serving_limit() const { return serving >= 2 * max_unanswered; }
    /// Remote data costs message credit. A negative count takes it back.
    void spend_on_notice(std::int32_t count) {
        message_allowance.spend(count);
        notices_sent += count;
    }

    Engine& engine;
    driver::Connection* connection = nullptr;
    PeerId id = any_peer;
    Status final_error = Status::ok;  ///< Set once this incarnation of the peer is gone for good.
    bool was_heard = false;           ///< On any connection.
    bool is_watched = false;          ///< Its timer is set.
    bool has_logged_failure = false;

    // Operations that have a frame to send.
    List<Op, Queued> requests;  ///< In the order posted.
    List<Op, Queued> replies;   ///< CTS, FIN and the like. They never wait for credit.
    List<Op, Queued> streams;   ///< Sources of segments.

    // Operations whose frames are all sent, in the order of Op::position.
    List<Op, Queued> unacknowledged;
    List<Op, Queued> unhandled;

    List<Op, OfPeer> initiated;  ///< In the order posted.
    List<Op, OfPeer> assisting;  ///< Matched receives, and work done for the peer.

    Grant byte_grant{initial_byte_credit};
    Grant message_grant{initial_message_credit};
    std::uint32_t directed_receives = 0;
    std::uint32_t unanswered = 0;               ///< RMA and atomics started here,
    std::uint32_t serving = 0;                  ///< and those of the peer.
    std::uint32_t holds = 0;                    ///< Flushes, contexts and others that point at it.
    [[no_unique_address]] FailureLog failures;  ///< The flags below fill its padding.
    bool has_logged_loss = false;
    bool has_logged_push_back = false;
    bool is_alias = false;         ///< One of its twins has the connection, and all operations.
    bool has_left = false;         ///< It has closed, and receives that are directed at it stay posted.
    bool owes_end_report = false;  ///< It is gone, and its last messages are still being uploaded.
    bool has_joined = false;       ///< See Roster.
    /// Why its latest connection ended, until a probe has returned that.
    Status unprobed_error = Status::ok;
    driver::Address address;
    Peer* principal = this;  ///< The peer that its messages are matched and reported as. See contexts.hpp.
    Peer* twin = this;       ///< A ring of the peers that have led to one endpoint. See aliases.cpp.
};

/// Gives one peer the operations that are queued on another, none of which has sent a frame.
void move_requests(Peer& from, Peer& to);

/// Queues an operation that has started before. It goes first, since another may be fenced behind it.
inline void requeue(Op& op) {
    List<Op, Queued>& requests = op.peer->requests;
    op.next = Next::request;
    Op* first = requests.first();
    if (first != nullptr && first->next == Next::continuation) return requests.insert_after(*first, op);
    requests.push_front(op);
}

/// The target has done its part of an RMA or atomic, so the initiator may start another.
inline void stop_serving(Op& op) {
    if (op.is_initiated() || !op.is_counted) return;
    op.is_counted = false;
    --op.peer->serving;
}

/// The first frame of the peer's request has brought so many bytes, and continuations bring the rest.
inline void await_continuations(Op& op, std::size_t arrived) {
    op.moved = arrived;
    op.waits = wait::continuations;
    op.peer->continued = &op;
    ++op.peer->partials_received;
}

}  // namespace braid::message
