#include "tests/sim/scenario.hpp"

namespace braid::sim {
namespace {

/// Each fault is absent from most seeds, so that it does not always mask the others.
double sometimes(Random& random, std::initializer_list<double> chances) {
    return random.chance(0.4) ? random.pick(chances) : 0;
}

FabricOptions random_fabric(Random& random, FabricOptions fabric) {
    fabric.mtu = random.pick({1024U, 1472U, 4096U, 8900U, 65000U});
    fabric.paths = random.pick({1U, 4U, 16U});
    fabric.gbps = fabric.path_gbps = random.pick({10, 100});
    fabric.round_trip = random.pick({2us, 10us, 80us});
    fabric.path_skew = random.pick({0ns, 0ns, 1000ns});
    fabric.queue_bytes = std::max<std::size_t>(random.pick({32 << 10, 256 << 10}), 2 * fabric.mtu);
    fabric.ecn_bytes = random.pick<std::size_t>({SIZE_MAX, 16 << 10});
    fabric.send_slots = random.pick({2, 16, 256});
    fabric.receive_slots = random.pick({8, 256, 256});
    fabric.jitter = random.pick({2us, 2us, 400us});
    fabric.path_burst = random.pick({0U, 0U, 65000U});
    fabric.lone_sends = fabric.kind == FabricKind::lossy && random.chance(0.5) ? 8 : 0;
    if (fabric.kind == FabricKind::reliable) fabric.unanswered_after = random.pick({1ms, 1ms, 150ms});
    if (random.chance(0.6)) {
        fabric.rdma = {.can_read = random.chance(0.7),
                       .can_write = random.chance(0.7),
                       .threshold = random.pick({4096U, 65536U}),
                       .max_size = random.pick({10'000U, 1U << 30})};
    }
    return fabric;
}

Faults random_faults(Random& random) {
    return {
        .loss = sometimes(random, {0.01, 0.05, 0.25}),
        .burst = sometimes(random, {0.002, 0.01}),
        .duplication = sometimes(random, {0.02, 0.3}),
        .damage = sometimes(random, {0.01, 0.05}),
        .black_hole = random.chance(0.1) ? random.pick<std::size_t>({548, 1024, 1400, 4000}) : SIZE_MAX,
        .reordering = sometimes(random, {0.05, 1.0}),
        .reorder_delay = random.pick({5us, 50us, 500us}),
        .completion_delay = random.pick({0us, 0us, 20us, 300us}),
        .not_ready = sometimes(random, {0.02, 0.3}),
        .send_refusal = sometimes(random, {0.01, 0.1}),
        .connect_refusal = sometimes(random, {0.3}),
        .rdma_refusal = sometimes(random, {0.3}),
        .rdma_failure = sometimes(random, {0.3}),
        .deferred_revoke = sometimes(random, {0.5, 1.0}),
    };
}

NodeOptions random_node(Random& random) {
    NodeOptions node;
    node.settings.progress = random.pick({Progress::automatic, Progress::manual});
    node.mtu = random.pick({1024U, 2000U, driver::max_mtu, driver::max_mtu, driver::max_mtu});
    node.poll_interval = random.pick({250ns, 250ns, 5000ns});
    node.endpoint.transmit_depth = random.pick({4, 1024, 1024});
    if (random.chance(0.3)) node.endpoint.unexpected_bytes = random.pick({0, 20'000});
    if (random.chance(0.2)) node.endpoint.unexpected_messages = random.pick({1, 8});
    node.counts = random.chance(0.7);
    node.takes_failures_apart = random.chance(0.3);
    return node;
}

std::size_t random_node_count(Random& random) {
    const std::uint64_t roll = random.below(100);
    if (roll < 95) return random.between(2, 4);
    return roll < 99 ? random.between(5, 16) : random.between(17, 64);
}

}  // namespace

Scenario::Scenario(Random& random, Network network, bool with_peers_ending)
    : favours_fast_path(random.chance(0.5)),
      ordered(random.chance(0.85)),
      fails_allocations(random.chance(0.2)),
      removes_addresses(random.chance(0.2)),
      shares_processes(random.chance(0.25)),
      peers_end(with_peers_ending) {
    if (network != Network::local) {
        const bool lossy = network == Network::lossy || (network == Network::mixed && random.chance(0.5));
        const int count = lossy ? random.pick({1, 1, 2, 3}) : random.pick({1, 1, 2, 4});
        for (int i = 0; i < count; ++i) {
            rails.push_back(random_fabric(random, lossy ? FabricOptions{} : reliable_fabric()));
        }
    }
    if (network == Network::local || network == Network::mixed) {
        rails.push_back(random_fabric(random, local_fabric()));
        if (network == Network::mixed) rails.back().users = random.pick({1, 1, 2, 3});
    }
    while (faults.size() < rails.size()) faults.push_back(random_faults(random));

    const std::size_t count = random_node_count(random);
    while (nodes.size() < count) {
        NodeOptions& node = nodes.emplace_back(random_node(random));
        node.host = network == Network::local ? 1 : 1 + random.below(2);
        node.endpoint.ordered = ordered;
        if (may_disrupt()) node.settings.peer_timeout = 2s;
    }
    steps = random.between(10, 150) + 5 * count;
    aborts = random.chance(0.35);
}

Duration about_the_peer_timeout(Random& random) {
    return 1500ms + random.up_to(2s);
}

}  // namespace braid::sim
