// The seam beneath the message layer. A transport carries frames to a peer: reliably, at most once and in
// order. What it has acknowledged it delivers, and what it cannot deliver ends the connection with a cause.
//
//   Transport    one for each domain: its queues, sockets or rings
//   Connector    one endpoint's use of a transport
//   Connection   between two endpoints, both ways
//
// The message layer implements Acceptor and ConnectionHandler. A transport calls them only from poll() or
// from a timer, never from inside another call, and they may call any function of any Connection or
// Connector. The domain lock serialises all calls. Only set-up throws.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <braid/statistics.hpp>
#include <braid/status.hpp>

#include "driver/address.hpp"
#include "driver/memory.hpp"
#include "driver/rdma.hpp"
#include "driver/time.hpp"

namespace braid::driver {

/// A place in a connection's stream of frames, in the transport's own units. It wraps.
using Position = std::uint32_t;

constexpr bool has_reached(Position now, Position goal) {
    return static_cast<std::int32_t>(now - goal) >= 0;
}

/// One frame to send: its head, then its body. A transport never reads or splits it.
struct Frame {
    /// Another frame or Connection::flush() follows soon, so this one may wait to share a packet.
    static constexpr std::uint8_t more = 1;
    /// The body is valid during the call only. Otherwise it is valid until the frame is acknowledged.
    static constexpr std::uint8_t copy = 2;
    /// A completion waits until the frame is acknowledged, so the ack must not be delayed.
    static constexpr std::uint8_t awaited = 4;
    /// Connection::handled must follow this frame, and the handler be told.
    static constexpr std::uint8_t track_handled = 8;

    static constexpr std::size_t max_head_size = 144;

    std::size_t size() const { return head_size + body.size(); }

    alignas(8) std::array<std::byte, max_head_size> head;
    std::uint32_t head_size = 0;
    std::uint8_t flags = 0;
    ConstBytes body{};
    MemoryHandle* memory = nullptr;  ///< Of the body, if it is worth sending in place.
};

/// Connection::room is never below this.
inline constexpr std::uint32_t min_frame_room = 256;
/// Nor is Connection::max_frame_size below this, while send() takes frames.
inline constexpr std::uint32_t min_established_frame = 512;

/// One way to reach the peer's memory. It has no initialisers, because each copy makes room for max_links.
struct RdmaRail {
    Rdma* rdma;  ///< Valid for as long as the Connector is.
    Route route;
    std::uint8_t local_name;  ///< A window has a key for each name. Both ends see the same pair.
    std::uint8_t remote_name;
    LinkStatistics* statistics;  ///< Valid for as long as the Connector is.
};

/// Each cookie that is given to an Rdma is the address of one of these, and the transport calls it.
class RdmaWaiter {
public:
    std::uint64_t cookie() { return reinterpret_cast<std::uintptr_t>(this); }
    static void notify(const RdmaResult& result) {
        reinterpret_cast<RdmaWaiter*>(result.cookie)->on_rdma_result(result.succeeded);
    }

protected:
    ~RdmaWaiter() = default;
    virtual void on_rdma_result(bool succeeded) noexcept = 0;
};

class ConnectionHandler {
public:
    /// Whole frames, in order, where they lie. Returns how many bytes it took. It takes less only for lack
    /// of memory: the transport then keeps the rest, pushes back on the peer, and offers it again soon.
    virtual std::size_t on_frames(ConstBytes frames) noexcept = 0;

    /// Frames that have overtaken others. It takes those at the front that need no order, and the rest
    /// come through on_frames() in their turn.
    virtual std::size_t on_early_frames(ConstBytes frames) noexcept = 0;

    /// A peer's Rdma::write_with_immediate() has arrived. False for lack of memory: a transport that can be
    /// Connection::is_leased() then offers it again soon, and any other drops it.
    virtual bool on_immediate(std::uint32_t /*data*/, std::uint32_t /*length*/) noexcept { return true; }

    /// Connection::acknowledged or `handled` has moved, or a send that was refused may now work.
    virtual void on_progress() noexcept = 0;

    /// The peer has shown that it lives. It comes before its first frame.
    virtual void on_established(const Address& peer) noexcept = 0;

    /// Use the other transport; no frame was taken. A network connection is gone after this call. An shm
    /// connection repeats the call until it is dropped.
    virtual void on_redirected(const Address& peer) noexcept = 0;

    /// The connection is gone, and borrows nothing any more. Every frame that the peer counts as
    /// acknowledged has been through on_frames().
    virtual void on_closed(Status cause) noexcept = 0;

    /// In place of on_closed(), from a transport that knows more than the status says. The handler logs
    /// `diagnosis`, which gives the cause and the remedy, so that one failure makes one warning.
    virtual void on_failed(Status cause, const char* /*diagnosis*/) noexcept { on_closed(cause); }

    /// Whether some operation waits for this peer.
    virtual bool is_awaited() const noexcept = 0;

protected:
    ~ConnectionHandler() = default;
};

/// Its transport owns it. Timing out a silent peer is for the handler, which watches `handled`.
class Connection {
public:
    /// Takes the whole frame or none of it. After a refusal, on_progress() or on_closed() follows. It also
    /// refuses for lack of memory, while it is being set up or closed, and to give other peers a turn.
    virtual bool send(const Frame& frame) noexcept = 0;

    /// Sends what waits because of Frame::more.
    virtual void flush() noexcept = 0;

    /// Copies the bodies that it still borrows from this memory. False if memory ran out.
    virtual bool detach(ConstBytes memory) noexcept = 0;

