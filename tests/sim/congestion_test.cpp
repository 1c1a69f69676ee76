// Loss recovery, congestion control and path choice. Unless a test says otherwise, the fabric has 100 Gb/s
// ports, 16 paths, a 10 us round trip, a 4 KiB MTU and 256 KiB queues, and Braid its default settings.
#include <gtest/gtest.h>

#include <algorithm>

#include "tests/sim/stream.hpp"

namespace braid::sim {
namespace {

/// Runs a measurement for each seed, checks that it is within the bounds, and prints the spread.
void expect_between(double low, double high, std::string_view what, std::uint64_t seeds,
                    const std::function<double(std::uint64_t)>& measure) {
    std::vector<double> samples;
    for_each_seed(seeds, [&](std::uint64_t seed) {
        const double sample = samples.emplace_back(measure(seed));
        check(sample >= low && sample <= high, "{} is {}, outside {} to {}", what, sample, low, high);
    });
    report(what, samples);
}

double share(std::uint64_t part, std::uint64_t whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
}

double resent_share(Cluster& cluster) {
    return share(cluster.total(0, &LinkStatistics::packets_resent),
                 cluster.total(0, &LinkStatistics::packets_sent));
}

/// The time until the last of 48 senders is done, over the time that the port needs for their payload.
double incast(std::uint64_t seed, const FabricOptions& fabric) {
    constexpr std::size_t senders = 48;
    constexpr std::size_t size = 2'000'000;
    Cluster cluster(seed, {fabric}, senders + 1);
    std::deque<Stream> streams;
    for (std::size_t from = 1; from <= senders; ++from) {
        streams.emplace_back(cluster, from, 0, StreamOptions{.size = size, .count = 1});
        cluster.world.run_for(cluster.world.random().up_to(100ns));
    }
    for (Stream& stream : streams) stream.finish();
    return share(cluster.world.elapsed().count(), cluster.fabric().time_to_send(senders * size).count());
}

/// The rate of a stream in Gb/s, once it has had a moment to start.
double goodput(Cluster& cluster, Duration duration = 4ms) {
    Stream stream(cluster, 0, 1, {.size = 256 << 10, .depth = 16});
    cluster.world.run_for(duration / 8);
    return stream.measure(duration);
}

TEST(Incast, FortyEightSendersFinishWithinAQuarterOfTheIdeal) {
    expect_between(1, 1.25, "incast time over ideal", 5, [](std::uint64_t seed) { return incast(seed, {}); });
}

TEST(Incast, LikewiseWithEcn) {
    expect_between(1, 1.25, "incast time over ideal, with ECN", 3,
                   [](std::uint64_t seed) { return incast(seed, {.ecn_bytes = 64 << 10}); });
}

TEST(Paths, OneStreamFillsThePort) {
    expect_between(95, 100, "Gb/s without faults", 2, [](std::uint64_t seed) {
        Cluster cluster(seed, {{}});
        return goodput(cluster);
    });
}

// Each trial of the dead path is lost, and the RTSs behind it wait until it is resent.
TEST(Paths, OneDeadOfSixteenThatShareThePortsRate) {
    expect_between(0.85, 1, "goodput over what 15 paths of 6.25 Gb/s carry", 8, [](std::uint64_t seed) {
        Cluster cluster(seed, {{.path_gbps = 100.0 / 16}});
        cluster.fabric().faults.dead_paths = 1 << seed % 16;
        return goodput(cluster, 12ms) / (100.0 * 15 / 16);
    });
}

TEST(Paths, OneDeadOfSixteenAsFastAsThePort) {
    expect_between(0.9, 1, "goodput over the port's rate, one path dead", 8, [](std::uint64_t seed) {
        Cluster cluster(seed, {{}});
        cluster.fabric().faults.dead_paths = 1 << seed % 16;
        return goodput(cluster) / 100;
    });
}

TEST(Paths, ADeadPathIsAvoidedAndUsedAgainWhenItHeals) {
    for_each_seed(3, [](std::uint64_t seed) {
        Cluster cluster(seed, {{.gbps = 10}});
        Fabric& fabric = cluster.fabric();
        Stream stream(cluster, 0, 1, {.size = 64 << 10, .depth = 16});
        constexpr std::uint32_t path = 5;
        const auto share_of_path = [&](Duration duration) {
            std::array<std::uint64_t, driver::max_paths> used{};
            fabric.faults.drop = [&](const Packet& packet) {
                if (packet.from == 0) ++used.at(packet.path);
                return false;
            };
            EXPECT_GT(stream.measure(duration), 9);
            fabric.faults.drop = nullptr;
            return share(used[path], *std::ranges::max_element(used));
        };
        stream.measure(1ms);
        fabric.faults.dead_paths = 1 << path;
        stream.measure(2ms);
        EXPECT_LT(share_of_path(10ms), 0.1);

        fabric.faults.dead_paths = 0;
        stream.measure(5ms);
        EXPECT_GT(share_of_path(5ms), 0.5);
    });
}

TEST(Reordering, PathsOfUnequalLengthCauseFewResends) {
    expect_between(0, 0.01, "share resent, paths 10 to 40 us long", 3, [](std::uint64_t seed) {
        Cluster cluster(seed, {{.path_skew = 1us}});
        goodput(cluster);
        return resent_share(cluster);
    });
}

TEST(Reordering, RandomDelaysCauseFewResends) {
    for (const auto& [chance, delay] : {std::pair(1.0, 10us), {0.1, 20us}, {0.02, 50us}, {0.3, 50us}}) {
        const auto what =
            fmt::format("share resent, {}% of packets up to {} us late", chance * 100, delay.count());
        expect_between(0, 0.01, what, 3, [chance = chance, delay = delay](std::uint64_t seed) {
            Cluster cluster(seed, {{}});
            cluster.fabric().faults = {.reordering = chance, .reorder_delay = delay};
            Stream(cluster, 0, 1, {.size = 1 << 20, .count = 32}).finish();
            EXPECT_EQ(cluster.fabric().counts.overflowed, 0);
            return resent_share(cluster);
        });
    }
}

TEST(Reordering, IsNotTakenForAQueue) {
    expect_between(85, 100, "Gb/s on paths 10 to 40 us long", 2, [](std::uint64_t seed) {
        Cluster cluster(seed, {{.path_skew = 1us}});
        return goodput(cluster);
    });
    expect_between(85, 100, "Gb/s with each packet up to 10 us late", 2, [](std::uint64_t seed) {
        Cluster cluster(seed, {{}});
        cluster.fabric().faults.reordering = 1;
        return goodput(cluster);
    });
}

TEST(RandomLoss, DoesNotCollapseTheWindow) {
    for (const auto& [loss, floor] : {std::pair(0.01, 90), {0.05, 80}}) {
        expect_between(floor, 100, fmt::format("Gb/s at {}% loss", loss * 100), 3,
                       [loss = loss](std::uint64_t seed) {
                           Cluster cluster(seed, {{}});
                           cluster.fabric().faults.loss = loss;
                           return goodput(cluster);
                       });
    }
}

TEST(RandomLoss, NorOnKernelUdp) {
    for (const auto& [loss, floor] : {std::pair(0.0, 8.8), {0.01, 8.5}, {0.05, 7.8}}) {
        const auto what = fmt::format("Gb/s of 10 on udp at {}% loss", loss * 100);
        expect_between(floor, 10, what, 3, [loss = loss](std::uint64_t seed) {
            Cluster cluster(seed, {kernel_udp()}, 2, {.poll_interval = 10us});
            cluster.fabric().faults.loss = loss;
            return goodput(cluster, 20ms);
        });
    }
}

/// Microseconds to deliver a message whose first packet is lost.
double deliver_after_one_loss(Cluster& cluster) {
    cluster.world.run_for(1ms);
    cluster.fabric().drop_next_packet();
    return microseconds(deliver_one(cluster, 0, 1));
}

TEST(RandomLoss, ALoneLostPacketIsResentPromptly) {
    for (const Duration jitter : {2us, 400us}) {
        const auto what = fmt::format("us to deliver a lost lone packet, jitter {} us", microseconds(jitter));
        expect_between(10, 55, what, 3, [&](std::uint64_t seed) {
            Cluster cluster(seed, {{.jitter = jitter}});
            ping_pong(cluster, 20);
            return deliver_after_one_loss(cluster);
        });
    }
}

TEST(RandomLoss, NeedlessTailProbesDoNotSlowTheNextResendOnALinkThatLoses) {
    for_each_seed(3, [](std::uint64_t seed) {
        Cluster cluster(seed, {{}});
        ping_pong(cluster, 100);
        const double first = deliver_after_one_loss(cluster);
        cluster[1].stall(1ms);
        deliver_one(cluster, 0, 1);
        ping_pong(cluster, 100);
        EXPECT_LT(deliver_after_one_loss(cluster), first + 2);
    });
}

TEST(Stalls, AReceiverThatLosesItsCpuCausesFewResends) {
    expect_between(0, 0.01, "share resent on udp with stalls of up to 4 ms", 3, [](std::uint64_t seed) {
        Cluster cluster(seed, {kernel_udp()}, 2, {.poll_interval = 10us});
        Random& random = cluster.world.random();
        Stream stream(cluster, 0, 1, {.size = 256 << 10, .depth = 16});
        for (int i = 0; i < 10; ++i) {
            cluster[random.below(2)].stall(random.up_to(4ms));
            stream.measure(2ms);
        }
        EXPECT_GT(stream.measure(5ms), 8.5);
        return resent_share(cluster);
    });
}

TEST(Stalls, AReceiverThatSeldomPollsDoesNotCollapseTheWindow) {
    for (const FabricOptions& fabric : {FabricOptions{}, kernel_udp()}) {
        const auto what = fmt::format("ms for 16 MiB to a receiver that polls every 3 ms, jitter {} us",
                                      microseconds(fabric.jitter));
        expect_between(0, 400, what, 2, [&](std::uint64_t seed) {
            Cluster cluster(seed, {fabric});
            deliver_one(cluster, 0, 1, 1 << 20);
            const Stream stream(cluster, 0, 1, {.size = 16 << 20, .count = 1});
            while (!stream.is_done() && cluster.world.elapsed() < 10s) {
                cluster[1].stall(3ms);
                cluster.world.run_for(3ms + cluster.world.random().up_to(10us));
            }
            return microseconds(cluster.world.elapsed()) / 1000;
        });
    }
}

TEST(ShallowQueue, ShrinksTheWindow) {
    // The queue is too short for its delay to stand out, so loss is the only signal.
    for (const Duration jitter : {2us, 400us}) {
        const auto what = fmt::format("share lost at a 32 KiB queue, jitter {} us", microseconds(jitter));
        expect_between(0, 0.1, what, 3, [&](std::uint64_t seed) {
            Cluster cluster(seed, {{.paths = 1, .path_gbps = 25, .queue_bytes = 32 << 10, .jitter = jitter}});
            EXPECT_GT(goodput(cluster, 10ms), 0.85 * 25);
            return share(cluster.fabric().counts.overflowed, cluster.total(0, &LinkStatistics::packets_sent));
        });
    }
}

TEST(DeepQueue, IsKeptShort) {
    expect_between(0, 100, "us that a small message waits behind another pair's stream", 3,
                   [](std::uint64_t seed) {
                       Cluster cluster(seed, {{.paths = 1, .path_gbps = 10, .queue_bytes = 8 << 20}}, 4);
                       deliver_one(cluster, 2, 3);
                       Stream stream(cluster, 0, 1, {.size = 256 << 10, .depth = 16});
                       EXPECT_GT(stream.measure(10ms), 9);
                       return microseconds(deliver_one(cluster, 2, 3));
                   });
}

TEST(Fairness, ALateStreamGetsItsShare) {
    expect_between(0.3, 0.7, "a late stream's share of a port", 3, [](std::uint64_t seed) {
        Cluster cluster(seed, {{}}, 3);
        Stream early(cluster, 0, 2, {.size = 256 << 10, .depth = 16});
        early.measure(1ms);
        Stream late(cluster, 1, 2, {.size = 256 << 10, .depth = 16});
        late.measure(6ms);
        return late.measure(4ms) / 97;
    });
}

TEST(LongPath, TheWindowGrowsToFillIt) {
    expect_between(9, 10, "Gb/s of 10 over a 500 us round trip", 2, [](std::uint64_t seed) {
        Cluster cluster(seed, {{.gbps = 10, .round_trip = 500us}});
        return goodput(cluster, 60ms);
    });
}

TEST(LongPath, ARouteThatBecomesLongerIsNotTakenForAQueueForEver) {
    expect_between(0.8, 1, "Gb/s of 1 at 1% loss, after a detour of 2 ms", 2, [](std::uint64_t seed) {
        FabricOptions fabric = kernel_udp();
        fabric.gbps = fabric.path_gbps = 1;
        Cluster cluster(seed, {fabric}, 2, {.poll_interval = 10us});
        Stream stream(cluster, 0, 1, {.size = 32 << 10, .depth = 64});
        stream.measure(20ms);
        cluster.fabric().faults = {.loss = 0.01, .detour = 1ms};
        stream.measure(2s);
        return stream.measure(500ms);
    });
}

TEST(LongPath, AReceiverThatComputesDuringTheFirstLargePacketDoesNotMakeOne) {
    expect_between(0, 100, "us per 2 KB message after the receiver stalled for 10 ms", 1,
                   [](std::uint64_t seed) {
                       FabricOptions fabric = kernel_udp();
                       fabric.mtu = 8972;
                       Cluster cluster(seed, {fabric});
                       deliver_one(cluster, 0, 1);
                       cluster[1].stall(10ms);
                       deliver_one(cluster, 0, 1, 8000);
                       Stream stream(cluster, 0, 1, {.size = 2000, .count = 100, .depth = 1});
                       return microseconds(stream.finish()) / 100;
                   });
}

}  // namespace
}  // namespace braid::sim
