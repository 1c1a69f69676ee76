// How a connection opens, and when it is given up.
#include <gtest/gtest.h>

#include "tests/sim/stream.hpp"

namespace braid::sim {
namespace {

const NodeOptions impatient{.settings = {.peer_timeout = 200ms}};

TEST(Unordered, ALostMessageHoldsNoLaterOneBack) {
    for_each_seed(1, [](std::uint64_t seed) {
        Cluster cluster(seed, {{}}, 2, {.endpoint = {.ordered = false}});
        for (int i = 0; i < 3; ++i) deliver_one(cluster, 0, 1);
        cluster.world.run_for(1ms);

        // The sender polls in between, so each leaves alone.
        cluster.fabric().faults.cut = true;
        ASSERT_EQ(cluster[0].endpoint().send(peer(1), ConstBytes{}), Status::ok);
        cluster.world.run_for(1us);
        cluster[0].collect();
        cluster.fabric().faults.cut = false;
        ASSERT_EQ(cluster[0].endpoint().send(peer(1), ConstBytes{}), Status::ok);
        cluster[0].stall(1ms);  // So that it cannot resend.
        cluster.world.run_for(500us);
        EXPECT_EQ(cluster[1].statistics().unexpected_messages, 1);
    });
}

TEST(Liveness, TwentyLostProbesInARowAreNoDeath) {
    for_each_seed(1, [](std::uint64_t seed) {
        Cluster cluster(seed, {{}}, 2, impatient);
        deliver_one(cluster, 1, 0);
        cluster.world.run_for(1s);
        int lost = 0;
        cluster.fabric().faults.drop = [&](const Packet& /*packet*/) { return ++lost <= 20; };
        ASSERT_EQ(cluster[0].endpoint().receive(Bytes{}, {.from = peer(1)}), Status::ok);
        cluster.world.run_for(1s);
        EXPECT_GT(lost, 20);
        EXPECT_EQ(cluster[0].statistics().pending_operations, 1);
        cluster.fabric().faults = {};
    });
}

/// Node 0 sends two messages, of which only the second arrives, and then stops.
void leave_a_gap(Cluster& cluster, Duration stop) {
    deliver_one(cluster, 0, 1);
    cluster.world.run_for(1s);
    cluster[0].completions.clear();
    for (const bool is_lost : {true, false}) {
        cluster.fabric().faults.cut = is_lost;
        ASSERT_EQ(cluster[0].endpoint().send(peer(1), ConstBytes{}), Status::ok);
    }
    cluster[0].stall(stop);
    cluster.world.run_for(1ms);
}

TEST(Liveness, AGapThatIsNeverFilledEndsTheConnection) {
    for_each_seed(1, [](std::uint64_t seed) {
        Cluster cluster(seed, {{}}, 2, impatient);
        leave_a_gap(cluster, 1s);
        cluster[0].crash();
        cluster.world.run_for(190ms);
        EXPECT_EQ(cluster[1].open_routes(), 1);
        cluster.world.run_for(20ms);
        EXPECT_EQ(cluster[1].open_routes(), 0);
    });
}

TEST(Liveness, AJobThatIsSuspendedWithAPacketMissingLosesNothing) {
    for_each_seed(1, [](std::uint64_t seed) {
        Cluster cluster(seed, {{}}, 2, impatient);
        leave_a_gap(cluster, 1s + 10ms);
        cluster[1].stall(1s);
        ASSERT_TRUE(cluster.await(0, 2, 2s));
        for (const Completion& sent : cluster[0].completions) EXPECT_EQ(sent.status, Status::ok);
        EXPECT_EQ(cluster[1].statistics().unexpected_messages, 2);
    });
}

TEST(Opening, BothEndsAtOnce) {
    for (const FabricOptions& fabric : {FabricOptions{}, reliable_fabric()}) {
        for_each_seed(300, [&](std::uint64_t seed) {
            Cluster cluster(seed, {fabric});
            cluster.fabric().faults = {.loss = 0.3, .duplication = 0.3, .reordering = 0.5, .not_ready = 0.3};
            Stream there(cluster, 0, 1, {.size = 2000, .count = 6});
            cluster.world.run_for(cluster.world.random().up_to(12us));
            Stream back(cluster, 1, 0, {.size = 2000, .count = 6});
            there.finish();
            back.finish();
            cluster.check_settles();
            EXPECT_EQ(cluster[0].open_routes(), 1);
            EXPECT_EQ(cluster[1].open_routes(), 1);
        });
    }
}

// Node 0 keeps its link full with data for node 2, for longer than the peer timeout.
TEST(Opening, AFullLinkShutsNoNewPeerOut) {
    const Buffer source = pattern(1, 4 << 20);
    Buffer sink(source.size());
    for (FabricOptions fabric : {kernel_udp(), reliable_fabric()}) {
        fabric.send_slots = 8;
        fabric.gbps = 1;
        for_each_seed(4, [&](std::uint64_t seed) {
            Cluster cluster(seed, {fabric}, 3, impatient);
            for (int i = 0; i < 16; ++i) {
                ASSERT_EQ(cluster[2].endpoint().receive(sink), Status::ok);
                ASSERT_EQ(cluster[0].endpoint().send(peer(2), source), Status::ok);
            }
            cluster.world.run_for(5ms + cluster.world.random().up_to(1ms));
            const std::size_t from = seed % 2;
            ASSERT_EQ(cluster[from].endpoint().send(peer(1 - from), ConstBytes{}), Status::ok);
            ASSERT_TRUE(cluster.await(from, 1, 20ms));
            EXPECT_EQ(cluster[from].completions[0].status, Status::ok);
            EXPECT_EQ(cluster[1 - from].statistics().unexpected_messages, 1);
        });
    }
}

TEST(Opening, APeerThatIsNotPollingYetGetsItLater) {
    for_each_seed(3, [](std::uint64_t seed) {
        Cluster cluster(seed, {{}});
        cluster[1].stall(5s);
        EXPECT_LT(deliver_one(cluster, 0, 1), 5200ms);
        // About 100 hellos wait for it, and each causes the other steps of a handshake.
        EXPECT_LT(cluster.fabric().counts.packets, 400);
    });
}

TEST(Opening, APeerThatStartsToPollLateIsNotTakenForADistantOne) {
    for_each_seed(1, [](std::uint64_t seed) {
        Cluster cluster(seed, {{}});
        cluster[1].stall(4s);
        // Only first attempts arrive, so the packet that the first ack echoes has waited all that time.
        cluster.fabric().faults.drop = [&](const Packet&) {
            return cluster.world.elapsed() > 100us && cluster[1].is_stalled();
        };
        deliver_one(cluster, 0, 1, 2000);
        cluster.world.run_for(1ms);

        cluster.fabric().drop_next_packet();
        EXPECT_LT(deliver_one(cluster, 0, 1), 1s);
    });
}

TEST(Lease, ANicCompletionDoesNotCountForAConnectionThatThePeerGaveUp) {
    for_each_seed(5, [](std::uint64_t seed) {
        Cluster cluster(seed, {reliable_fabric()}, 2, impatient);
        converse(cluster, 0, 1);
        cluster.fabric().faults.cut = true;
        ASSERT_EQ(cluster[0].endpoint().inject(peer(1), pattern(1, 8)), Status::ok);
        ASSERT_TRUE(cluster.await(0, 1));
        EXPECT_EQ(cluster[0].completions[0].status, Status::peer_timed_out);
        cluster.world.run_for(1s);
        cluster.fabric().faults.cut = false;

        ASSERT_EQ(cluster[1].endpoint().send(peer(0), ConstBytes{}), Status::ok);
        ASSERT_TRUE(cluster.await(1, 1));
        EXPECT_EQ(cluster[1].completions[0].status, Status::peer_reset);
    });
}

}  // namespace
}  // namespace braid::sim
