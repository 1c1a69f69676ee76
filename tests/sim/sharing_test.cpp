// Several endpoints of one domain share its links.
#include <gtest/gtest.h>

#include "tests/sim/stream.hpp"

namespace braid::sim {
namespace {

const NodeOptions neighbours{.settings = {.peer_timeout = 500ms}, .host = 1};

/// Nodes 0, 2 and 3 are of one process, and node 1 of another.
void for_each_cluster(std::uint64_t seeds, const std::function<void(Cluster&)>& body) {
    for (const FabricOptions& fabric : {FabricOptions{}, reliable_fabric(), local_fabric()}) {
        for_each_seed(seeds, [&](std::uint64_t seed) {
            Cluster cluster(seed, {fabric}, 2, neighbours);
            cluster.add_beside(0);
            cluster.add_beside(0);
            cluster.fabric().faults = {.loss = 0.05, .reordering = 0.1, .not_ready = 0.05};
            body(cluster);
        });
    }
}

void expect_send_fails(Cluster& cluster, std::size_t from, std::size_t to) {
    cluster[from].completions.clear();
    ASSERT_EQ(cluster[from].endpoint().send(peer(to), ConstBytes{}), Status::ok);
    ASSERT_TRUE(cluster.await(from, 1, 1500ms));
    const Status status = cluster[from].completions[0].status;
    // A closed UDP port answers nothing, and the simulator has no ICMP.
    const bool may_time_out = cluster.fabric().options().kind == FabricKind::lossy;
    EXPECT_TRUE(status == Status::peer_closed || (may_time_out && status == Status::peer_timed_out))
        << describe(status);
}

TEST(Sharing, EachEndpointReachesEachOther) {
    for_each_cluster(5, [](Cluster& cluster) {
        for (std::size_t from = 0; from < cluster.size(); ++from) {
            for (std::size_t to = 0; to < cluster.size(); ++to) {
                for (const std::size_t size : {8, 100'000}) deliver_one(cluster, from, to, size);
            }
        }
        cluster.check_settles();
    });
}

TEST(Sharing, OneClosesWhileTheOthersGoOn) {
    for_each_cluster(10, [](Cluster& cluster) {
        cluster.add(neighbours);
        for (const std::size_t other : {1, 2}) deliver_one(cluster, other, 0);
        {
            Stream inside(cluster, 2, 3, {.size = 20'000, .count = 100});
            Stream outside(cluster, 1, 2, {.size = 20'000, .count = 100});
            cluster.world.run_for(cluster.world.random().up_to(100us));
            EXPECT_TRUE(cluster[0].close().empty());
            inside.finish();
            outside.finish();
        }
        // Nodes 1 and 2 had a connection with it, and 3 and 4 had none.
        for (const std::size_t from : {1, 2, 3, 4}) expect_send_fails(cluster, from, 0);
        deliver_one(cluster, 4, 3);
        cluster.check_settles();
    });
}

TEST(Sharing, ANewEndpointGetsNothingThatWasMeantForAClosedOne) {
    for_each_cluster(10, [](Cluster& cluster) {
        deliver_one(cluster, 1, 2);
        cluster.fabric().faults.cut = true;
        cluster[2].close(0s);
        cluster.add_beside(0);
        cluster.fabric().faults.cut = false;

        ASSERT_EQ(cluster[1].endpoint().send(peer(2), ConstBytes{}, {.level = Level::delivery}), Status::ok);
        ASSERT_TRUE(cluster.await(1, 1, 100ms));
        EXPECT_NE(cluster[1].completions[0].status, Status::ok);
        deliver_one(cluster, 1, 4);
        cluster.check_settles();
    });
}

}  // namespace
}  // namespace braid::sim