    /// Whether a NIC may still read the body of a frame. on_closed() waits for that to end.
    virtual bool is_borrowing() const noexcept { return false; }
    /// Whether the peer has promised to handle all that its NIC has accepted so far.
    virtual bool is_leased() noexcept { return false; }
    /// A copy has failed on this rail. rdma_rails() leaves it out until it is known to work, unless no other
    /// is left.
    virtual void suspect(const RdmaRail& /*rail*/) noexcept {}

    /// Finds out soon whether the peer still has this connection. If not, it closes.
    virtual void verify() noexcept = 0;

    /// Tells the peer that this end has given up: with Status::closed because the endpoint is closing, and
    /// otherwise as a reset. The peer's frames keep coming for as long as it may count them as
    /// acknowledged, which is a second at most unless memory or descriptors are short. Then on_closed()
    /// follows, with this cause.
    virtual void abort(Status cause) noexcept = 0;

    /// Ends it at once, with no further call of the handler. It may lose frames, so it is for an endpoint
    /// that is closing, or a connection that was never established. Needs !is_borrowing().
    virtual void drop() noexcept = 0;

    /// Fills in the rails that are fit for RDMA now, and returns them. There are max_links at most.
    virtual std::span<RdmaRail> rdma_rails(std::span<RdmaRail> space) noexcept = 0;

    /// Fills in the packet counts and the rails.
    virtual void describe(PeerStatistics& statistics) const = 0;

    // The transport writes these, and the handler reads them.

    /// Just behind the latest frame that send() took.
    Position sent = 0;
    /// The peer has all frames before this, and will handle them even if this process exits.
    Position acknowledged = 0;
    /// The peer's handler has taken all frames before this. It may lag, except behind Frame::track_handled;
    /// but while sends are refused or unacknowledged, it moves whenever the peer makes progress.
    Position handled = 0;

    /// The largest frame that send() takes. Valid from the start; it may change with any call.
    std::uint32_t max_frame_size = min_frame_room;
    /// The size to which a piece of a long payload is best cut now. At most max_frame_size.
    std::uint32_t room = min_frame_room;
    /// Above this size, a payload is cheaper by RDMA.
    std::uint64_t rdma_threshold = UINT64_MAX;
    /// While this holds, rdma_threshold may still fall.
    bool is_in_handshake = false;

    /// The connection's NIC registers memory, for RDMA or to send in place.
    bool registers_memory = false;
    /// Set whenever the peer says that it lives, but is short of memory, or this end has no memory to receive
    /// from it. The handler clears it.
    bool pushed_back = false;

protected:
    ~Connection() = default;
};

/// An endpoint, as a transport sees it.
class Acceptor {
public:
    /// The connection that the endpoint has with this peer, on any transport. Null if there is none.
    virtual Connection* connection_with(const Address& peer) noexcept = 0;

    /// A peer has opened a connection. Null means not yet: memory ran out, or an earlier connection with
    /// that address has still to close. The transport then keeps what it has acknowledged, and asks again.
    virtual ConnectionHandler* accept(const Address& peer, Connection& connection) noexcept = 0;

    /// A datagram from outside any connection; see Connector::send_datagram().
    virtual void on_datagram(ConstBytes bytes) noexcept = 0;

protected:
    ~Acceptor() = default;
};

/// Its connections must be gone before it is. Afterwards, peers that send to it get Status::peer_closed.
class Connector {
public:
    virtual ~Connector() = default;

    /// Never waits for the peer. It fails at once only for lack of memory, and then returns null; any other
    /// failure comes through on_closed().
    virtual Connection* connect(const Address& peer, ConnectionHandler& handler) noexcept = 0;

    /// From now on, peers that open a connection get Status::peer_closed.
    virtual void stop_accepting() noexcept = 0;

    /// A rail from one of its NICs that reach GPUs to that NIC itself. They take turns. Empty if it has none.
    virtual std::optional<RdmaRail> loopback(std::uint32_t /*turn*/) noexcept { return std::nullopt; }

    /// Adds an entry to `links` for each device, and adds to the totals of packets and buffers.
    virtual void add_to(Statistics& statistics) const = 0;
};

class Transport {
public:
    virtual ~Transport() = default;

    /// Does a bounded amount of work. True if anything happened.
    virtual bool poll() noexcept = 0;

    /// Prepares for sleep: afterwards a descriptor is readable only if, and as soon as, poll() has work.
    /// The caller polls once more and sleeps only if that finds nothing, and not past deadline().
    virtual void arm() noexcept = 0;

    /// When poll() is next needed even if no descriptor says so. It reflects the latest arm(), and all
    /// calls since.
    virtual Time deadline() noexcept = 0;

    /// Appends the descriptors to sleep on. They are level-triggered. Throws std::bad_alloc.
    virtual void list_descriptors(std::vector<int>& descriptors) const = 0;
};

/// Endpoints that share a LocalTransport have incarnations that are equal in these bits. So a peer finds
/// the transport from the incarnation alone.
inline constexpr std::uint64_t local_transport_mask = ~std::uint64_t{0} << 24;

/// Datagrams for `braid ping`, up to this size.
inline constexpr std::uint32_t max_local_datagram = 16 << 10;

class LocalConnector : public Connector {
public:
    /// Sends one datagram to the Acceptor of that endpoint. It may be lost, and leaves no lasting state at
    /// either end. Returns ok, again, or why the peer cannot be reached. Acceptor::on_datagram() may call it.
    virtual Status send_datagram(std::uint64_t incarnation, ConstBytes head, ConstBytes body) noexcept = 0;
};

/// Joins the endpoints of one host, which have equal Address::host. It is also asked to connect to an
/// address that has no home but shm and another `host`, and then only reports why it cannot.
class LocalTransport : public Transport {
public:
    /// Throws Error.
    virtual std::unique_ptr<LocalConnector> attach(const Address& self, Acceptor& acceptor) = 0;
};

}  // namespace braid::driver
