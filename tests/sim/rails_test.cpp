// Striping over several rails, and moving off one that fails.
#include <gtest/gtest.h>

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
            [&] { return stream.received() % 8 == 0 && bytes_arrived(cluster, cut) > before + (1 << 20); },
            1s));
        EXPECT_GT(stream.measure(50ms), 1.75);
    });
}

TEST(Rails, SmallMessagesLeaveACutRail) {
    for_each_seed(4, [](std::uint64_t seed) {
        Cluster cluster(seed, {rail(100), rail(100)});
        ping_pong(cluster, 10);
        cluster.fabric(seed % 2).faults.cut = true;
        EXPECT_LT(microseconds(ping_pong(cluster, 200)) / 200, 20);
    });
}

/// A NIC that gives up on a cut rail at once, or long after Braid has.
std::vector<FabricOptions> reliable_rails(std::size_t count, bool reports_soon) {
    FabricOptions fabric = rail(1, reliable_fabric());
    fabric.max_window = 64 << 10;
    fabric.unanswered_after = reports_soon ? 1ms : 300ms;
    return {count, fabric};
}

std::size_t rails_in_use(Node& node) {
    return std::ranges::count(node.endpoint().peer_statistics().at(0).rails, true, &RailStatistics::in_use);
}

std::size_t failures_logged(const Node& node) {
    return std::ranges::count_if(
        node.log(), [](const std::string& line) { return line.find("has failed") != line.npos; });
}

TEST(ReliableRails, CuttingOneOfFourLosesNothingAndItIsUsedAgain) {
    for_each_seed(24, [](std::uint64_t seed) {
        const std::size_t cut = seed % 4;
        const std::size_t size = std::array<std::size_t, 3>{8, 10'000, 200'000}[seed % 3];
        Cluster cluster(seed, reliable_rails(4, seed / 12 % 2 == 0));
        const auto transfer = [&] {
            Stream(cluster, 0, 1, {.size = size, .count = 16, .depth = 16}).finish(1s);
        };
        transfer();
        cluster.world.in(cluster.world.random().up_to(Duration(size * 8)),
                         [&] { cluster.fabric(cut).faults.cut = true; });
        for (int i = 0; i < 3; ++i) transfer();
        EXPECT_EQ(rails_in_use(cluster[0]), 3U);

        cluster.fabric(cut).faults.cut = false;
        const std::uint64_t before = bytes_arrived(cluster, cut);
        for (int i = 0; i < 20 && rails_in_use(cluster[0]) < 4; ++i) {
            transfer();
            cluster.world.run_for(50ms);
        }
        transfer();
        EXPECT_EQ(rails_in_use(cluster[0]), 4U);
        EXPECT_GT(bytes_arrived(cluster, cut), before + size);
        EXPECT_EQ(failures_logged(cluster[0]), 1U);
        cluster.check_settles();
    });
}

TEST(ReliableRails, APacketLeavesARailThatCompletesNothing) {
    for_each_seed(2, [](std::uint64_t seed) {
        Cluster cluster(seed, reliable_rails(2, false));
        deliver_one(cluster, 0, 1);
        cluster.fabric(0).faults.cut = true;
        Stream(cluster, 0, 1, {.size = 8, .count = 1}).finish(150ms);
    });
}

TEST(ReliableRails, AReceiverThatComputesOrIsNotReadyIsNoFailedRail) {
    for_each_seed(2, [](std::uint64_t seed) {
        std::vector<FabricOptions> rails = reliable_rails(2, true);
        rails[0].receive_slots = 8;
        Cluster cluster(seed, rails);
        deliver_one(cluster, 0, 1);
        cluster[1].stall(300ms);
        cluster.fabric(1).faults.not_ready = 0.5;
        Stream(cluster, 0, 1, {.size = 4000, .count = 200, .depth = 64}).finish();
        EXPECT_GT(cluster.total(0, &LinkStatistics::packets_resent), 0U);
        EXPECT_EQ(cluster.total(1, &LinkStatistics::duplicates), 0U);
        EXPECT_EQ(failures_logged(cluster[0]), 0U);
    });
}

TEST(ReliableRails, WithAllOfThemCutASendFailsWithinThePeerTimeout) {
    for_each_seed(2, [](std::uint64_t seed) {
        NodeOptions options;
        options.settings.peer_timeout = 1s;
        Cluster cluster(seed, reliable_rails(4, seed % 2 == 0), 2, options);
        deliver_one(cluster, 0, 1);
        for (Fabric& fabric : cluster.fabrics()) fabric.faults.cut = true;
        const Buffer message = pattern(1, 8);
        ASSERT_EQ(cluster[0].endpoint().send(peer(1), message), Status::ok);
        ASSERT_TRUE(cluster.await(0, 1, 1300ms));
        EXPECT_EQ(cluster[0].completions[0].status, Status::peer_timed_out);
        EXPECT_EQ(failures_logged(cluster[0]), 0U);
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
