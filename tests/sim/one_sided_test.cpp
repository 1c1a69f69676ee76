// One-sided access at moments that random programs seldom hit.
#include <gtest/gtest.h>

#include "tests/sim/stream.hpp"

namespace braid::sim {
namespace {

// With the right number of packets ahead of it, the large write finds the window full just before the keys
// come.
TEST(OneSided, KeysMayArriveWhileARequestWaitsForTheTransport) {
    for (std::size_t ahead = 0; ahead < 40; ++ahead) {
        for_each_seed(1, [&](std::uint64_t seed) {
            Cluster cluster(seed, {{.rdma = driver::RdmaTraits{.can_read = true, .can_write = true}}});
            deliver_one(cluster, 0, 1);
            cluster[0].completions.clear();
            Buffer memory(100'000);
            const Buffer source = pattern(1, memory.size());
            const MemoryRegion region(cluster[1].domain(), memory, {.remote_write = true, .one_sided = true});
            for (std::size_t i = 0; i <= ahead; ++i) {
                const ConstBytes bytes = ConstBytes(source).first(i < ahead ? 4000 : source.size());
                ASSERT_EQ(cluster[0].endpoint().write(peer(1), bytes, {region.key()}), Status::ok);
            }
            ASSERT_TRUE(cluster.await(0, ahead + 1)) << ahead;
            EXPECT_TRUE(has_pattern(memory, 1));
        });
    }
}

// Some of the deadlines pass while the writer asks whether the immediate of its failed RDMA has arrived.
TEST(OneSided, AnInjectedWriteThatExpiresHoldsUpNoLaterSend) {
    for (Duration deadline = 2us; deadline < 40us; deadline += 2us) {
        for_each_seed(1, [&](std::uint64_t seed) {
            Cluster cluster(seed, {{.rdma = driver::RdmaTraits{.can_read = true, .can_write = true}}});
            Buffer memory(100);
            const Buffer source = pattern(1, memory.size());
            const MemoryRegion region(cluster[1].domain(), memory, {.remote_write = true, .one_sided = true});
            Endpoint& writer = cluster[0].endpoint();
            ASSERT_EQ(writer.write(peer(1), source, {region.key()}, {.data = 1}), Status::ok);
            cluster.world.run_for(1ms);

            cluster.fabric().faults.rdma_failure = 1;
            const PostOptions options{
                .data = 2, .level = Level::inject, .deadline = cluster.world.now() + deadline};
            ASSERT_EQ(writer.write(peer(1), source, {region.key()}, options), Status::ok);
            cluster.world.run_for(1ms);
            cluster[0].completions.clear();
            cluster[1].completions.clear();
            deliver_one(cluster, 0, 1);
        });
    }
}

}  // namespace
}  // namespace braid::sim
