// Packet sizes on paths whose MTU is smaller than the link states.
#include <gtest/gtest.h>

#include "tests/sim/stream.hpp"

namespace braid::sim {
namespace {

TEST(PathMtu, UnequalEndsUseTheSmallerInFull) {
    for_each_seed(2, [](std::uint64_t seed) {
        Cluster cluster(seed, {{.mtu = 8900}}, 1);
        cluster.add({.mtu = 1472});
        deliver_one(cluster, seed % 2, 1 - seed % 2, 100'000);
        deliver_one(cluster, 1 - seed % 2, seed % 2, 100'000);
        EXPECT_LE(cluster.fabric().counts.largest_packet, 1472);
        EXPECT_GT(cluster.fabric().counts.largest_packet, 1400);
    });
}

TEST(PathMtu, ABlackHoleForLargePacketsIsUsedWithSmallerOnes) {
    std::vector<double> samples;
    for_each_seed(12, [&](std::uint64_t seed) {
        Cluster cluster(seed, {{.mtu = 8900, .gbps = 10}});
        cluster.fabric().faults.loss = seed % 2 == 0 ? 0.05 : 0;
        if (seed % 3 == 0) deliver_one(cluster, 0, 1, 1 << 20);
        cluster.fabric().faults.black_hole = cluster.world.random().pick({548, 1024, 1252, 1472, 4000});
        const Duration took = deliver_one(cluster, 0, 1, cluster.world.random().pick({5000, 1 << 20}));
        EXPECT_LT(took, 200ms);
        samples.push_back(microseconds(took) / 1000);
        // The receiver's first packets have no round trip to go by, so a lost one pauses the stream.
        Stream stream(cluster, 0, 1, {.size = 64 << 10, .depth = 16});
        stream.measure(5ms);
        EXPECT_GT(stream.measure(5ms), 7);
    });
    report("ms to get a message through a black hole", samples);
}

TEST(PathMtu, AStreamOnALongPathThatNarrowsStallsOnlyOnce) {
    for_each_seed(2, [](std::uint64_t seed) {
        Cluster cluster(seed, {{.mtu = 1472, .gbps = 0.1, .round_trip = 20ms, .queue_bytes = 500'000}}, 2,
                        {.settings = {.peer_timeout = 2s}});
        Stream stream(cluster, 0, 1, {.size = 32 << 10, .depth = 64});
        stream.measure(1s);
        cluster.fabric().faults.black_hole = 972;
        cluster.world.run_for(3s);
        // This spans several trials of the full size.
        const std::size_t before = stream.received();
        cluster.world.run_for(3s);
        EXPECT_GT(stream.received() - before, 100);
    });
}

TEST(PathMtu, APathThatPassesOnlyTinyPacketsFailsTheSendsInTime) {
    constexpr std::size_t count = 64;
    const Buffer message = pattern(1, 2000);
    for_each_seed(8, [&](std::uint64_t seed) {
        Cluster cluster(seed, {seed % 2 == 0 ? FabricOptions{} : kernel_udp()}, 2,
                        {.settings = {.peer_timeout = 2s}});
        if (seed % 4 < 2) deliver_one(cluster, 0, 1);
        // Pings and acks pass both. The handshake passes the larger one.
        cluster.fabric().faults.black_hole = seed <= 4 ? driver::min_mtu - 16 : 100;
        for (std::size_t i = 0; i < count; ++i)
            ASSERT_EQ(cluster[0].endpoint().send(peer(1), message), Status::ok);
        ASSERT_TRUE(cluster.await(0, count, 3s));
        for (const Completion& done : cluster[0].completions) EXPECT_EQ(done.status, Status::peer_timed_out);
        ASSERT_EQ(cluster[0].log().size(), 1) << "the sender warns once";
        EXPECT_EQ(cluster[0].log()[0].find("too narrow") != std::string::npos, seed <= 4)
            << cluster[0].log()[0];
    });
}

TEST(PathMtu, FragmentsPassAQueueThatIsShorterThanTheirPacket) {
    for_each_seed(1, [](std::uint64_t seed) {
        Cluster cluster(seed, {{.mtu = 65'000, .receive_slots = 8}}, 2, {.poll_interval = 20us});
        cluster.fabric().faults.black_hole = 1024;
        deliver_one(cluster, 0, 1, 100'000);
    });
}

TEST(PathMtu, ManyFragmentsPassAShortAndLossyQueueWithinThePeerTimeout) {
    for_each_seed(8, [](std::uint64_t seed) {
        Cluster cluster(seed, {{.mtu = 65'000, .receive_slots = 8}}, 2,
                        {.settings = {.peer_timeout = 2s}, .poll_interval = 20us});
        cluster.fabric().faults.black_hole = 548;
        cluster.fabric().faults.loss = 0.25;
        deliver_one(cluster, 0, 1, 60'000);
    });
}

TEST(PathMtu, RandomLossDoesNotLeavePacketsSmall) {
    for_each_seed(2, [](std::uint64_t seed) {
        Cluster cluster(seed, {{.mtu = 8900}});
        cluster.fabric().faults.loss = 0.1;
        Stream stream(cluster, 0, 1, {.size = 32 << 10, .depth = 1});
        stream.measure(200ms);
        cluster.fabric().counts.largest_packet = 0;
        stream.measure(5ms);
        EXPECT_GT(cluster.fabric().counts.largest_packet, 8000);
    });
}

TEST(PathMtu, AnOutageDoesNotLeavePacketsSmall) {
    for_each_seed(4, [](std::uint64_t seed) {
        Cluster cluster(seed, {{.mtu = 8900, .gbps = 1}});
        Stream stream(cluster, 0, 1, {.size = 64 << 10, .depth = 8});
        stream.measure(5ms);
        cluster.fabric().faults.cut = true;
        cluster.world.run_for(cluster.world.random().up_to(2s));
        cluster.fabric().faults.cut = false;
        stream.measure(100ms);
        cluster.fabric().counts.largest_packet = 0;
        stream.measure(10ms);
        EXPECT_GT(cluster.fabric().counts.largest_packet, 8000);
    });
}

}  // namespace
}  // namespace braid::sim
