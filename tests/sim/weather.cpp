#include "tests/sim/weather.hpp"

namespace braid::sim {

Weather::Weather(Cluster& cluster, Model& model, bool lethal)
    : cluster_(cluster), model_(model), lethal_(lethal), random_(cluster.world.random()) {
    for (Fabric& fabric : cluster.fabrics()) {
        if (fabric.options().reliability != driver::Reliability::lossy) continue;
        fabric.tap = [this, &fabric](const Packet& packet) {
            // The first packets of a session are the most dangerous ones to replay.
            if (random_.chance(fabric.counts.packets < 30 ? 0.7 : 0.05))
                old_packets_.emplace_back(&fabric, packet);
        };
    }
}

void Weather::change() {
    World& world = cluster_.world;
    Fabric& fabric = cluster_.fabric(random_.below(cluster_.fabrics().size()));
    const Duration duration = random_.up_to(random_.pick({100us, 2000us, 50'000us}));
    switch (random_.below(lethal_ ? 6 : 5)) {
    case 0: return cluster_[random_.below(cluster_.size())].stall(duration);
    case 1: return partition(duration);
    case 2: return replay();
    case 3:
        fabric.faults.dead_paths = random_.next();
        return world.in(duration, [&fabric] { fabric.faults.dead_paths = 0; });
    case 4: fabric.faults.cut = true; return world.in(duration, [&fabric] { fabric.faults.cut = false; });
    default: return partition_for_long();
    }
}

void Weather::partition(Duration duration) {
    const std::pair way(cluster_[random_.below(cluster_.size())].station(),
                        cluster_[random_.below(cluster_.size())].station());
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

void Weather::partition_for_long() {
    const Duration duration = 1500ms + random_.up_to(2s);
    partition(duration);
    cluster_.world.run_for(duration);
}

void Weather::replay() {
    for (int i = 0; i < 20 && !old_packets_.empty(); ++i) {
        const auto& [fabric, packet] = old_packets_[random_.below(old_packets_.size())];
        cluster_.world.trace("replay {} > {}, {} bytes", packet.from, packet.to, packet.bytes.size());
        fabric->deliver(packet);
    }
}

void Weather::clear() {
    cluster_.world.trace("all faults end");
    for (Fabric& fabric : cluster_.fabrics()) fabric.faults = {};
}

}  // namespace braid::sim
