// The seam between the network transport and hardware. A link moves batches of datagrams and knows nothing
// of what they hold. A domain's endpoints share it. The domain lock serialises calls from any thread.
// Once a link is open they never throw or block, and in steady state they allocate nothing.
//
// Who owns which buffer:
// - send() gathers each datagram into the link's own packet memory (or the kernel's) before it returns.
//   That packet is the link's until the device completes it, however late. So an ack that overtakes a
//   completion frees nothing that the device still reads.
// - But a body that has a memory handle may be sent in place. The link then borrows it until the device
//   completes the datagram; see borrows(). Whatever it holds after the peer has acknowledged it, the peer
//   drops as a duplicate.
// - Received datagrams stay valid until the next poll() and, on a lossy link, the next arm(). send() may
//   be called meanwhile. On a reliable link, keep() extends that.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>

#include <braid/status.hpp>
#include <braid/types.hpp>

#include "driver/locator.hpp"
#include "driver/memory.hpp"
#include "driver/time.hpp"

namespace braid::driver {

class PortMembership;
class Rdma;
class SocketWatcher;

/// Every link carries datagrams of this size, so first packets need no negotiation. With its IPv4 and UDP
/// headers it makes the 576 bytes that every host must accept (RFC 791).
inline constexpr std::uint32_t min_mtu = 548;
inline constexpr std::uint32_t max_mtu = 65'000;
inline constexpr std::uint32_t max_paths = 16;

/// An endpoint has at most this many links, and shm besides.
inline constexpr std::size_t max_links = 8;

enum class Reliability : std::uint8_t {
    lossy,     ///< May lose, duplicate and reorder.
    reliable,  ///< May reorder. Gives one SendResult for each datagram that has a cookie.
};

struct Traits {
    /// Whether a GSO batch holds at least two datagrams of this size.
    bool has_gso_for(std::uint32_t size) const { return has_gso && path_burst >= 2 * size; }
    /// A GSO batch ends at so many bytes, when another datagram of this size would not fit.
    std::uint32_t gso_batch_bytes(std::uint32_t size) const { return path_burst - size + 1; }

    std::string device{};  ///< As in Device::name.
    Locator locator{};
    Reliability reliability = Reliability::lossy;
    std::uint32_t mtu = min_mtu;  ///< The largest datagram, in and out.
    std::uint32_t paths = 1;      ///< Ways through the network: source ports, queue pairs.
    /// Bytes worth keeping on one path before moving on, because they leave with one call or doorbell.
    std::uint32_t path_burst = 0;
    /// A path's burst leaves with one call only as a GSO batch: datagrams of one size, and a shorter one to
    /// end with (UDP_SEGMENT).
    bool has_gso = false;
    /// How many sends of a burst, at least 8, go out alone before the rest share packets. Sharing needs a
    /// timer, which costs two system calls, so a link with cheap packets sets this higher. Zero: never share.
    std::uint8_t lone_sends = 0;
    /// Delay that the hosts add to a round trip under load. It is not taken for congestion.
    Duration jitter{};
    /// The bytes that its receive queue holds, for all senders together. A peer's is taken to be as large
    /// until it says otherwise.
    std::uint32_t max_window = 1 << 20;
    /// On a reliable link: the most datagrams that can have arrived and wait for poll() or are kept.
    std::uint32_t receive_depth = 0;
    bool sends_in_place = false;  ///< It can use Outgoing::memory.
    bool checks_payload = false;  ///< On a lossy link: the packet's CRC is to cover all of it.
};

/// The link's own name for a destination, from connect().
using Route = std::uint32_t;

/// One datagram: head, then body. Either may be empty.
struct Outgoing {
    ConstBytes head;
    ConstBytes body;
    std::uint64_t cookie = 0;        ///< On a reliable link: comes back in a SendResult, unless it is zero.
    std::uint8_t path = 0;           ///< Below Traits::paths.
    MemoryHandle* memory = nullptr;  ///< Of the body, if it is worth sending in place. Valid during the call.
};

struct Incoming {
    ConstBytes bytes;
    bool congested = false;     ///< It bore an ECN mark.
    std::uint16_t port = 0;     ///< On a link of Family::ip: the UDP port that it came to, in host order.
    bool is_immediate = false;  ///< It is no datagram: the bytes are an Immediate.
};

/// A peer's Rdma::write_with_immediate() has arrived. None comes for a route that is disconnected.
struct Immediate {
    std::uint32_t owner = 0;  ///< Of the route, as given to connect().
    std::uint32_t data = 0;
    std::uint32_t length = 0;  ///< Of the write.
};

struct SendResult {
    std::uint64_t cookie = 0;
    /// False: the receiver was not ready, or did not answer. The datapath backs off and sends it again.
    bool delivered = false;
    bool unanswered = false;  ///< The receiver did not answer, so the rail may be dead.
};

/// The link knows for certain that a route leads nowhere. It comes after all that the peer had sent.
struct RouteFailure {
    Route route = 0;
    std::uint32_t owner = 0;  ///< As given to connect().
    Status cause = Status::peer_died;
};

/// The end of an Rdma::read(), write() or deferred revoke(). The local buffer is no longer in use.
struct RdmaResult {
    std::uint64_t cookie = 0;
    bool succeeded = false;
};

/// What one poll found. The spans point into the link.
struct Events {
    std::span<const Incoming> received{};
    std::span<const SendResult> sent{};
    std::span<const RdmaResult> copied{};
    std::span<const RouteFailure> failed{};

