// Failed allocations, and the sessions that end without a word to the peer. Random programs found these.
#include <gtest/gtest.h>

#include <braid/log.hpp>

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

TEST(OutOfMemory, ASessionEndsAndSaysSoWithNoMemoryAtAll) {
    const Buffer message = pattern(1, 3000);
    for_each_seed(1, [&](std::uint64_t seed) {
        Cluster cluster(seed, {{}});
        deliver_one(cluster, 0, 1);
        cluster[1].heap().failure_chance = 1;
        set_log_level(LogLevel::debug);
        ASSERT_EQ(cluster[0].endpoint().send(peer(1), message), Status::ok);
        ASSERT_TRUE(cluster.await(0, 1));
        set_log_level(LogLevel::off);
        EXPECT_EQ(cluster[0].completions[0].status, Status::peer_reset);

        cluster[1].heap().failure_chance = 0;
        deliver_one(cluster, 0, 1);
        cluster.check_settles();
    });
}

// A local link never resends, so a session that went on without its first packet would wait for it for ever.
TEST(OutOfMemory, ALocalSessionThatLostItsFirstPacketFails) {
    for_each_seed(2, [](std::uint64_t seed) {
        Cluster cluster(seed, {local_fabric()}, 2, neighbours);
        cluster[1].heap().failure_chance = 1;
        ASSERT_EQ(cluster[0].endpoint().send(peer(1), ConstBytes{}, {.level = Level::delivery}), Status::ok);
        cluster.world.run_for(100us);
        cluster[1].heap().failure_chance = 0;
        if (seed % 2 == 0) {
            ASSERT_EQ(cluster[1].endpoint().inject(peer(0), ConstBytes{}), Status::ok);
        }

        ASSERT_TRUE(cluster.await(0, 1, 100ms));
        EXPECT_EQ(cluster[0].completions[0].status, Status::peer_reset);
        EXPECT_TRUE(gets_through(cluster, 0, 1));
        EXPECT_TRUE(gets_through(cluster, 1, 0));
    });
}

// In these two the link tells the sender that all is well, so nothing else would make it ask.
TEST(LostReset, OnAConfirmedLinkIsMadeGood) {
    for_each_seed(3, [](std::uint64_t seed) {
        Cluster cluster(seed, {confirmed_fabric()});
        deliver_one(cluster, 0, 1);
        deliver_one(cluster, 0, 1);
        cluster[1].heap().failure_chance = 1;
        cluster.fabric().faults.partitions.insert({1, 0});
        ASSERT_EQ(cluster[0].endpoint().inject(peer(1), ConstBytes{}), Status::ok);
        cluster.world.run_for(100us);
        cluster[1].heap().failure_chance = 0;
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

// Node 0 opens a session, and then binds it to one that node 1 gave up before it had learned whom to tell.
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
