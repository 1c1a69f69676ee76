// The limits on unexpected messages, on credit and on the size of a send.
#include <gtest/gtest.h>

#include "tests/sim/stream.hpp"

namespace braid::sim {
namespace {

/// Sends the messages from `first` on, until one is refused for 4 ms. Returns the index of the next.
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

}  // namespace
}  // namespace braid::sim
