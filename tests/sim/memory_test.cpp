// A receiver that is short of memory or descriptors pushes back, and a reset that is lost is made good.
#include <gtest/gtest.h>

#include <algorithm>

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

// The NIC tells the sender that all is well, so only the end of its lease makes it ask.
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
