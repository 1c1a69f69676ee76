// One simulated network, or rail. A packet leaves its sender's port, queues on one of several paths, and
// queues again for the receiver's port:
//
//                    +-> path 0 -+
//   sender's port ---+-> path 1 -+--> receiver's port --> receive slots
//                    +-> ...    -+
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "driver/link.hpp"
#include "driver/rdma.hpp"
#include "tests/sim/world.hpp"

namespace braid::sim {

class Attachment;
class Link;
class LocalTransport;
class Transfers;

/// A place where a link plugs in. It fixes the locator, so a restart uses the same station.
using Station = std::uint32_t;

/// A station's first endpoint has this UDP port. On a reliable fabric, all have.
inline constexpr std::uint16_t first_port = 7471;

struct Place {
    Station station = 0;
    std::uint16_t port = first_port;
};

struct Packet {
    Station from = 0;
    Station to = 0;
    std::uint16_t port = first_port;  ///< At `to`.
    std::uint32_t path = 0;
    std::vector<std::byte> bytes{};
    bool congested = false;
    /// On a reliable link: tells the sender whether the receiver took it. It fills in the cookie.
    std::function<void(driver::SendResult)> report{};
    std::optional<driver::Route> immediate_on{};  ///< Set if the bytes are a driver::Immediate.
    std::function<void()> on_arrival{};           ///< Set if it is not Braid's.
};

enum class FabricKind : std::uint8_t {
    lossy,     ///< Like udp.
    reliable,  ///< Like EFA's SRD.
    local,     ///< Like shared memory. It carries frames, so it has no packets, paths or queues.
};

struct FabricOptions {
    FabricKind kind = FabricKind::lossy;
    std::uint32_t mtu = 4096;
    std::uint32_t paths = 16;
    double gbps = 100;       ///< Of each port.
    double path_gbps = 100;  ///< Of each path, each way.
    Duration round_trip = 10us;
    Duration path_skew{};  ///< Each path is this much longer than the one before.
    std::size_t queue_bytes = 256 << 10;
    std::size_t ecn_bytes = SIZE_MAX;  ///< A packet that finds more than this queued is marked.
    std::size_t send_slots = 256;
    std::size_t receive_slots = 4096;
    Duration jitter = 2us;  ///< This and the next three are stated in the link's traits.
    std::uint32_t path_burst = 0;
    std::uint8_t lone_sends = 0;
    std::uint32_t max_window = 1 << 20;
    std::optional<driver::RdmaTraits> rdma{};
    Duration unanswered_after = 1ms;  ///< How long a reliable link tries a receiver that does not answer.
    /// On a local fabric: stations belong to so many users in turn. Different users fall back to the network.
    std::uint32_t users = 1;
};

/// What goes wrong. A test may change it at any time. Chances are per packet or per call.
struct Faults {
    // On a lossy fabric.
    double loss = 0;
    double burst = 0;  ///< That the next `burst_length` packets are lost.
    std::uint32_t burst_length = 8;
    double duplication = 0;
    double damage = 0;                  ///< That one byte of a header or of a frame's head changes.
    std::uint32_t dead_paths = 0;       ///< A bit for each.
    std::size_t black_hole = SIZE_MAX;  ///< Larger packets vanish.
    std::function<bool(const Packet&)> drop{};

    // On a lossy or a reliable fabric.
    double reordering = 0;
    Duration reorder_delay = 10us;  ///< A reordered packet is held for up to this long.
    Duration detour{};              ///< Each way takes this much longer.
    bool cut = false;
    std::set<std::pair<Station, Station>> partitions{};  ///< From, to.
    Duration completion_delay{};                         ///< Send slots come back up to this much late.

    /// On a reliable fabric: that no receive is posted, although there would be room.
    double not_ready = 0;

    // On any fabric.
    double send_refusal = 0;  ///< That the link takes no more of a batch, although it has room.
    double connect_refusal = 0;
    double rdma_refusal = 0;
    double rdma_failure = 0;
    double deferred_revoke = 0;
};

struct FabricCounts {
    std::uint64_t packets = 0;
    std::uint64_t overflowed = 0;   ///< At a full queue, or with no receive slot.
    std::size_t deepest_queue = 0;  ///< In bytes.
    std::size_t largest_packet = 0;
};

class Fabric {
public:
    /// What Ethernet, IP and UDP add to each packet on the wire.
    static constexpr std::size_t framing = 66;

    Fabric(World& world, std::uint8_t rail, const FabricOptions& options);
    ~Fabric();

    World& world() const { return world_; }
    const FabricOptions& options() const { return options_; }
    Transfers& transfers() const { return *transfers_; }

    driver::Locator locator(Place place) const;
    std::optional<Place> place_of(const driver::Locator& locator) const;

    void plug(Station station, Attachment& attachment);
    void unplug(Station station) { ports_[station].attachment = nullptr; }
    /// On a network.
    Link* link_at(Station station) const;
    /// On a local fabric.
    LocalTransport* local_transport(std::uint64_t id) const;

    /// Returns when the packet will have left the sender's port.
    Time send(Packet packet);
    /// Sends a full packet of another protocol through the queues of path 0.
    void send_foreign(Station from, Station to, std::function<void()> on_arrival);
    /// Puts a packet straight into its receiver's slots, whatever the faults.
    void deliver(Packet packet);

    /// Holds the packets that go this way for so long, and then lets them go in any order.
    void stall(Station from, Station to, Duration duration);

    /// Replaces `faults.drop`.
    void drop_next_packet();

    /// The path that a packet takes if its sender chose `path`.
    std::uint32_t path_taken(Station from, Station to, std::uint32_t path) const;
    bool connects(Station from, Station to) const;
    Duration time_to_send(std::size_t bytes) const;

    Faults faults;
    FabricCounts counts;
    /// Sees each packet as it is sent.
    std::function<void(const Packet&)> tap;

private:
    /// A first-in, first-out queue is described by when it will be empty.
    struct Queue {
        Time empty_at{};
    };
    struct SwitchPort {
        Attachment* attachment = nullptr;
        Queue out;
        Queue in;
    };
    using Flight = std::shared_ptr<Packet>;

    bool is_lossy() const { return options_.kind == FabricKind::lossy; }
    SwitchPort& port_of(Station station);
    void damage(Packet& packet);
    bool loses(const Packet& packet);
    std::optional<Time> pass_through(Queue& queue, double gbps, Packet& packet);
    void enter_path(const Flight& packet);
    void enter_port(const Flight& packet);

    World& world_;
    std::uint8_t rail_;
    FabricOptions options_;
    std::vector<SwitchPort> ports_;  ///< By station.
    std::map<std::pair<Station, Station>, Time> stalled_until_;
    std::array<std::array<Queue, 2>, driver::max_paths> paths_{};  ///< Each way.
    std::uint32_t burst_left_ = 0;
    std::unique_ptr<Transfers> transfers_;
};

}  // namespace braid::sim
