// What a seed chooses before a random program starts: the network, the nodes and the standing faults.
#pragma once

#include <vector>

#include "tests/sim/cluster.hpp"

namespace braid::sim {

enum class Network : std::uint8_t {
    lossy,     ///< One to three rails.
    reliable,  ///< One or two.
    local,
    mixed,  ///< A network of either kind, and a local transport between the nodes of each host.
};

struct Scenario {
    Scenario(Random& random, Network network, bool peers_end);

    /// Whether connections may end, and operations with them.
    bool may_disrupt() const { return lethal || fails_allocations; }

    /// Whether an operation may have no effect, although its target lives.
    bool may_lose() const { return may_disrupt() || aborts; }

    std::vector<FabricOptions> rails;
    std::vector<Faults> faults;  ///< For each rail.
    std::vector<NodeOptions> nodes;
    std::size_t steps = 0;
    /// Mostly small, plain messages that find their receive posted, so that the fast paths are taken.
    bool brisk = false;
    bool ordered = true;
    bool fails_allocations = false;
    bool removes_addresses = false;
    /// Whether operations have deadlines, and are aborted.
    bool aborts = false;
    /// Whether some nodes are endpoints of one domain.
    bool shares_processes = false;
    /// Whether nodes close, crash and restart, and partitions and stalls outlast the peer timeout.
    bool lethal = false;
};

}  // namespace braid::sim
