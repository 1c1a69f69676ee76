// Floods, credits, size limits and path MTU.
#include <gtest/gtest.h>

#include "tests/sim/stream.hpp"

namespace braid::sim {
namespace {

/// Posts sends until one is refused for a while, or `count` are posted. Returns how many were.
std::size_t flood(Cluster& cluster, const std::vector<Buffer>& messages, std::size_t first = 0) {
    std::size_t posted = first;
    for (int refusals = 0; posted < messages.size() && refusals < 20;) {
        const bool accepted =
            cluster[0].endpoint().send(peer(1), messages[posted], {.tag = posted}) == Status::ok;
        posted += accepted ? 1 : 0;
        refusals = accepted ? 0 : refusals + 1;
        if (!accepted) cluster.world.run_for(200us);
    }
    cluster.world.run_for(100ms);
    return posted;
}

std::vector<Buffer> numbered_messages(std::size_t count, std::size_t size) {
    std::vector<Buffer> messages;
    while (messages.size() < count) messages.push_back(pattern(messages.size(), size));
    return messages;
}

void expect_receives(Cluster& cluster, std::size_t number, std::size_t size) {
    Buffer buffer(size);
    cluster[1].completions.clear();
    ASSERT_EQ(cluster[1].endpoint().receive(buffer, {.tag = number}), Status::ok);
    if (!cluster.await(1, 1)) cluster[1].crash();
    ASSERT_TRUE(has_pattern(buffer, number)) << "message " << number;
}

TEST(Flood, LevelsOffBlocksNothingAndAllArrives) {
    constexpr std::size_t pool = 1 << 20;
    const std::vector<Buffer> messages = numbered_messages(3000, 3000);
    for (const FabricOptions& fabric : {FabricOptions{}, reliable_fabric(), local_fabric()}) {
        for_each_seed(2, [&](std::uint64_t seed) {
            Cluster cluster(seed, {fabric}, 2, {.endpoint = {.unexpected_bytes = pool}, .host = 1});
            cluster.fabric().faults = {.loss = 0.05, .not_ready = 0.05};
            ASSERT_EQ(flood(cluster, messages), messages.size());
            const Statistics held = cluster[1].statistics();
            EXPECT_EQ(held.unexpected_messages, messages.size());
            EXPECT_LT(held.unexpected_bytes, pool * 3 / 2);

            // The last comes first, so each passes all those that still wait at the sender.
            for (std::size_t i = messages.size(); i-- > 0 && !has_failed();)
                expect_receives(cluster, i, 3000);
            cluster.check_settles();
        });
    }
}

TEST(Flood, TenThousandSmallMessagesCanBeReceivedLastFirst) {
    const std::vector<Buffer> messages = numbered_messages(10'000, 16);
    for_each_seed(2, [&](std::uint64_t seed) {
        Cluster cluster(seed, {{}});
        cluster.fabric().faults.loss = 0.05;
        ASSERT_EQ(flood(cluster, messages), messages.size());
        for (std::size_t i = messages.size(); i-- > 0 && !has_failed();) expect_receives(cluster, i, 16);
        cluster.check_settles();
    });
}

TEST(Flood, TheCapOnHeadersStallsTheSenderUntilThereIsRoom) {
    const std::vector<Buffer> messages = numbered_messages(8000, 16);
    for_each_seed(2, [&](std::uint64_t seed) {
        Cluster cluster(seed, {{}}, 2, {.endpoint = {.unexpected_messages = 1000}});
        cluster.fabric().faults.loss = 0.05;
        std::size_t posted = flood(cluster, messages);
        EXPECT_LT(posted, messages.size());
        EXPECT_LT(cluster[1].statistics().unexpected_messages, 2500);
        for (std::size_t i = 0; i < messages.size() && !has_failed(); ++i) {
            if (i == posted) posted = flood(cluster, messages, posted);
            expect_receives(cluster, i, 16);
        }
        cluster.check_settles();
    });
}

TEST(Credits, AllComeBackAfterEachFlood) {
    constexpr std::size_t pool = 512 << 10;
    const std::vector<Buffer> messages = numbered_messages(400, 3000);
    for_each_seed(5, [&](std::uint64_t seed) {
        Cluster cluster(seed, {{}}, 2, {.endpoint = {.unexpected_bytes = pool}});
        cluster.fabric().faults = {.loss = 0.2, .duplication = 0.1, .reordering = 0.3};
        for (int round = 0; round < 6 && !has_failed(); ++round) {
            // One at a time, so that what is sent eagerly depends on the credit alone.
            for (std::size_t i = 0; i < messages.size(); ++i) {
                ASSERT_EQ(cluster[0].endpoint().send(peer(1), messages[i], {.tag = i}), Status::ok);
                cluster.world.run_for(1ms);
            }
            EXPECT_GT(cluster[1].statistics().unexpected_bytes, pool / 2) << "round " << round;
            for (std::size_t i = 0; i < messages.size(); ++i) expect_receives(cluster, i, 3000);
            cluster.check_settles();
        }
    });
}

TEST(SizeLimit, BindsSendsOnly) {
    const Buffer source = pattern(1, 64 << 20);
    Buffer sink;
    for_each_seed(1, [&](std::uint64_t seed) {
        sink = pattern(2, source.size());
        Cluster cluster(seed, {{}}, 1, {.endpoint = {.max_send_size = 4096}});
        cluster.add();
        cluster.fabric().faults.loss = 0.05;
        deliver_one(cluster, 0, 1, 4096);
        deliver_one(cluster, 1, 0, 64 << 10);
        EXPECT_EQ(cluster[0].endpoint().send(peer(1), ConstBytes(source).first(4097)), Status::too_large);

        const MemoryRegion region(cluster[1].domain(), sink, {.remote_write = true});
        ASSERT_EQ(cluster[0].endpoint().write(peer(1), source, {region.key(), 0}), Status::ok);
        EXPECT_EQ(cluster[0].endpoint().flush(1s), Status::ok);
        EXPECT_TRUE(has_pattern(sink, 1));
    });
}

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
