// The one seam between the datapath and hardware. A link moves batches of datagrams and knows nothing of
// what they hold. Calls are serialised by the domain's gate, but come from any thread. Once a link is open
// they never throw or block, and in steady state they allocate nothing.
//
// Who owns which buffer:
// - send() gathers each datagram into the link's own packet memory (or the kernel's) before it returns.
//   That packet is the link's until the device completes it, however late. So an ack that overtakes a
//   completion frees nothing that the device still reads.
// - Received datagrams stay valid until the next poll() or arm(); send() may be called meanwhile.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include <braid/status.hpp>
#include <braid/types.hpp>

#include "driver/locator.hpp"
#include "driver/time.hpp"

namespace braid::driver {

class Rdma;

/// Every link carries datagrams of this size, so first packets need no negotiation.
inline constexpr std::uint32_t min_mtu = 1024;
inline constexpr std::uint32_t max_mtu = 65'000;
inline constexpr std::uint32_t max_paths = 16;

enum class Reliability : std::uint8_t {
    lossy,      ///< May lose, duplicate and reorder.
    confirmed,  ///< May reorder. Reports the fate of each datagram that has a cookie, exactly once.
    local,      ///< An accepted datagram arrives, once and in order, even if the sender exits at once.
};

struct Traits {
    std::string device{};  ///< As in Device::name.
    Locator locator{};
    Reliability reliability = Reliability::lossy;
    std::uint32_t mtu = min_mtu;  ///< The largest datagram, in and out.
    std::uint32_t paths = 1;      ///< Ways through the network: source ports, queue pairs.
    /// Bytes worth keeping on one path before moving on, because they leave with one call or doorbell.
    std::uint32_t path_burst = 0;
    /// They do so only as a run: datagrams of one size, and a shorter one to end with (UDP_SEGMENT).
    bool sends_runs = false;
    /// Delay that the hosts add to a round trip under load. It is not taken for congestion.
    Duration jitter{};
    /// The most bytes worth having in flight to one peer: about what its receive queue holds.
    std::uint32_t max_window = 1 << 20;
};

/// The link's own name for a destination, from connect().
using Route = std::uint32_t;

/// One datagram: head, then body. Either may be empty.
struct Outgoing {
    ConstBytes head;
    ConstBytes body;
    std::uint64_t cookie = 0;  ///< On a confirmed link: comes back in a SendResult, unless it is zero.
    std::uint8_t path = 0;     ///< Below Traits::paths.
};

struct Incoming {
    ConstBytes bytes;
    bool congested = false;  ///< It bore an ECN mark.
};

struct SendResult {
    std::uint64_t cookie = 0;
    /// False: the receiver was not ready, or did not answer. The datapath backs off and sends it again.
    bool delivered = false;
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

    /// How well this link suits a locator of its family, for pairing rails. Zero: it cannot reach it.
    /// Higher is closer, such as on the same subnet.
    virtual int affinity(const Locator& /*remote*/) const noexcept { return 1; }

    /// Makes a route without waiting for the peer. The locator comes from the network: check it.
    /// Several routes may lead to one place. Status::again means that a later try may work.
    virtual Status connect(const Locator& remote, std::uint32_t owner, Route& route) noexcept = 0;

    /// Datagrams already accepted still go out, but no SendResult or RouteFailure of the route follows.
    /// Its RDMA is cut short; each RdmaResult still comes.
    virtual void disconnect(Route route) noexcept = 0;

    /// Takes the first so many datagrams, and returns how many. The rest are offered again later.
    virtual std::size_t send(Route route, std::span<const Outgoing> batch) noexcept = 0;

    /// A local link may let the caller build a datagram where the peer will read it. Null: use send().
    virtual std::byte* reserve(Route /*route*/, std::size_t /*size*/) noexcept { return nullptr; }
    /// Sends what was just reserved, with no other call in between.
    virtual void commit(Route /*route*/, std::size_t /*size*/) noexcept {}

    /// Does a bounded amount of work, and reposts the buffers of the previous poll.
    virtual Events poll() noexcept = 0;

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
