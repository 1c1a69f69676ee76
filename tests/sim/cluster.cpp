#include "tests/sim/cluster.hpp"

#include <algorithm>

namespace braid::sim {
namespace {

bool is_at_rest(const Node& node) {
    if (!node.is_open()) return true;
    const Statistics held = node.statistics();
    return held.pending_operations == 0 && held.packets_in_flight == 0 && held.unexpected_messages == 0 &&
           held.unexpected_bytes == 0 && held.buffer_bytes == 0;
}

}  // namespace

FabricOptions kernel_udp() {
    return {.mtu = 1472,
            .paths = 4,
            .gbps = 10,
            .path_gbps = 10,
            .round_trip = 30us,
            .queue_bytes = 4 << 20,
            .jitter = 400us,
            .path_burst = 64'000,
            .lone_sends = 8};
}

FabricOptions reliable_fabric() {
    return {.kind = FabricKind::reliable, .mtu = 8192, .receive_slots = 256};
}

FabricOptions local_fabric() {
    return {.kind = FabricKind::local, .mtu = 8192, .round_trip = 1us, .send_slots = 64};
}

Cluster::Cluster(std::uint64_t seed, const std::vector<FabricOptions>& rails, std::size_t count,
                 const NodeOptions& options)
    : world(seed) {
    for (const FabricOptions& rail : rails) fabrics_.emplace_back(world, fabrics_.size(), rail);
    while (nodes_.size() < count) add(options);
}

Cluster::~Cluster() {
    // Closing may run the world, so all nodes stop before any is destroyed.
    for (Node& node : nodes_) node.on_completion = nullptr;
    for (Fabric& rail : fabrics_) rail.tap = rail.faults.drop = nullptr;
    for (Node& node : nodes_) node.crash();
}

Node& Cluster::add(const NodeOptions& options, std::optional<Station> station) {
    std::vector<Fabric*> rails;
    rails.reserve(fabrics_.size());
    for (Fabric& rail : fabrics_) rails.push_back(&rail);
    return introduce(nodes_.emplace_back(world, rails, station.value_or(nodes_.size()), options));
}

Node& Cluster::add_beside(std::size_t sibling, const NodeOptions& options) {
    return introduce(nodes_.emplace_back(nodes_[sibling], options));
}

Node& Cluster::introduce(Node& added) {
    for (Node& node : nodes_) {
        added.table().insert(node.address());
        if (&node != &added) node.table().insert(added.address());
    }
    return added;
}

bool Cluster::await(std::size_t node, std::size_t completions, Duration limit) {
    return world.run_until([&] { return nodes_[node].completions.size() >= completions; }, limit);
}

void Cluster::check_settles(Duration limit) {
    const Time end = world.now() + limit;
    for (Duration step = 20us; world.now() < end && !has_failed(); step *= 2) {
        if (std::ranges::all_of(nodes_, is_at_rest)) break;
        world.run_for(step);
    }
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
        const Statistics held = nodes_[i].statistics();
        check(is_at_rest(nodes_[i]),
              "node {} still holds {} operations, {} packets, {} messages of {} bytes, and {} buffer bytes",
              i, held.pending_operations, held.packets_in_flight, held.unexpected_messages,
              held.unexpected_bytes, held.buffer_bytes);
    }
    for (const Fabric& rail : fabrics_)
        check(rail.transfers().empty(), "an RDMA window or copy is left over");
}

std::uint64_t Cluster::total(std::size_t node, std::uint64_t LinkStatistics::* field) {
    std::uint64_t sum = 0;
    for (const LinkStatistics& link : nodes_[node].statistics().links) sum += link.*field;
    return sum;
}

}  // namespace braid::sim