    bool empty() const { return received.empty() && sent.empty() && copied.empty() && failed.empty(); }
};

class Link {
public:
    Link() = default;
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;
    virtual ~Link() = default;

    /// Constant for the life of the link.
    virtual const Traits& traits() const noexcept = 0;

    /// For Family::ip: receives on one more UDP port, so that each endpoint has an ip:port of its own, and
    /// returns its locator. `listen` is as in LinkRequest. An idle port costs a poll nothing. Throws Error.
    virtual Locator open_port(const std::optional<Locator>& /*listen*/) { return traits().locator; }

    /// Frees a port at once: one from open_port(), or the first one, which is in Traits::locator.
    virtual void close_port(const Locator& /*own*/) noexcept {}

    /// Null unless the first port is shared with other links, as LinkRequest::sharing asks.
    virtual PortMembership* membership() noexcept { return nullptr; }

    /// How well this link suits a locator of its family, for pairing rails. Zero: it cannot reach it.
    /// Higher is closer, such as on the same subnet.
    virtual int affinity(const Locator& /*remote*/) const noexcept { return 1; }

    /// Makes a route without waiting for the peer. The locator comes from the network: check it.
    /// Several routes may lead to one place. Status::again means that a later try may work.
    virtual Status connect(const Locator& remote, std::uint32_t owner, Route& route) noexcept = 0;

    /// Datagrams already accepted still go out, but no SendResult or RouteFailure of the route follows.
    /// Its RDMA is cut short; each RdmaResult still comes.
    virtual void disconnect(Route route) noexcept = 0;

    /// Takes datagrams from the front of the batch, and returns how many. The rest are offered again later.
    virtual std::size_t send(Route route, std::span<const Outgoing> batch) noexcept = 0;

    /// Whether the device may still read a body that was sent in place on this route. That ends in bounded
    /// time if the link is polled, and arm() allows no long sleep unless the descriptor tells of the end.
    virtual bool borrows(Route /*route*/) const noexcept { return false; }

    /// Does a bounded amount of work, and reposts the buffers of the previous poll.
    virtual Events poll() noexcept = 0;

    /// For a link whose poll() is a system call. Until the result has fired, poll() would find nothing and
    /// need not be called. Watching makes the next datagram cost more. Null if the link cannot be watched.
    virtual const SocketWatcher* watch() noexcept { return nullptr; }

    /// On a reliable link: a datagram of the latest poll() stays valid, and its buffer is not reposted, until
    /// release(). The link goes on receiving for as long as less than half its receive depth is kept.
    virtual void keep(const Incoming& /*datagram*/) noexcept {}
    virtual void release(const Incoming& /*datagram*/) noexcept {}

    /// Prepares for sleep: afterwards descriptor() is readable only if, and as soon as, poll() has work.
    /// The caller polls once more and sleeps only if that finds nothing, for no longer than the result:
    /// `forever` if the descriptor tells all, a short time if the link has no interrupts or has a timer.
    virtual Duration arm() noexcept = 0;

    /// Constant, and level-triggered; -1 if the link has no interrupts.
    virtual int descriptor() const noexcept = 0;

    /// Null if the link moves datagrams only.
    virtual Rdma* rdma() noexcept { return nullptr; }

    /// The driver's own counters, for LinkStatistics::driver.
    virtual std::map<std::string, std::uint64_t> counters() const { return {}; }
};

}  // namespace braid::driver
