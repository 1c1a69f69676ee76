// What many peers cost one endpoint, in bytes and in work. peers_benchmark.cpp has the time.
#include <gtest/gtest.h>

#include "driver/address.hpp"
#include "tests/sim/stream.hpp"

namespace braid::sim {
namespace {

/// As in a real job: hosts and ports that count up.
driver::Address address_of_rank(std::uint32_t rank) {
    const auto port = static_cast<std::uint8_t>(rank % 128);
    const auto high = static_cast<std::uint8_t>(rank / 128 / 256);
    const auto low = static_cast<std::uint8_t>(rank / 128);
    return {.home = {driver::Family::ip, {4, 0, 0x1d, port, 10, 9, high, low}}, .incarnation = rank + 1};
}

// An insert hashes one address and walks one bucket; the rest is growth, whose work is in proportion to the
// bytes that it allocates. So it is linear if those are, and if the buckets stay short.
TEST(Scale, AMillionAddresses) {
    constexpr std::uint32_t count = 1'000'000;
    Cluster cluster(1, {{}});
    deliver_one(cluster, 0, 1);
    AddressTable& table = cluster[0].table();
    ProcessState process{cluster.world};
    const Heap& heap = process.heap;
    std::vector<std::uint8_t> buckets(std::bit_ceil(count));

    for (std::uint32_t rank = 0; rank < count; ++rank) {
        const driver::Address address = address_of_rank(rank);
        ASSERT_LT(++buckets[driver::hash(address.home) % buckets.size()], 16);
        const ProcessScope scope(&process);
        table.insert(driver::pack(address));
    }
    report("heap bytes for each of 1,000,000 addresses", {static_cast<double>(heap.peak_bytes) / count});
    EXPECT_LE(heap.peak_bytes, 96 * count);
    EXPECT_LE(heap.bytes_allocated, 96 * count);
    EXPECT_EQ(table.lookup(peer(2 + count - 1)), driver::pack(address_of_rank(count - 1)));
    EXPECT_EQ(cluster[0].statistics().peers, 1);
}

/// What a thousand messages from node 0 to node 1 take: packets, polls of the sender, and bytes allocated.
std::array<std::uint64_t, 3> work_of_a_conversation(Cluster& cluster) {
    deliver_one(cluster, 0, 1);
    cluster.world.run_for(2s);
    const std::uint64_t packets = cluster.fabric().counts.packets;
    const std::uint64_t polls = cluster[0].polls();
    const std::uint64_t bytes = cluster[0].heap().bytes_allocated;
    Stream(cluster, 0, 1, {.size = 8, .count = 1000, .depth = 1}).finish();
    return {cluster.fabric().counts.packets - packets, cluster[0].polls() - polls,
            cluster[0].heap().bytes_allocated - bytes};
}

TEST(Scale, TenThousandActivePeers) {
    for_each_seed(1, [](std::uint64_t seed) {
        constexpr std::size_t count = 10'000;
        Buffer buffer(8);
        Cluster cluster(seed, {{}});
        const auto [packets_alone, polls_alone, bytes_alone] = work_of_a_conversation(cluster);
        Node& hub = cluster[0];
        hub.on_completion = [](const Completion& done) { EXPECT_EQ(done.status, Status::ok); };

        // Each peer sends and then crashes, so that the test stays small.
        const std::int64_t before = hub.heap().bytes_held;
        for (Station station = 2; station < 2 + count && !has_failed(); ++station) {
            Node spoke(cluster.world, {&cluster.fabric()}, station, {});
            const PeerId id = hub.table().insert(spoke.address());
            EXPECT_EQ(hub.call([&](Endpoint& endpoint) { return endpoint.inject(id, buffer); }), Status::ok);
            EXPECT_EQ(hub.call([&](Endpoint& endpoint) { return endpoint.receive(buffer); }), Status::ok);
            EXPECT_EQ(spoke.endpoint().send(spoke.table().insert(hub.address()), ConstBytes{}), Status::ok);
            cluster.world.run_for(200us);
            ASSERT_EQ(spoke.completions.size(), 1);
            ASSERT_EQ(spoke.statistics().unexpected_messages, 1);
        }
        cluster.world.run_for(2s);
        ASSERT_EQ(hub.statistics().peers, count + 1);
        const double each = static_cast<double>(hub.heap().bytes_held - before) / count;
        report("heap bytes for each of 10,000 active peers", {each});
        EXPECT_LT(each, 1560);

        const std::uint64_t polls_before = hub.polls();
        cluster.world.run_for(10s);
        cluster.check_settles();
        EXPECT_LT(hub.polls() - polls_before, 100) << "idle peers keep timers";

        const auto [packets, polls, bytes] = work_of_a_conversation(cluster);
        EXPECT_LE(packets, packets_alone * 11 / 10);
        EXPECT_LE(polls, polls_alone * 11 / 10);
        EXPECT_LE(bytes, bytes_alone);
    });
}

}  // namespace
}  // namespace braid::sim
