// Striping over several rails, and moving off one that fails.
#include <gtest/gtest.h>

#include <numeric>

#include "datapath/wire/packet.hpp"
#include "tests/sim/stream.hpp"

namespace braid::sim {
namespace {

FabricOptions rail(double gbps, FabricOptions fabric = {}) {
    fabric.gbps = fabric.path_gbps = gbps;
    return fabric;
}

std::uint64_t bytes_arrived(Cluster& cluster, std::size_t rail) {
    return cluster[1].statistics().links.at(rail).bytes_received;
}

/// One transfer must run at nine tenths of the rails' sum.
void expect_rails_add_up(std::string_view what, const std::vector<FabricOptions>& rails) {
    double sum = 0;
    for (const FabricOptions& fabric : rails) sum += fabric.gbps;
    std::vector<double> samples;
    for_each_seed(2, [&](std::uint64_t seed) {
        constexpr std::size_t size = 32 << 20;
        Cluster cluster(seed, rails);
        const Duration took = deliver_one(cluster, 0, 1, size);
        EXPECT_GT(samples.emplace_back(8.0 * size / static_cast<double>(took.count()) / sum), 0.9) << what;
    });
    report(fmt::format("one transfer over the sum of {}", what), samples);
}

TEST(Rails, EqualOnesAddUp) {
    expect_rails_add_up("2 rails of 1 Gb/s", {rail(1), rail(1)});
    expect_rails_add_up("4 rails of 25 Gb/s", {rail(25), rail(25), rail(25), rail(25)});
}

TEST(Rails, UnequalOnesAddUp) {
    expect_rails_add_up("25 and 5 Gb/s", {rail(25), rail(5)});
    expect_rails_add_up("5 and 25 Gb/s", {rail(5), rail(25)});
    expect_rails_add_up("unequal MTUs and delays", {rail(10), rail(10, {.mtu = 1472, .round_trip = 50us})});
}

TEST(Rails, ReliableOnesAddUp) {
    expect_rails_add_up("reliable rails", {rail(25, reliable_fabric()), rail(10, reliable_fabric())});
}

TEST(Rails, CuttingOneLosesNothingAndItIsUsedAgain) {
    for_each_seed(6, [](std::uint64_t seed) {
        // What was lost on the rail with the larger MTU has to be cut smaller for the other.
        Cluster cluster(seed, {rail(1), rail(1, {.mtu = seed % 3 == 0 ? 1472U : 4096U})});
        const std::size_t cut = seed % 2;
        Stream stream(cluster, 0, 1, {.size = 128 << 10, .depth = 8});
        stream.measure(2ms + cluster.world.random().up_to(5ms));

        cluster.fabric(cut).faults.cut = true;
        EXPECT_GT(stream.measure(100ms), 0.8);

        cluster.fabric(cut).faults.cut = false;
        const std::uint64_t before = bytes_arrived(cluster, cut);
        EXPECT_TRUE(cluster.world.run_until(
            [&] {
                return cluster.fabric(cut).counts.packets > 0 && stream.received() % 8 == 0 &&
                       bytes_arrived(cluster, cut) > before + (1 << 20);
            },
            1s));
        EXPECT_GT(stream.measure(50ms), 1.75);
    });
}

TEST(Rails, SmallMessagesLeaveACutRail) {
    for_each_seed(4, [](std::uint64_t seed) {
        Cluster cluster(seed, {rail(100), rail(100)});
        for (int i = 0; i < 10; ++i) deliver_one(cluster, i % 2, 1 - i % 2);
        cluster.fabric(seed % 2).faults.cut = true;
        Duration total{};
        for (int i = 0; i < 200; ++i) total += deliver_one(cluster, i % 2, 1 - i % 2);
        EXPECT_LT(microseconds(total) / 200, 20);
    });
}

// A packet may be cut for one rail, and then be resent whole on another.
TEST(Rails, TheFragmentsOfAPacketThatArrivesWholeAreDropped) {
    for_each_seed(1, [](std::uint64_t seed) {
        Cluster cluster(seed, {{}});
        deliver_one(cluster, 0, 1);
        cluster.world.run_for(1ms);
        cluster.fabric().tap = [&](const Packet& whole) {
            wire::Packet parsed;
            ASSERT_EQ(wire::parse_packet(whole.bytes, parsed), wire::Parsed::ok);
            if (parsed.payload.size() < 2000) return;
            parsed.header.flags = wire::packet_flag::numbered | wire::packet_flag::fragment;
            Buffer bytes(sizeof(wire::Header) + sizeof(wire::Fragment) + wire::Fragment::unit);
            wire::Writer writer(bytes);
            writer.put<wire::Header>(parsed.header);
            writer.put<wire::Fragment>({.whole_size = static_cast<std::uint16_t>(parsed.payload.size())});
            writer.append(parsed.payload.first(wire::Fragment::unit));
            wire::seal(bytes);
            cluster.fabric().deliver({.from = whole.from, .to = whole.to, .bytes = bytes});
            cluster.world.in(1us, [&] { EXPECT_GT(cluster[1].statistics().buffer_bytes, 0); });
        };
        deliver_one(cluster, 0, 1, 2000);
        cluster.check_settles();
    });
}

}  // namespace
}  // namespace braid::sim
