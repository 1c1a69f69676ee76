// A world with its fabrics and nodes, where every node knows every other.
#pragma once

#include <deque>
#include <vector>

#include "tests/sim/fabric.hpp"
#include "tests/sim/node.hpp"
#include "tests/sim/world.hpp"

namespace braid::sim {

/// Nodes are numbered in the order of their making, and that number is their PeerId in every table.
constexpr PeerId peer(std::size_t node) {
    return PeerId{static_cast<std::uint32_t>(node)};
}

/// What the udp link states, on a path as slow as a kernel's.
FabricOptions kernel_udp();
/// A fabric like EFA's SRD.
FabricOptions reliable_fabric();
/// A fabric like shared memory.
FabricOptions local_fabric();

class Cluster {
public:
    Cluster(std::uint64_t seed, const std::vector<FabricOptions>& rails, std::size_t count = 2,
            const NodeOptions& options = {});
    ~Cluster();

    Node& operator[](std::size_t node) { return nodes_[node]; }
    std::size_t size() const { return nodes_.size(); }
    Fabric& fabric(std::size_t rail = 0) { return fabrics_[rail]; }
    std::deque<Fabric>& fabrics() { return fabrics_; }

    /// Starts a node on a new station, or on that of one which is gone.
    Node& add(const NodeOptions& options = {}, std::optional<Station> station = {});
    /// Starts a node in the process of an open one.
    Node& add_beside(std::size_t sibling, const NodeOptions& options = {});

    /// Runs until the node has gathered that many completions.
    bool await(std::size_t node, std::size_t completions, Duration limit = 10s);
    /// Runs until no open node holds an operation, a packet or a buffer. Fails the test if one still does.
    void check_settles(Duration limit = 10s);
    /// One of the statistics, summed over a node's links.
    std::uint64_t total(std::size_t node, std::uint64_t LinkStatistics::* field);

    World world;

private:
    Node& introduce(Node& added);

    std::deque<Fabric> fabrics_;
    std::deque<Node> nodes_;
};

}  // namespace braid::sim
