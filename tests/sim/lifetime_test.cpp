// Closing, crashing, restarting and sleeping, on each kind of link. The lossy one drops 5% of packets.
#include <gtest/gtest.h>

#include <algorithm>

#include "tests/sim/stream.hpp"

namespace braid::sim {
namespace {

constexpr std::chrono::milliseconds peer_timeout = 500ms;

struct LinkKind {
    const char* name;
    FabricOptions fabric;
};

FabricOptions with_rdma(FabricOptions fabric, bool can_read, bool can_write) {
    fabric.rdma = {.can_read = can_read, .can_write = can_write};
    return fabric;
}

class Lifetime : public testing::TestWithParam<LinkKind> {
protected:
    static NodeOptions node_options() { return {.settings = {.peer_timeout = peer_timeout}, .host = 1}; }

    /// The buffers of a test are declared before this, because they must outlive the cluster.
    static void for_each_cluster(std::uint64_t seeds, const std::function<void(Cluster&)>& body) {
        for_each_seed(seeds, [&](std::uint64_t seed) {
            Cluster cluster(seed, {GetParam().fabric}, 3, node_options());
            cluster.fabric().faults = {
                .loss = 0.05, .reordering = 0.1, .not_ready = 0.05, .deferred_revoke = 0.5};
            body(cluster);
        });
    }
};

TEST_P(Lifetime, InjectedMessagesOutliveTheirSender) {
    constexpr std::size_t count = 200;
    std::vector<Buffer> buffers(count);
    for_each_cluster(30, [&](Cluster& cluster) {
        for (std::size_t i = 0; i < count; ++i) {
            ASSERT_EQ(cluster[0].endpoint().inject(peer(1), pattern(i, 10 * i)), Status::ok);
        }
        EXPECT_TRUE(cluster[0].close().empty());
        cluster.world.run_for(2 * peer_timeout);

        for (Buffer& buffer : buffers) {
            buffer.assign(10 * count, blank);
            ASSERT_EQ(cluster[1].endpoint().receive(buffer, {.from = peer(0)}), Status::ok);
        }
        ASSERT_TRUE(cluster.await(1, count));
        for (std::size_t i = 0; i < count; ++i) {
            ASSERT_EQ(cluster[1].completions[i].status, Status::ok);
            ASSERT_EQ(cluster[1].completions[i].length, 10 * i);
            ASSERT_TRUE(has_pattern(ConstBytes(buffers[i]).first(10 * i), i));
        }
    });
}

TEST_P(Lifetime, ASendSucceedsThoughItsReceiverClosesAtOnce) {
    for (const std::size_t size : {8, 10'000, 300'000}) {
        const Buffer message = pattern(1, size);
        Buffer buffer(size);
        for_each_cluster(60, [&](Cluster& cluster) {
            cluster.fabric().faults.loss = 0.2;
            ASSERT_EQ(cluster[1].endpoint().receive(buffer), Status::ok);
            ASSERT_EQ(cluster[0].endpoint().send(peer(1), message), Status::ok);
            ASSERT_TRUE(cluster.await(1, 1));
            cluster[1].close();
            ASSERT_TRUE(cluster.await(0, 1));
            EXPECT_EQ(cluster[0].completions[0].status, Status::ok);
        });
    }
}

TEST_P(Lifetime, ALargeSendFailsIfItsTargetClosesWithoutReceiving) {
    const Buffer message(1 << 20);
    for_each_cluster(30, [&](Cluster& cluster) {
        ASSERT_EQ(cluster[0].endpoint().send(peer(1), message), Status::ok);
        ASSERT_TRUE(
            cluster.world.run_until([&] { return cluster[1].statistics().unexpected_messages == 1; }));
        cluster[1].close();
        ASSERT_TRUE(cluster.await(0, 1, peer_timeout / 2));
        EXPECT_EQ(cluster[0].completions[0].status, Status::peer_closed);
    });
}

TEST_P(Lifetime, ASleeperFinishesATransferWithoutItsTimeout) {
    const Buffer message = pattern(1, 3 << 20);
    Buffer buffer(message.size());
    for_each_cluster(4, [&](Cluster& cluster) {
        buffer = pattern(2, message.size());
        ASSERT_EQ(cluster[1].endpoint().receive(buffer), Status::ok);
        ASSERT_EQ(cluster[0].endpoint().send(peer(1), message), Status::ok);
        EXPECT_EQ(cluster[cluster.world.random().below(2)].queue().next(10s).status, Status::ok);
        EXPECT_LT(cluster.world.elapsed(), 50ms);
        EXPECT_TRUE(has_pattern(buffer, 1));
    });
}

TEST_P(Lifetime, AnIdleEndpointNeedsNoPolls) {
    for_each_cluster(5, [](Cluster& cluster) {
        deliver_one(cluster, 0, 1, 100'000);
        cluster.world.run_for(1s);
        const std::uint64_t before = cluster[0].polls() + cluster[1].polls();
        cluster.world.run_for(100s);
        EXPECT_LE(cluster[0].polls() + cluster[1].polls(), before + 4);
    });
}

TEST_P(Lifetime, ACrashAtAnyPointEndsEveryOperationInTime) {
    const Buffer source = pattern(1, 200'000);
    std::vector<Buffer> sinks(6, Buffer(source.size()));
    const ConstBytes operand = ConstBytes(source).first(8);
    for_each_cluster(60, [&](Cluster& cluster) {
        deliver_one(cluster, 1, 0);
        const MemoryRegion region(cluster[1].domain(), sinks[0], {.remote_read = true, .remote_write = true});
        const RemoteMemory target{region.key(), 0};
        Endpoint& survivor = cluster[0].endpoint();
        Endpoint& victim = cluster[1].endpoint();
        const std::array posts = {
            survivor.send(peer(1), source, {.tag = 1}),
            survivor.send(peer(1), source, {.tag = 2}),  // Never received.
            survivor.receive(sinks[1], {.tag = 3, .from = peer(1)}),
            survivor.receive(sinks[2], {.tag = 4, .from = peer(1)}),  // Never sent.
            survivor.write(peer(1), source, target),
            survivor.read(peer(1), sinks[3], target),
            survivor.atomic(peer(1), {.operand = operand, .result = Bytes(sinks[4]).first(8)}, target),
        };
        for (const Status status : posts) ASSERT_EQ(status, Status::ok);
        ASSERT_EQ(victim.receive(sinks[5], {.tag = 1}), Status::ok);
        ASSERT_EQ(victim.send(peer(0), source, {.tag = 3}), Status::ok);

        cluster.world.run_for(cluster.world.random().up_to(cluster.world.random().pick({30us, 200us})));
        cluster[1].crash();
        cluster.world.run_for(peer_timeout + 1s);
        ASSERT_EQ(cluster[0].completions.size(), posts.size());
        EXPECT_GE(std::ranges::count_if(cluster[0].completions,
                                        [](const Completion& done) {
                                            return done.status == Status::peer_died ||
                                                   done.status == Status::peer_timed_out;
                                        }),
                  2);
        deliver_one(cluster, 0, 2, 100'000);
        cluster.check_settles();
    });
}

TEST_P(Lifetime, AThirdNodeNeverNoticesACrash) {
    const Buffer message(1 << 20);
    for_each_cluster(3, [&](Cluster& cluster) {
        deliver_one(cluster, 0, 1);
        deliver_one(cluster, 0, 2);
        cluster[1].crash();
        for (int i = 0; i < 100; ++i) {
            ASSERT_EQ(cluster[0].endpoint().inject(peer(1), ConstBytes(message).first(4000)), Status::ok);
        }
        cluster.world.run_for(1ms);
        cluster[0].completions.clear();
        EXPECT_LT(Stream(cluster, 0, 2, {.size = 100'000, .count = 20}).finish(), 20ms);
    });
}

TEST_P(Lifetime, ARestartedPeerIsReachableAndGetsNothingStale) {
    const Buffer stale = pattern(1, 100);
    for_each_cluster(30, [&](Cluster& cluster) {
        deliver_one(cluster, 0, 1);
        cluster[1].stall(1s);
        ASSERT_EQ(cluster[0].endpoint().send(peer(1), stale, {.level = Level::delivery}), Status::ok);
        cluster[1].crash();
        cluster.add(node_options(), cluster[1].station());

        ASSERT_TRUE(cluster.await(0, 1, peer_timeout + 1s));
        // A NIC's queue pair serves many endpoints, so it can say only that this one is not among them.
        const FabricKind kind = GetParam().fabric.kind;
        const Status on_network = kind == FabricKind::lossy ? Status::peer_restarted : Status::peer_closed;
        EXPECT_EQ(cluster[0].completions[0].status,
                  kind == FabricKind::local ? Status::peer_died : on_network);
        deliver_one(cluster, 0, 3);
        deliver_one(cluster, 3, 0);
        cluster.check_settles();
    });
}

TEST_P(Lifetime, APeerThatAnswersIsNotDeclaredDead) {
    const Buffer message = pattern(1, 1 << 20);
    Buffer buffer(message.size());
    for_each_cluster(10, [&](Cluster& cluster) {
        ASSERT_EQ(cluster[0].endpoint().send(peer(1), message), Status::ok);
        ASSERT_EQ(cluster[0].endpoint().receive(buffer, {.from = peer(2)}), Status::ok);
        EXPECT_FALSE(cluster.await(0, 1, 10 * peer_timeout));
    });
}

INSTANTIATE_TEST_SUITE_P(On, Lifetime,
                         testing::Values(LinkKind{"Lossy", {}},
                                         LinkKind{"LossyRdma", with_rdma({}, true, true)},
                                         LinkKind{"Reliable", reliable_fabric()},
                                         LinkKind{"ReliableWrite", with_rdma(reliable_fabric(), false, true)},
                                         LinkKind{"Local", with_rdma(local_fabric(), true, true)}),
                         [](const auto& kind) { return kind.param.name; });

}  // namespace
}  // namespace braid::sim
