// A receiver that is short of memory or descriptors pushes back, and a reset that is lost is sent again.
#include <gtest/gtest.h>

#include <algorithm>

#include "tests/sim/rdma.hpp"
#include "tests/sim/stream.hpp"

namespace braid::sim {
namespace {

const NodeOptions neighbours{.settings = {.peer_timeout = 200ms}, .host = 1};

/// Sends empty messages until one arrives. False if none of them does.
bool gets_through(Cluster& cluster, std::size_t from, std::size_t to) {
    const std::uint64_t before = cluster[to].statistics().unexpected_messages;
    for (int i = 0; i < 3; ++i) {
        EXPECT_EQ(cluster[from].endpoint().send(peer(to), ConstBytes{}), Status::ok);
        cluster.world.run_for(10ms);
    }
    return cluster[to].statistics().unexpected_messages > before;
}

bool all_succeeded(const Node& node) {
    return std::ranges::all_of(node.completions,
                               [](const Completion& done) { return done.status == Status::ok; });
}

TEST(OutOfMemory, AReceiverPushesBackPastThePeerTimeoutAndLosesNothing) {
    constexpr std::size_t count = 15;
    const Buffer message = pattern(1, 3000);
    for (const FabricOptions& fabric : {FabricOptions{}, reliable_fabric(), local_fabric()}) {
        for_each_seed(2, [&](std::uint64_t seed) {
            Cluster cluster(seed, {fabric}, 2, neighbours);
            deliver_one(cluster, 0, 1);
            cluster[1].heap().failure_chance = 1;
            for (std::size_t i = 0; i < count; ++i) {
                ASSERT_EQ(cluster[0].endpoint().send(peer(1), message, {.level = Level::delivery}),
                          Status::ok);
            }
            cluster.world.run_for(2s);
            EXPECT_LT(cluster[0].completions.size(), count);
            EXPECT_EQ(cluster[0].log().size(), 1) << "the sender warns once";

            cluster[1].heap().failure_chance = 0;
            ASSERT_TRUE(cluster.await(0, count, 200ms));
            EXPECT_TRUE(all_succeeded(cluster[0]));
            EXPECT_EQ(cluster[1].statistics().unexpected_messages, count);
        });
    }
}

TEST(OutOfMemory, AFirstMessageWaitsUntilItsReceiverCanAccept) {
    for (const FabricOptions& fabric : {FabricOptions{}, reliable_fabric(), local_fabric()}) {
        for_each_seed(2, [&](std::uint64_t seed) {
            Cluster cluster(seed, {fabric}, 2, neighbours);
            cluster[1].heap().failure_chance = 1;
            ASSERT_EQ(cluster[0].endpoint().send(peer(1), ConstBytes{}, {.level = Level::delivery}),
                      Status::ok);
            EXPECT_FALSE(cluster.await(0, 1, 1s)) << "push-back outlasts the peer timeout";
            cluster[1].heap().failure_chance = 0;
            if (seed % 2 == 0) {
                ASSERT_EQ(cluster[1].endpoint().inject(peer(0), ConstBytes{}), Status::ok);
            }

            ASSERT_TRUE(cluster.await(0, 1, 200ms));
            EXPECT_TRUE(all_succeeded(cluster[0]));
            EXPECT_EQ(cluster[1].statistics().unexpected_messages, 1);
            EXPECT_TRUE(gets_through(cluster, 1, 0));
        });
    }
}

constexpr std::size_t large = 1 << 20;
constexpr std::size_t receive_slots = 16;

FabricOptions shallow_reliable_fabric() {
    FabricOptions options = reliable_fabric();
    options.receive_slots = receive_slots;
    options.rdma = driver::RdmaTraits{.can_read = true};
    return options;
}

/// Leaves node 0 of three no memory but its pools, which suffice for one large message each way.
void exhaust_after_warm_up(Cluster& cluster) {
    for (const std::size_t other : {1, 2}) {
        deliver_one(cluster, other, 0, large);
        deliver_one(cluster, 0, other, large);
    }
    cluster.world.run_for(1ms);
    cluster[0].heap().failure_chance = 1;
}

/// Node 1 sends messages that node 0 has no memory for, each in a packet of its own.
void cause_backlog(Cluster& cluster, std::size_t count) {
    static const Buffer message = pattern(1, 1000);
    for (std::size_t i = 0; i < count; ++i) {
        ASSERT_EQ(cluster[1].endpoint().send(peer(0), message, {.level = Level::delivery}), Status::ok);
        cluster.world.run_for(1us);
    }
    ASSERT_TRUE(cluster.world.run_until([&] { return !cluster[0].log().empty(); }));
}

TEST(OutOfMemory, ABacklogHoldsUpNoOtherPeer) {
    for_each_seed(2, [](std::uint64_t seed) {
        Cluster cluster(seed, {shallow_reliable_fabric()}, 3, neighbours);
        exhaust_after_warm_up(cluster);
        cause_backlog(cluster, 1);
        deliver_one(cluster, 0, 2, large);
        deliver_one(cluster, 2, 0, large);
        EXPECT_TRUE(cluster[1].completions.empty());
    });
}

TEST(OutOfMemory, ABacklogDoesNotHideTheDeathOfAnotherPeer) {
    for_each_seed(2, [](std::uint64_t seed) {
        Cluster cluster(seed, {shallow_reliable_fabric()}, 3, neighbours);
        exhaust_after_warm_up(cluster);
        cause_backlog(cluster, 1);
        cluster[2].crash();
        ASSERT_EQ(cluster[0].endpoint().send(peer(2), ConstBytes{}), Status::ok);
        ASSERT_TRUE(cluster.await(0, 1, 200ms + 1s));
        EXPECT_EQ(cluster[0].completions[0].status, Status::peer_timed_out);
    });
}

TEST(OutOfMemory, ABacklogThatFillsTheLinkFailsNoPeer) {
    for_each_seed(2, [](std::uint64_t seed) {
        constexpr std::size_t count = 2 * receive_slots;
        Cluster cluster(seed, {shallow_reliable_fabric()}, 3, neighbours);
        exhaust_after_warm_up(cluster);
        cause_backlog(cluster, count);
        ASSERT_EQ(cluster[0].endpoint().send(peer(2), ConstBytes{}, {.level = Level::delivery}), Status::ok);
        EXPECT_FALSE(cluster.await(0, 1, 2s)) << "the ack finds no receive buffer";

        cluster[0].heap().failure_chance = 0;
        ASSERT_TRUE(cluster.await(0, 1) && cluster.await(1, count));
        EXPECT_TRUE(all_succeeded(cluster[0]) && all_succeeded(cluster[1]));
        EXPECT_EQ(cluster[0].statistics().unexpected_messages, count);
    });
}

// The backlog is for another endpoint on the same link, so it outlasts the close.
TEST(OutOfMemory, ACloseAmidRdmaEndsWithItsLinger) {
    const Buffer source = pattern(1, large);
    Buffer sink(source.size());
    for_each_seed(2, [&](std::uint64_t seed) {
        Cluster cluster(seed, {shallow_reliable_fabric()}, 3, neighbours);
        Node& closing = cluster.add_beside(0, neighbours);
        deliver_one(cluster, 2, 3, large);
        exhaust_after_warm_up(cluster);
        ASSERT_EQ(closing.endpoint().receive(sink, {.from = peer(2)}), Status::ok);
        ASSERT_EQ(cluster[2].endpoint().send(peer(3), source), Status::ok);
        ASSERT_TRUE(cluster.world.run_until([&] { return cluster.fabric().transfers().reaches(sink); }));
        cause_backlog(cluster, 2 * receive_slots);
        cluster.world.in(5s, [&] { cluster[0].heap().failure_chance = 0; });

        const Time start = cluster.world.now();
        closing.close(10ms);
        EXPECT_LT(cluster.world.now() - start, 11ms);
    });
}

TEST(OutOfMemory, ClosingARegionCostsNoConnection) {
    Buffer memory = pattern(1, 40'000);
    Buffer sink(memory.size());
    for_each_seed(4, [&](std::uint64_t seed) {
        Cluster cluster(seed, {{}}, 2, neighbours);
        std::optional<MemoryRegion> region;
        region.emplace(cluster[0].domain(), memory, RegionOptions{.remote_read = true});
        ASSERT_EQ(cluster[1].endpoint().receive(Bytes{}, {.from = peer(0)}), Status::ok);
        ASSERT_EQ(cluster[1].endpoint().read(peer(0), sink, {region->key(), 0}), Status::ok);
        ASSERT_TRUE(cluster.world.run_until([&] { return cluster[0].statistics().packets_in_flight > 1; }));

        // A peer that dies meanwhile holds the close up for the peer timeout.
        const bool dies = seed % 2 == 0;
        if (dies) cluster[1].crash();
        cluster[0].heap().failure_chance = 1;
        const Time start = cluster.world.now();
        cluster[0].call([&](Endpoint& /*endpoint*/) { region.reset(); });
        EXPECT_LT(cluster.world.now() - start, dies ? 200ms + 1s : 1ms);
        ASSERT_GT(cluster[0].heap().failures, 0);
        cluster[0].heap().failure_chance = 0;
        if (dies) return;

        ASSERT_EQ(cluster[0].endpoint().inject(peer(1), ConstBytes{}), Status::ok);
        ASSERT_TRUE(cluster.await(1, 2));
        EXPECT_TRUE(all_succeeded(cluster[1]));
        EXPECT_EQ(sink, memory);
    });
}

TEST(OutOfDescriptors, WhatSucceededArrivesLongAfterItsSenderHasGone) {
    for_each_seed(2, [](std::uint64_t seed) {
        Cluster cluster(seed, {local_fabric()}, 2, neighbours);
        cluster[1].exhaust_descriptors(5s);
        for (int i = 0; i < 5; ++i) ASSERT_EQ(cluster[0].endpoint().send(peer(1), ConstBytes{}), Status::ok);
        ASSERT_TRUE(cluster.await(0, 5));
        ASSERT_TRUE(all_succeeded(cluster[0]));
        if (seed % 2 == 0) cluster[0].close();
        cluster[0].crash();
        cluster.world.run_for(6s);
        EXPECT_EQ(cluster[1].statistics().unexpected_messages, 5);
    });
}

// The NIC reports each send as delivered, so the sender probes only when its lease ends.
TEST(LostReset, OnAReliableLinkIsMadeGood) {
    for_each_seed(3, [](std::uint64_t seed) {
        Cluster cluster(seed, {reliable_fabric()}, 2, neighbours);
        deliver_one(cluster, 0, 1);
        cluster.fabric().faults.partitions.insert({1, 0});
        ASSERT_EQ(cluster[1].endpoint().inject(peer(0), ConstBytes{}), Status::ok);
        ASSERT_TRUE(cluster.await(1, 1));
        EXPECT_EQ(cluster[1].completions[0].status, Status::peer_timed_out);
        cluster.fabric().faults = {};
        EXPECT_TRUE(gets_through(cluster, 0, 1));
    });
}

TEST(LostReset, BehindTheFullRingOfAStoppedProcessIsMadeGood) {
    for_each_seed(2, [](std::uint64_t seed) {
        Cluster cluster(seed, {local_fabric()}, 2, neighbours);
        deliver_one(cluster, 0, 1);
        deliver_one(cluster, 1, 0);
        cluster[1].stall(1s);
        for (int i = 0; i < 100; ++i)
            ASSERT_EQ(cluster[0].endpoint().inject(peer(1), ConstBytes{}), Status::ok);
        ASSERT_TRUE(cluster.await(0, 1));
        EXPECT_EQ(cluster[0].completions[0].status, Status::peer_timed_out);
        if (seed % 2 == 0) cluster[0].table().remove(peer(1));
        cluster.world.run_for(1s);
        EXPECT_TRUE(gets_through(cluster, 1, 0));
    });
}

// Node 0 opens a connection, and finds one that node 1 has given up.
TEST(LostReset, BeforeALocalPeerHasAnsweredLosesNoLaterMessage) {
    for_each_seed(1, [](std::uint64_t seed) {
        Cluster cluster(seed, {local_fabric()}, 2, neighbours);
        cluster[0].stall(300ms);
        ASSERT_EQ(cluster[1].endpoint().send(peer(0), ConstBytes{}, {.level = Level::delivery}), Status::ok);
        ASSERT_TRUE(cluster.await(1, 1));
        EXPECT_EQ(cluster[1].completions[0].status, Status::peer_timed_out);

        ASSERT_EQ(cluster[0].endpoint().inject(peer(1), ConstBytes{}), Status::ok);
        cluster.world.run_for(10ms);
        ASSERT_EQ(cluster[1].endpoint().send(peer(0), ConstBytes{}, {.tag = 1}), Status::ok);
        ASSERT_TRUE(cluster.await(1, 2));
        cluster.world.run_for(200ms);
        EXPECT_EQ(cluster[1].completions[1].status == Status::ok,
                  cluster[0].endpoint().peek({.tag = 1}).has_value());
        EXPECT_TRUE(gets_through(cluster, 1, 0));
    });
}

}  // namespace
}  // namespace braid::sim
