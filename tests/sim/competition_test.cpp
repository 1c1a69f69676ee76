// Senders that share a bottleneck, with each other and with TCP, and senders that share a receiver. Unless a
// test says otherwise, the links are like kernel udp, and the bottleneck has 100 Mb/s.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "tests/sim/stream.hpp"
#include "tests/sim/tcp.hpp"

namespace braid::sim {
namespace {

constexpr std::size_t message_size = 32 << 10;
constexpr Station tcp_sender = 100;

struct Bottleneck {
    std::size_t senders = 1;
    std::uint32_t mtu = 1472;
    std::size_t queue_bytes = 1'000'000;
    double gbps = 0.1;
    Duration round_trip = 100us;
    std::uint32_t receive_bytes = 3 << 20;

    FabricOptions fabric() const {
        FabricOptions options = kernel_udp();
        options.mtu = mtu;
        options.paths = 1;
        options.path_gbps = gbps;
        options.round_trip = round_trip;
        options.queue_bytes = queue_bytes;
        options.max_window = receive_bytes;
        return options;
    }

    std::string text() const {
        return fmt::format("{} senders, MTU {}, a queue of {} bytes", senders, mtu, queue_bytes);
    }
};

/// Any 40 seeds in a row give every combination once, and any 8 a spread of them.
Bottleneck bottleneck_for(std::uint64_t seed) {
    const std::size_t index = seed * 13 % 40;
    const std::uint32_t mtu = index / 20 == 0 ? 1472 : 8972;
    const std::size_t packets = std::array<std::size_t, 4>{10, 20, 45, 1000}[index / 5 % 4];
    return {.senders = std::size_t{1} << index % 5,
            .mtu = mtu,
            .queue_bytes = std::min<std::size_t>(packets * mtu, 1'000'000)};
}

/// Streams to node 0 from all the other nodes, and perhaps a TCP flow to the same port.
class Contest {
public:
    /// Rates are in parts of what the bottleneck can carry.
    struct Result {
        double braid = 0;
        double slowest_sender = 0;
        double tcp = 0;
        double dropped = 0;  ///< Of the packets that reached the bottleneck.
    };

    Contest(std::uint64_t seed, const Bottleneck& bottleneck)
        : cluster(seed, {bottleneck.fabric()}, bottleneck.senders + 1, {.poll_interval = 10us}),
          bottleneck_(bottleneck) {}

    void start_tcp() { tcp_.emplace(cluster.fabric(), tcp_sender, 0); }
    void stop_tcp() { tcp_.reset(); }

    void start_streams() {
        for (std::size_t from = 1; from < cluster.size(); ++from) {
            streams_.emplace_back(cluster, from, 0, StreamOptions{.size = message_size, .depth = 64});
            cluster.world.run_for(cluster.world.random().up_to(2ms));
        }
    }

    Result measure(Duration warm_up, Duration duration) {
        cluster.world.run_for(warm_up);
        const std::vector<double> before = delivered();
        const std::uint64_t overflowed = cluster.fabric().counts.overflowed;
        cluster.world.run_for(duration);
        std::vector<double> bytes = delivered();
        std::ranges::transform(bytes, before, bytes.begin(), std::minus{});

        const double mtu = bottleneck_.mtu;
        const double capacity =
            static_cast<double>(duration.count()) * bottleneck_.gbps / 8 * mtu / (mtu + Fabric::framing);
        const double all = std::reduce(bytes.begin(), bytes.end());
        const auto dropped = static_cast<double>(cluster.fabric().counts.overflowed - overflowed);
        return {.braid = (all - bytes.back()) / capacity,
                .slowest_sender = *std::min_element(bytes.begin(), bytes.end() - 1) / capacity,
                .tcp = bytes.back() / capacity,
                .dropped = dropped / (dropped + all / mtu)};
    }

    Duration round_trip() { return cluster[1].endpoint().peer_statistics().at(0).rails.at(0).round_trip; }

    Cluster cluster;

private:
    /// By each stream, and then by TCP.
    std::vector<double> delivered() const {
        std::vector<double> bytes;
        bytes.reserve(streams_.size() + 1);
        for (const Stream& stream : streams_)
            bytes.push_back(static_cast<double>(stream.received() * message_size));
        bytes.push_back(tcp_ ? static_cast<double>(tcp_->delivered_bytes()) : 0);
        return bytes;
    }

