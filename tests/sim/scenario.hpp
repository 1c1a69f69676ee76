// What a seed chooses before a random program starts: the network, the nodes and the standing faults.
#pragma once

#include <vector>

#include "tests/sim/cluster.hpp"

namespace braid::sim {

enum class Network : std::uint8_t {
    lossy,     ///< One to three rails.
    reliable,  ///< One, two or four rails.
    local,
    mixed,  ///< A network of either kind, and a local transport between the nodes of each host.
};

struct Scenario {
    Scenario(Random& random, Network network, bool with_peers_ending);

    /// Whether connections may end, and operations with them.
    bool may_disrupt() const { return peers_end || fails_allocations; }

    /// Whether an operation may have no effect, although its target lives.
    bool may_lose() const { return may_disrupt() || aborts; }

    std::vector<FabricOptions> rails;
    std::vector<Faults> faults;  ///< For each rail.
    std::vector<NodeOptions> nodes;
    std::size_t steps = 0;
    /// Mostly small, plain messages that find their receive posted, so that the fast paths are taken.
    bool favours_fast_path = false;
    bool ordered = true;
    bool fails_allocations = false;
    bool removes_addresses = false;
    /// Whether operations have deadlines, and are aborted.
    bool aborts = false;
    /// Whether some nodes are endpoints of one domain.
    bool shares_processes = false;
    /// Whether nodes close, crash and restart, and partitions and stalls outlast the peer timeout.
    bool peers_end = false;
};

/// From well under to well over the peer timeout of a scenario that may disrupt.
Duration about_the_peer_timeout(Random& random);

}  // namespace braid::sim
