#pragma once

#include "driver/list.hpp"
#include "datapath/base/timers.hpp"
#include "datapath/srd/reassembly.hpp"
#include "datapath/srd/receiver.hpp"
#include "datapath/srd/sender.hpp"
#include "datapath/wire/packet.hpp"

namespace braid::session {

struct Ready;
struct Waiting;
struct Kept;

/// A copy of a packet, or of its payload, that came too early.
struct KeptPacket : Hook<Kept> {
    Buffer bytes;
    wire::Serial order = 0;
    std::uint8_t port = 0;
    Time arrival{};
};

enum class State : std::uint8_t {
    closed,
    opening,  ///< Our nonce has not been echoed. `remote`, if known, may come from a replay.
    bound,    ///< It has: `remote` is the peer's for good.
    settled,  ///< The peer is bound to us too, so packets need no Hello.
};

/// All that starts afresh with each session.
struct Lifetime {
    State state = State::closed;
    bool heard = false;       ///< Since the last liveness tick.
    bool reached = false;     ///< Likewise: a packet of ours has arrived.
    bool in_doubt = false;    ///< None has for so long that the peer may have given up on the session.
    bool has_frames = false;  ///< The client may have something to send.
    bool owes_reply = false;  ///< Any packet will do.
    bool owes_rails = false;
    bool same_host = false;
    bool broken = false;  ///< It must not take or ack another packet.
    wire::Signal owed_signal = wire::Signal::none;
    Status doom = Status::ok;  ///< Why it ends at `step_at`.
    std::uint8_t reply_port = 0;
    std::uint8_t goodbyes = 0;
    std::uint8_t posts_sent = 0;  ///< At once, during `posting_pass`.
    wire::Token remote{};
    std::uint64_t nonce = 0;
    std::uint64_t remote_incarnation = 0;
    std::uint32_t posting_pass = 0;
    std::uint32_t held_bytes = 0;  ///< Posted, and waiting to share a packet.
    std::uint32_t silent_ticks = 0;
    std::uint32_t packets_resent = 0;
    wire::Serial next_order = wire::first_serial;
    Time last_reached{};  ///< To within a tick.
    Time next_tick = never;
    Time step_at = never;  ///< For its doom, its next goodbye, or another try to connect.
};

/// What an endpoint knows of one peer. It outlives the sessions with that peer, one after another.
struct Session : Lifetime, Hook<Ready>, Hook<Waiting>, Timer {
    bool is_open() const { return state != State::closed; }

    std::uint32_t index = 0;
    srd::Sender sender;
    srd::Receiver receiver;

    driver::Address address;
    Session* next_in_bucket = nullptr;  ///< See Homes.
    PeerId id = any_peer;
    Status fate = Status::ok;  ///< Set once this incarnation of the peer is gone for good.
    bool ever_heard = false;
    bool disowned =
        false;  ///< This end gave up the last session, and a reliable link may hide that from the peer.
    /// It did so on a local link before it was bound. The peer may still bind to that one while the next
    /// binds to the peer's, and would then drop what this end counts as landed. So the next sends nothing
    /// until settled.
    bool left_unbound = false;

    srd::Reassembly reassembly;
    List<KeptPacket, Kept> first_flight;  ///< Until the sender is bound.
};

/// Sessions that are kept only while there are few of them, oldest first. A session can be in one such room:
/// in that of the half-open while it is open, and in that of the disowned while it is closed.
class WaitingRoom {
public:
    std::size_t size() const { return size_; }
    Session& oldest() const { return *sessions_.first(); }

    void add(Session& session) {
        sessions_.push_back(session);
        ++size_;
    }
    void remove(Session& session) {
        size_ -= linked<Waiting>(session) ? 1 : 0;
        unlink<Waiting>(session);
    }

private:
    List<Session, Waiting> sessions_;
    std::size_t size_ = 0;
};

/// Names a packet to a confirmed link. It is no pointer, because an ack may free the record first.
inline std::uint64_t cookie_of(const Session& session, wire::Serial sequence) {
    return (std::uint64_t{session.index} + 1) << 32 | sequence;
}

/// What Client::fill() adds to the frames that it wrote.
struct Filled {
    ConstBytes body{};  ///< Ends the last frame, and stays valid until the packet has landed.
    bool ordered = false;
};

/// The layer above. It never sees a packet twice, and may not end a session from inside these calls.
class Client {
public:
    /// With `index` set to a small number that no other has. Null if memory ran out.
    virtual Session* create_session() = 0;
    /// For a closed session that no address names: whether nothing refers to it any more.
    virtual bool is_disposable(const Session& session) const = 0;
    virtual void destroy_session(Session& session) = 0;

    /// Writes the frames of the packet numbered sender.next_sequence(), and clears has_frames if they are
    /// the last. Writing nothing is fine. `in_runs`: packets of equal size leave as one, so while more
    /// frames wait, filling this one to the last byte is worth a copy.
    virtual Filled fill(Session& session, wire::Writer& frames, bool in_runs) = 0;
    virtual void on_frames(Session& session, ConstBytes frames, bool ordered, wire::Serial order) = 0;
    /// sender.landed() may have advanced.
    virtual void on_landed(Session& session) = 0;
    virtual void on_ended(Session& session, Status cause) = 0;

    /// Whether some operation waits for this peer.
    virtual bool awaits(const Session& session) const = 0;

protected:
    ~Client() = default;
};

}  // namespace braid::session
