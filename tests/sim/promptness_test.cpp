// Nothing waits for the program's next call, and a receiver that computes is not taken for a broken one.
#include <gtest/gtest.h>

#include "tests/sim/stream.hpp"

namespace braid::sim {
namespace {

const NodeOptions neighbours{.host = 1};

std::vector<FabricOptions> every_fabric() {
    return {FabricOptions{}, kernel_udp(), reliable_fabric(), local_fabric()};
}

/// Leaves the two nodes connected, with a measured round trip and nothing under way.
void warm_up(Cluster& cluster) {
    ping_pong(cluster, 20);
    cluster.world.run_for(5ms);
    for (const std::size_t node : {0, 1}) cluster[node].completions.clear();
}

void expect_healthy_rails(Node& node) {
    const std::vector<PeerStatistics> peers = node.endpoint().peer_statistics();
    for (const RailStatistics& rail : peers.at(0).rails) {
        EXPECT_TRUE(rail.in_use);
        EXPECT_EQ(rail.shunned_paths, 0);
    }
}

TEST(Promptness, EachOfTheFirstEightSendsIsWithTheLinkWhenTheCallReturns) {
    const Buffer message = pattern(1, 8);
    for (const FabricOptions& fabric : every_fabric()) {
        for_each_seed(3, [&](std::uint64_t seed) {
            Cluster cluster(seed, {fabric}, 2, neighbours);
            warm_up(cluster);
            for (const Level level : {Level::inject, Level::transmit, Level::delivery}) {
                const std::uint64_t before = cluster.fabric().counts.packets;
                for (std::uint64_t count = 1; count <= 8; ++count) {
                    ASSERT_EQ(cluster[0].endpoint().send(peer(1), message, {.level = level}), Status::ok);
                    ASSERT_GE(cluster.fabric().counts.packets, before + count);
                }
                cluster.world.run_for(seed == 1 ? 1s : 1ms);
            }
        });
    }
}

TEST(Promptness, AtInjectASendOf16KiBCompletesWithoutARoundTrip) {
    const Buffer original = pattern(1, 16 << 10);
    for (const FabricOptions& fabric : every_fabric()) {
        for (const std::size_t size : {std::size_t{5000}, original.size()}) {
            for_each_seed(1, [&](std::uint64_t seed) {
                Cluster cluster(seed, {fabric}, 2, neighbours);
                warm_up(cluster);
                Buffer message(original.begin(), original.begin() + static_cast<std::ptrdiff_t>(size));
                ASSERT_EQ(cluster[0].endpoint().send(peer(1), message, {.level = Level::inject}), Status::ok);
                cluster[0].collect();
                ASSERT_EQ(cluster[0].completions.size(), 1U);
                std::ranges::fill(message, std::byte{});

                ASSERT_EQ(cluster[1].endpoint().receive(message), Status::ok);
                ASSERT_TRUE(cluster.await(1, 1, 1s));
                EXPECT_TRUE(std::ranges::equal(message, ConstBytes(original).first(size)));
            });
        }
    }
}

TEST(Promptness, AtInjectALongSendWithoutCreditHoldsUpNoLaterOne) {
    NodeOptions options;
    options.endpoint.unexpected_bytes = 64 << 10;
    const Buffer message = pattern(1, 8 << 10);
    for_each_seed(2, [&](std::uint64_t seed) {
        Cluster cluster(seed, {{}}, 2, options);
        warm_up(cluster);
        for (int i = 0; i < 100; ++i) {
            ASSERT_EQ(cluster[0].endpoint().send(peer(1), message, {.tag = 1, .level = Level::inject}),
                      Status::ok);
            cluster.world.run_for(100us);
        }
        ASSERT_LT(cluster[0].completions.size(), 100U);
        cluster[0].completions.clear();
        ASSERT_EQ(cluster[0].endpoint().send(peer(1), ConstBytes{}, {.tag = 2}), Status::ok);
        EXPECT_TRUE(cluster.await(0, 1, 1s));
    });
}

TEST(Promptness, AtInjectAFirstSendThatGoesByRendezvousHoldsUpNoLaterOne) {
    const FabricOptions fabric{.rdma = driver::RdmaTraits{.can_read = true, .threshold = 4096}};
    const Buffer message = pattern(1, 12 << 10);
    for_each_seed(2, [&](std::uint64_t seed) {
        Cluster cluster(seed, {fabric}, 2);
        ASSERT_EQ(
            cluster[0].endpoint().send(peer(1), message, {.tag = 1, .level = Level::inject, .quiet = true}),
            Status::ok);
        ASSERT_EQ(cluster[0].endpoint().send(peer(1), ConstBytes{}, {.tag = 2}), Status::ok);
        EXPECT_TRUE(cluster.await(0, 1, 1s));
    });
}

TEST(Promptness, AtInjectALongSendReadsItsBufferOnlyAfterItsFence) {
    for_each_seed(2, [&](std::uint64_t seed) {
        Buffer source = pattern(1, 8 << 10);
        Buffer relayed(source.size());
        Buffer received(source.size());
        Cluster cluster(seed, {{}}, 2);
        warm_up(cluster);
        const MemoryRegion region(cluster[1].domain(), source, {.remote_read = true});
        ASSERT_EQ(cluster[0].endpoint().read(peer(1), relayed, {.key = region.key()}), Status::ok);
        ASSERT_EQ(cluster[0].endpoint().send(peer(1), relayed, {.level = Level::inject, .fence = true}),
                  Status::ok);
        ASSERT_EQ(cluster[1].endpoint().receive(received), Status::ok);
        ASSERT_TRUE(cluster.await(1, 1, 1s));
        EXPECT_TRUE(std::ranges::equal(received, source));
    });
}

TEST(Promptness, LaterSendsShareAPacketOnlyWhereTheLinkAsksForIt) {
    constexpr std::uint64_t count = 40;
    for_each_seed(2, [&](std::uint64_t seed) {
        const std::uint8_t lone_sends = seed % 2 == 0 ? 8 : 0;
        Cluster cluster(seed, {{.lone_sends = lone_sends}});
        warm_up(cluster);
        const std::uint64_t before = cluster.total(0, &LinkStatistics::packets_sent);
        for (std::uint64_t i = 0; i < count; ++i)
            ASSERT_EQ(cluster[0].endpoint().inject(peer(1), pattern(i, 8)), Status::ok);
        if (lone_sends != 0) {
            EXPECT_LE(cluster[0].process().deadline(), cluster.world.now() + 100us);
        }
        cluster.world.run_for(100us);
        EXPECT_EQ(cluster[1].statistics().unexpected_messages, count);
        const std::uint64_t packets = cluster.total(0, &LinkStatistics::packets_sent) - before;
        EXPECT_TRUE(lone_sends != 0 ? packets < count / 3 : packets == count) << packets << " packets";
    });
}

TEST(Promptness, ABurstOutlastsAPollOnlyWhileItFillsPacketsAndIsUnacknowledged) {
    for_each_seed(2, [](std::uint64_t seed) {
        Cluster cluster(seed, {{.round_trip = 50us, .lone_sends = 8}});
        warm_up(cluster);
        // Returns how many left within their calls. Then it polls.
        const auto send = [&](int count) {
            const std::uint64_t before = cluster.total(0, &LinkStatistics::packets_sent);
            for (int i = 0; i < count; ++i)
                EXPECT_EQ(cluster[0].endpoint().inject(peer(1), pattern(i, 8)), Status::ok);
            const std::uint64_t left = cluster.total(0, &LinkStatistics::packets_sent) - before;
            cluster.world.run_for(2us);
            return left;
        };
        EXPECT_EQ(send(20), 8);
        EXPECT_EQ(send(4), 0);
        EXPECT_EQ(send(1), 0);
        EXPECT_EQ(send(20), 8);
        cluster.world.run_for(70us);
        EXPECT_EQ(send(20), 8);
    });
}

TEST(Promptness, AnAwaitedAckLeavesWithThePollThatReceives) {
    const Buffer message = pattern(1, 8);
    Buffer buffer(message.size());
    for (const FabricOptions& fabric : every_fabric()) {
        for_each_seed(2, [&](std::uint64_t seed) {
            Cluster cluster(seed, {fabric}, 2, neighbours);
            warm_up(cluster);
            cluster[1].on_completion = [&](const Completion& /*received*/) { cluster[1].stall(1s); };
            ASSERT_EQ(cluster[1].endpoint().receive(buffer), Status::ok);
            const Level level = seed % 2 == 0 ? Level::transmit : Level::delivery;
            ASSERT_EQ(cluster[0].endpoint().send(peer(1), message, {.level = level}), Status::ok);
            EXPECT_TRUE(cluster.await(0, 1, fabric.round_trip + 2us));
        });
    }
}

TEST(Promptness, TheAckOfAQuietSendRidesOnTheReplyAtEveryLevel) {
    for (const Level level : {Level::inject, Level::transmit, Level::delivery}) {
        for_each_seed(1, [&](std::uint64_t seed) {
            Cluster cluster(seed, {{}}, 2, {.counts = false});
            warm_up(cluster);
            cluster[1].on_completion = [&](const Completion& /*received*/) {
                EXPECT_EQ(cluster[1].endpoint().inject(peer(0), ConstBytes{}), Status::ok);
            };
            const std::uint64_t before = cluster.total(1, &LinkStatistics::packets_sent);
            ASSERT_EQ(cluster[1].endpoint().receive(Bytes{}), Status::ok);
            ASSERT_EQ(cluster[0].endpoint().send(peer(1), ConstBytes{}, {.level = level, .quiet = true}),
                      Status::ok);
            cluster.world.run_for(FabricOptions{}.round_trip);
            EXPECT_EQ(cluster.total(1, &LinkStatistics::packets_sent), before + 1);
        });
    }
}

TEST(Promptness, TheAckOfUpToEightPacketsRidesOnTheReply) {
    for (const std::size_t count : {8, 9}) {
        for_each_seed(1, [&](std::uint64_t seed) {
            Cluster cluster(seed, {{}}, 2, {.counts = false});
            warm_up(cluster);
            std::size_t received = 0;
            cluster[1].on_completion = [&](const Completion& /*received*/) {
                if (++received == count) std::ignore = cluster[1].endpoint().inject(peer(0), ConstBytes{});
            };
            for (std::size_t i = 0; i < count; ++i) {
                ASSERT_EQ(cluster[1].endpoint().receive(Bytes{}), Status::ok);
                ASSERT_EQ(cluster[0].endpoint().inject(peer(1), ConstBytes{}), Status::ok);
            }
            const std::uint64_t before = cluster.total(1, &LinkStatistics::packets_sent);
            cluster[1].stall(FabricOptions{}.round_trip);  // So that one poll finds them all.
            ASSERT_TRUE(cluster.world.run_until([&] { return received == count; }));
            EXPECT_EQ(cluster.total(1, &LinkStatistics::packets_sent) - before, count == 8 ? 1 : 2);
        });
    }
}

TEST(Promptness, TheAckOfAWriteLeavesAtOnceWhenItsAnswerTakesAnotherRail) {
    const Buffer source = pattern(1, 200);
    Buffer memory(source.size());
    for_each_seed(4, [&](std::uint64_t seed) {
        Cluster cluster(seed, {FabricOptions{}, FabricOptions{}});
        warm_up(cluster);
        // The initiator leaves the first rail, and the target, whose packets are smaller, stays on it.
        cluster.fabric(0).faults.drop = [&](const Packet& packet) {
            return packet.bytes.size() > source.size();
        };
        for (int i = 0; cluster[0].endpoint().peer_statistics().at(0).rails.at(0).in_use; ++i) {
            ASSERT_LT(i, 100);
            deliver_one(cluster, 0, 1, source.size());
        }
        cluster.world.run_for(5ms);
        cluster[0].completions.clear();

        const MemoryRegion region(cluster[1].domain(), memory, {.remote_write = true});
        cluster[1].on_completion = [&](const Completion& /*written*/) { cluster[1].stall(1s); };
        ASSERT_EQ(cluster[0].endpoint().write(peer(1), source, {region.key(), 0}, {.data = 1}), Status::ok);
        EXPECT_TRUE(cluster.await(0, 1, FabricOptions{}.round_trip + 2us));
    });
}

TEST(BusyReceiver, DrawsAtMostTwoResendsAndLosesNoRail) {
    const Buffer message = pattern(1, 1000);
    const std::vector<std::vector<FabricOptions>> networks = {{FabricOptions{}},
                                                              {kernel_udp()},
                                                              {kernel_udp(), kernel_udp()},
                                                              {reliable_fabric(), reliable_fabric()}};
    for (const std::vector<FabricOptions>& rails : networks) {
        for_each_seed(12, [&](std::uint64_t seed) {
            Cluster cluster(seed, rails);
            warm_up(cluster);
            Random& random = cluster.world.random();
            const std::size_t count = random.pick({1, 8, 50});
            const Duration busy = random.pick({1ms, 10ms, 300ms, 5000ms});
            cluster[1].stall(busy);
            for (std::size_t i = 0; i < count; ++i) {
                ASSERT_EQ(cluster[0].endpoint().send(peer(1), message, {.level = Level::delivery}),
                          Status::ok);
            }
            cluster.world.run_for(busy - 1us);
            expect_healthy_rails(cluster[0]);

            ASSERT_TRUE(cluster.await(0, count, 1ms));
            cluster.world.run_for(10ms);
            EXPECT_LE(cluster.total(0, &LinkStatistics::packets_resent), 2);
            expect_healthy_rails(cluster[0]);
        });
    }
}

}  // namespace
}  // namespace braid::sim
