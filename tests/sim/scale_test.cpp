// What many peers cost one endpoint.
#include <gtest/gtest.h>
#include <malloc.h>

#include "tests/sim/stream.hpp"

namespace braid::sim {
namespace {

std::size_t heap_in_use() {
    const struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

TEST(Scale, TenThousandActivePeers) {
    for_each_seed(1, [](std::uint64_t seed) {
        constexpr std::size_t count = 10'000;
        Buffer buffer(8);
        Cluster cluster(seed, {{}}, 1);
        Node& hub = cluster[0];
        hub.on_completion = [](const Completion& done) { EXPECT_EQ(done.status, Status::ok); };

        // Each peer has its say and then vanishes without a word, so that the heap holds the hub alone.
        const std::size_t before = heap_in_use();
        for (Station station = 1; station <= count && !has_failed(); ++station) {
            Node spoke(cluster.world, {&cluster.fabric()}, station, {});
            EXPECT_EQ(hub.endpoint().inject(hub.table().insert(spoke.address()), buffer), Status::ok);
            EXPECT_EQ(hub.endpoint().receive(buffer), Status::ok);
            EXPECT_EQ(spoke.endpoint().send(spoke.table().insert(hub.address()), pattern(1, 0)), Status::ok);
            cluster.world.run_for(200us);
            ASSERT_EQ(spoke.completions.size(), 1);
            ASSERT_EQ(spoke.statistics().unexpected_messages, 1);
        }
        cluster.world.run_for(2s);
        ASSERT_EQ(hub.statistics().peers, count);
        const double each = static_cast<double>(heap_in_use() - before) / count;
        report("heap bytes for an active peer, its address and the simulator's route and port", {each});
        EXPECT_LT(each, 1280);

        const std::uint64_t polls = hub.polls();
        cluster.world.run_for(10s);
        cluster.check_settles();
        EXPECT_LT(hub.polls() - polls, 100) << "idle peers keep timers";
    });
}

}  // namespace
}  // namespace braid::sim
