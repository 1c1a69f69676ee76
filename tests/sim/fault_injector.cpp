#include "tests/sim/fault_injector.hpp"

namespace braid::sim {

FaultInjector::FaultInjector(Cluster& cluster, Model& model, const Scenario& scenario)
    : cluster_(cluster), model_(model), scenario_(scenario), random_(cluster.world.random()) {
    for (Fabric& fabric : cluster.fabrics()) {
        if (fabric.options().kind != FabricKind::lossy) continue;
        fabric.tap = [this, &fabric](const Packet& packet) {
            // The first packets of a connection are the most dangerous ones to replay.
            if (random_.chance(fabric.counts.packets < 30 ? 0.7 : 0.05))
                old_packets_.emplace_back(&fabric, packet);
        };
    }
}

void FaultInjector::start() {
    for (std::size_t rail = 0; rail < scenario_.rails.size(); ++rail) {
        cluster_.fabric(rail).faults = scenario_.faults[rail];
    }
    // Pools grow when they are first used, so most allocations come early.
    if (scenario_.fails_allocations)
        cluster_[random_node()].heap().failure_chance = random_.pick({0.03, 0.2});
}

void FaultInjector::change() {
    World& world = cluster_.world;
    Fabric& fabric = cluster_.fabric(random_.below(cluster_.fabrics().size()));
    const Duration duration = random_.up_to(random_.pick({100us, 2000us, 50'000us}));
    if (scenario_.fails_allocations && random_.chance(0.5)) return run_short_of_memory(duration);
    switch (random_.below(scenario_.peers_end ? 7 : 6)) {
    case 0: return cluster_[random_node()].stall(duration);
    case 1: return partition(duration);
    case 2: return replay();
    case 3:
        fabric.faults.dead_paths = random_.next();
        return world.in(duration, [&fabric] { fabric.faults.dead_paths = 0; });
    case 4: {
        // Long enough for traffic to leave a rail whose NIC is slow to give up.
        const bool is_long = fabric.options().kind == FabricKind::reliable && random_.chance(0.5);
        fabric.faults.cut = true;
        return world.in(is_long ? random_.up_to(200ms) : duration, [&fabric] { fabric.faults.cut = false; });
    }
    case 5: return stall_link(fabric, duration);
    default: return outlast_the_peer_timeout();
    }
}

void FaultInjector::stall_link(Fabric& fabric, Duration duration) {
    const Station from = cluster_[random_node()].station();
    const Station to = cluster_[random_node()].station();
    cluster_.world.trace("stall {} > {} for {} us", from, to, microseconds(duration));
    fabric.stall(from, to, duration);
}

void FaultInjector::run_short_of_memory(Duration duration) {
    const std::size_t node = random_node();
    cluster_.world.trace("node {} is short of memory for {} us", node, microseconds(duration));
    Heap& heap = cluster_[node].heap();
    heap.failure_chance = random_.pick({0.05, 0.3, 1.0});
    cluster_.world.in(duration, [&heap] { heap.failure_chance = 0; });
}

void FaultInjector::partition(Duration duration) {
    const std::pair way{cluster_[random_node()].station(), cluster_[random_node()].station()};
    cluster_.world.trace("partition {} > {} for {} us", way.first, way.second, microseconds(duration));
    for (Fabric& fabric : cluster_.fabrics()) {
        fabric.faults.partitions.insert(way);
        cluster_.world.in(duration, [&fabric, way] { fabric.faults.partitions.erase(way); });
    }
    if (duration < 1s) return;
    // A node that restarts on either station is cut off too, so the outage passes before the next step.
    for (std::size_t a = 0; a < cluster_.size(); ++a) {
        for (std::size_t b = 0; b < cluster_.size(); ++b) {
            if (std::pair(cluster_[a].station(), cluster_[b].station()) == way) model_.sever(a, b);
        }
    }
}

void FaultInjector::outlast_the_peer_timeout() {
    const Duration duration = about_the_peer_timeout(random_);
    if (random_.chance(0.7)) {
        partition(duration);
    } else {
        model_.stop(random_node(), duration);
    }
    cluster_.world.run_for(duration);
}

void FaultInjector::replay() {
    for (int i = 0; i < 20 && !old_packets_.empty(); ++i) {
        const auto& [fabric, packet] = old_packets_[random_.below(old_packets_.size())];
        cluster_.world.trace("replay {} > {}, {} bytes", packet.from, packet.to, packet.bytes.size());
        fabric->deliver(packet);
    }
}

void FaultInjector::clear() {
    cluster_.world.trace("all faults end");
    for (Fabric& fabric : cluster_.fabrics()) fabric.faults = {};
    for (std::size_t node = 0; node < cluster_.size(); ++node) cluster_[node].heap().failure_chance = 0;
}

}  // namespace braid::sim