    Bottleneck bottleneck_;
    std::optional<TcpFlow> tcp_;
    std::deque<Stream> streams_;
};

TEST(BesideTcp, EachSideGetsHalfItsFairShare) {
    std::vector<double> ours;
    std::vector<double> theirs;
    for_each_seed(8, [&](std::uint64_t seed) {
        const Bottleneck bottleneck = bottleneck_for(seed);
        Contest contest(seed, bottleneck);
        contest.start_tcp();
        contest.start_streams();
        const Contest::Result result = contest.measure(2s, 30s);
        const auto senders = static_cast<double>(bottleneck.senders);
        ours.push_back(result.braid * (senders + 1) / senders);
        theirs.push_back(result.tcp * (senders + 1));
        check(std::min(ours.back(), theirs.back()) >= 0.5, "{}: Braid has {} of its fair share, and TCP {}",
              bottleneck.text(), ours.back(), theirs.back());
    });
    report("Braid's part of its fair share beside TCP", ours);
    report("TCP's part of its fair share beside Braid", theirs);
}

TEST(BesideTcp, WhicheverStartsLaterGetsItsShareToo) {
    for_each_seed(2, [](std::uint64_t seed) {
        Contest contest(seed, {.queue_bytes = 300'000});
        seed % 2 == 0 ? contest.start_tcp() : contest.start_streams();
        contest.cluster.world.run_for(3s);
        seed % 2 == 0 ? contest.start_streams() : contest.start_tcp();
        const Contest::Result result = contest.measure(5s, 30s);
        EXPECT_GT(std::min(result.braid, result.tcp), 0.25);
    });
}

TEST(BesideTcp, TheQueueDrainsOnceTcpHasLeft) {
    for_each_seed(1, [](std::uint64_t seed) {
        Contest contest(seed, {.queue_bytes = 300'000});
        contest.start_tcp();
        contest.start_streams();
        contest.cluster.world.run_for(5s);
        EXPECT_GT(contest.round_trip(), 5ms);
        contest.stop_tcp();
        EXPECT_GT(contest.measure(7s, 1s).braid, 0.9);
        EXPECT_LT(contest.round_trip(), 1500us);
    });
}

// The tests above are meaningful only if the TCP model itself is fair.
TEST(TcpModel, FillsALinkAndSharesItWithItsLike) {
    for_each_seed(1, [](std::uint64_t seed) {
        Cluster cluster(seed, {Bottleneck{.queue_bytes = 100'000}.fabric()}, 0);
        const TcpFlow first(cluster.fabric(), tcp_sender, 0);
        const TcpFlow second(cluster.fabric(), tcp_sender + 1, 0);
        cluster.world.run_for(20s);
        for (const TcpFlow* flow : {&first, &second})
            EXPECT_NEAR(static_cast<double>(flow->delivered_bytes()) * 8 / 20 / 1e6, 48, 12);
        EXPECT_GT(cluster.fabric().counts.deepest_queue, 95'000);
    });
}

TEST(SlowIncast, DropsUnderAFifthAndStarvesNoSender) {
    std::vector<double> dropped;
    for_each_seed(8, [&](std::uint64_t seed) {
        const Bottleneck bottleneck = bottleneck_for(seed + 8);
        Contest contest(seed, bottleneck);
        contest.start_streams();
        const Contest::Result result = contest.measure(2s, 6s);
        const double slowest = result.slowest_sender * static_cast<double>(bottleneck.senders);
        check(result.braid > 0.9 && slowest > 0.1 && result.dropped < 0.2,
              "{}: {} of the link is used, the slowest has {} of its share, and {} is dropped",
              bottleneck.text(), result.braid, slowest, result.dropped);
        dropped.push_back(result.dropped);
    });
    report("share dropped in a slow incast", dropped);
}

TEST(ReceiveWindow, BoundsAllTheSendersOfAReceiverThatPauses) {
    for_each_seed(3, [](std::uint64_t seed) {
        constexpr std::uint32_t slots = 256;
        // The network has no delay that would stop the senders, and room for all that they send.
        FabricOptions fabric = kernel_udp();
        fabric.gbps = fabric.path_gbps = 100;
        fabric.receive_slots = slots;
        fabric.max_window = slots * 3 / 4 * fabric.mtu;
        Cluster cluster(seed, {fabric}, 9);
        std::deque<Stream> streams;
        for (std::size_t from = 1; from < cluster.size(); ++from)
            streams.emplace_back(cluster, from, 0, StreamOptions{.size = message_size, .depth = 16});
        cluster.world.run_for(2ms);

        const std::uint64_t before = cluster.fabric().counts.overflowed;
        for (int pause = 0; pause < 5; ++pause) {
            cluster[0].stall(1ms);
            cluster.world.run_for(1500us);
        }
        EXPECT_EQ(cluster.fabric().counts.overflowed, before);
    });
}

TEST(ReceiveWindow, IsNotDividedAmongPeersThatSendLittle) {
    for_each_seed(1, [](std::uint64_t seed) {
        FabricOptions fabric = kernel_udp();
        fabric.max_window = 160'000;
        Cluster cluster(seed, {fabric}, 34);
        for (std::size_t from = 2; from < cluster.size(); ++from) deliver_one(cluster, from, 0);
        Stream bulk(cluster, 1, 0, {.size = message_size, .depth = 16});
        std::deque<Stream> chatter;
        cluster.world.run_for(1ms);
        for (std::size_t from = 2; from < cluster.size(); ++from)
            chatter.emplace_back(cluster, from, 0, StreamOptions{.size = 8, .depth = 1});
        EXPECT_GT(bulk.measure(3ms), 7);
    });
}

TEST(ReceiveWindow, ASmallOneDoesNotCapALongPath) {
    std::vector<double> used;
    for_each_seed(2, [&](std::uint64_t seed) {
        const std::size_t queue_bytes = seed % 2 == 0 ? 30'000 : 500'000;
        Contest contest(seed, {.queue_bytes = queue_bytes, .round_trip = 20ms, .receive_bytes = 80'000});
        contest.start_streams();
        EXPECT_GT(used.emplace_back(contest.measure(2s, 4s).braid), 0.8);
    });
    report("part of a 20 ms path used, with a receive queue of a third of it", used);
}

}  // namespace
}  // namespace braid::sim
