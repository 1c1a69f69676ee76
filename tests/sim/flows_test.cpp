// How many flows a link with many peers shows to a firewall, and that it still leaves paths that fail.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "tests/sim/stream.hpp"

namespace braid::sim {
namespace {

constexpr std::size_t paths = 8;
constexpr std::size_t peers = 256;
/// One for each peer, the budget, and some for the handshakes and goodbyes that pass while there are few
/// rails.
constexpr std::size_t most_flows_of_a_rank = peers + 96 + 32;
/// Inbound flows double that. A host has 64 ranks, and a small conntrack table 65,536 entries.
static_assert(most_flows_of_a_rank * 2 * 64 <= 65'536 * 3 / 4);

/// Node 0 talks to all the others, and they only to it.
class Star {
public:
    explicit Star(std::uint64_t seed) : cluster(seed, {fabric()}, 1 + peers) {
        cluster.fabric().tap = [this](const Packet& packet) {
            if (packet.from == 0) flows.emplace(packet.to, packet.path);
        };
        for (std::size_t node = 0; node <= peers; ++node) {
            cluster[node].on_completion = [this](const Completion& done) {
                check(done.status == Status::ok, "an operation failed: {}", describe(done.status));
                --pending_;
            };
        }
    }

    static FabricOptions fabric() {
        FabricOptions options = kernel_udp();
        options.paths = paths;
        options.mtu = 8900;
        return options;
    }

    /// One message each way between node 0 and each of the first so many peers, all at once.
    Duration exchange(std::size_t size, std::size_t count = peers) {
        const Time start = cluster.world.now();
        Buffer bytes(size);
        for (std::size_t node = 1; node <= count; ++node) {
            for (const auto& [from, to] : {std::pair<std::size_t, std::size_t>{0, node}, {node, 0}}) {
                EXPECT_EQ(cluster[to].endpoint().receive(bytes, {.from = peer(from)}), Status::ok);
                EXPECT_EQ(cluster[from].endpoint().send(peer(to), bytes), Status::ok);
                pending_ += 2;
            }
        }
        if (!cluster.world.run_until([&] { return pending_ == 0; }, 25s)) {
            fail("an exchange hangs");
            for (std::size_t node = 0; node <= peers; ++node) cluster[node].crash();
        }
        return cluster.world.now() - start;
    }

    std::set<std::pair<Station, std::uint32_t>> flows;  ///< From node 0: the peer and the path.
    Cluster cluster;

private:
    std::size_t pending_ = 0;
};

TEST(Flows, StayWithinTheBudgetThroughBulkLossPausesAndClosing) {
    for_each_seed(1, [](std::uint64_t seed) {
        Star star(seed);
        star.cluster.fabric().faults.loss = 0.01;
        star.exchange(8);
        star.exchange(200'000);
        EXPECT_GE(star.flows.size(), peers + 32) << "bulk traffic is still sprayed";
        for (std::size_t node = 1; node <= peers; ++node) star.cluster[node].stall(500ms);
        star.exchange(8);
        for (std::size_t node = 1; node <= peers; ++node) star.cluster[node].close();
        report("flows to 256 peers", {static_cast<double>(star.flows.size())});
        EXPECT_LE(star.flows.size(), most_flows_of_a_rank);
    });
}

TEST(Flows, AreNotRationedAmongEightPeers) {
    for_each_seed(1, [](std::uint64_t seed) {
        Cluster cluster(seed, {{.paths = 8}}, 9);
        for (std::size_t to = 1; to < cluster.size(); ++to) deliver_one(cluster, 0, to);
        std::set<std::pair<Station, std::uint32_t>> flows;
        cluster.fabric().tap = [&](const Packet& packet) {
            if (packet.from == 0) flows.emplace(packet.to, packet.path);
        };
        for (std::size_t to = 1; to < cluster.size(); ++to) deliver_one(cluster, 0, to, 60'000);
        EXPECT_EQ(flows.size(), 8 * 8);
    });
}

TEST(Flows, GoToThePeersThatAreBusyNow) {
    for_each_seed(1, [](std::uint64_t seed) {
        Star star(seed);
        const auto flows_of_a_stream = [&](std::size_t to) {
            star.flows.clear();
            deliver_one(star.cluster, 0, to, 2 << 20);
            return std::ranges::count_if(star.flows, [&](const auto& flow) { return flow.first == to; });
        };
        star.exchange(8);
        star.exchange(1 << 20, 16);
        EXPECT_EQ(flows_of_a_stream(100), 1);
        star.cluster.world.run_for(61s);
        EXPECT_EQ(flows_of_a_stream(101), paths);

        // One that stays busy is not charged again and again, and one that goes quiet gives its paths up.
        for (int period = 0; period < 12; ++period) {
            star.cluster.world.run_for(30s);
            EXPECT_EQ(flows_of_a_stream(101), paths);
        }
        star.cluster.world.run_for(61s);
        star.flows.clear();
        for (int i = 0; i < 20; ++i) deliver_one(star.cluster, 0, 101);
        EXPECT_EQ(star.flows.size(), 1U);
    });
}

TEST(Flows, APeerWhoseOnlyPathDiesMovesWithinMilliseconds) {
    for_each_seed(1, [](std::uint64_t seed) {
        Star star(seed);
        star.exchange(8);
        star.cluster.world.run_for(61s);
        // Each of these is the path of node 0's data to one of the peers, and of its acks to another.
        for (const unsigned path : {1, 6}) {
            star.cluster.fabric().faults.dead_paths = 1 << path;
            EXPECT_LT(star.exchange(8, paths), 200ms);
        }
    });
}

// Only the peer's acks are lost, and it sends no data that would show it.
TEST(Flows, AReceiverWhoseOnlyPathDiesIsAskedToMove) {
    for_each_seed(1, [](std::uint64_t seed) {
        Star star(seed);
        star.exchange(8);
        star.flows.clear();
        deliver_one(star.cluster, 100, 0);
        ASSERT_EQ(star.flows.size(), 1U);
        const std::uint32_t used = star.flows.begin()->second;
        star.cluster.fabric().faults.drop = [&](const Packet& packet) {
            return packet.from == 0 && packet.path == star.cluster.fabric().path_taken(0, packet.to, used);
        };
        EXPECT_LT(Stream(star.cluster, 100, 0, {.size = 8, .count = 100, .depth = 1}).finish(), 200ms);
        EXPECT_EQ(star.flows.size(), 2U);
    });
}

TEST(Flows, AllPeersGetThroughWhenHalfThePathsDieAndTheBudgetRunsOut) {
    for_each_seed(2, [](std::uint64_t seed) {
        Star star(seed);
        const bool is_connected = seed % 2 == 0;
        if (is_connected) star.exchange(8);
        star.cluster.fabric().faults.dead_paths = 0b0110'1010;
        const Duration took = star.exchange(8);
        report("seconds until 256 peers have left dead paths", {microseconds(took) / 1e6});
        EXPECT_LT(took, 10s);
        EXPECT_LT(star.exchange(8), 1500ms);
    });
}

}  // namespace
}  // namespace braid::sim
