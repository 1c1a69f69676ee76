// Whole endpoints on real links that are slow, cut, or narrower than they claim.
// Runs under `netns --rails 2 --mtu 9000`.

#include <fmt/core.h>

#include <fstream>

#include "tests/support/endpoints.hpp"
#include "tests/support/shell.hpp"

namespace braid::test {
namespace {

constexpr std::size_t megabyte = 1'000'000;
constexpr const char* one_rail = "udp:wire0";
constexpr const char* two_rails = "udp:wire0,udp:wire1";

Node node_on(Host& host, const char* devices, Progress progress = Progress::automatic) {
    return Node(host, {}, Domain(Settings{.devices = devices, .progress = progress}));
}

/// From host 0 to host 1.
void transfer(Node& node, std::size_t size, std::uint64_t seed) {
    if (node.host.index() == 0) {
        node.send_pattern(1, size, seed);
    } else {
        node.receive_pattern(size, seed);
    }
}

void expect_two_way_traffic(Node& node) {
    for (const std::size_t size : {10, 1400, 1500, 8000, 9000, 70'000, 3'000'000}) {
        const int other = 1 - node.host.index();
        if (other == 0) node.receive_pattern(size, size);
        node.send_pattern(other, size, size);
        if (other == 1) node.receive_pattern(size, size);
    }
}

class Network : public ::testing::Test {
protected:
    void TearDown() override {
        for (const char* undo : {"shape 0 off", "shape 1 off", "heal 0", "heal 1", "drop-above 0",
                                 "offload on", "mtu 1 0 9000", "mtu 1 1 9000"}) {
            control(undo);
        }
    }

    /// The queues hold a few milliseconds, as a switch's would.
    static void shape(int first_megabits, int second_megabits) {
        control(fmt::format("shape 0 {}mbit {}kb", first_megabits, 200 + first_megabits));
        control(fmt::format("shape 1 {}mbit {}kb", second_megabits, 200 + second_megabits));
    }

    /// The part of one transfer that arrives on the first rail.
    static void expect_share(double least, double most) {
        run_hosts(2, [&](Host& host) {
            Node node = node_on(host, two_rails);
            transfer(node, 20 * megabyte, 1);
            if (host.index() == 0) return;
            const auto first = static_cast<double>(link_of(node, 0).bytes_received);
            const double share = first / (first + static_cast<double>(link_of(node, 1).bytes_received));
            EXPECT_GT(share, least);
            EXPECT_LT(share, most);
        });
    }
};

class Rails : public Network {};

TEST_F(Rails, OneTransferIsSpreadOverBoth) {
    shape(80, 80);
    expect_share(0.35, 0.65);
}

TEST_F(Rails, TheFasterOneCarriesMore) {
    shape(30, 120);
    expect_share(0.08, 0.4);
}

TEST_F(Rails, OneThatIsDeadFromTheStartIsDoneWithout) {
    control("cut 1");
    run_hosts(2, [](Host& host) {
        Node node = node_on(host, two_rails);
        expect_two_way_traffic(node);
    });
}

TEST_F(Rails, APeerWithOnlyOneIsServedOnThat) {
    run_hosts(2, [](Host& host) {
        Node node = node_on(host, host.index() == 0 ? two_rails : one_rail);
        expect_two_way_traffic(node);
    });
}

struct Outage {
    const char* name;
    int rail;
    const char* cut;  ///< Commands for the receiver's host.
    const char* heal;
};

class Outages : public Network, public ::testing::WithParamInterface<Outage> {};

// The receiver moves only when it polls, so the transfer cannot end while it is cutting the rail.
TEST_P(Outages, LoseNothingAndTheRailIsUsedAgain) {
    constexpr std::size_t size = 12 * megabyte;
    const Outage outage = GetParam();
    shape(200, 200);
    const auto sender = [&](Host& host) {
        Node node = node_on(host, two_rails);
        node.send_pattern(1, size, 1);
        while (host.hear<bool>(1)) node.send_pattern(1, 2 * megabyte, 2);
    };
    const auto receiver = [&](Host& host) {
        Node node = node_on(host, two_rails, Progress::manual);
        const auto arrived = [&] { return link_of(node, outage.rail).bytes_received; };
        Buffer buffer(size);
        node.post_receive(buffer);
        node.until([&] { return arrived() > megabyte; });
        shell(outage.cut);
        ASSERT_LT(link_of(node, 0).bytes_received + link_of(node, 1).bytes_received, size / 2);
        node.complete();
        EXPECT_TRUE(has_pattern(buffer, 1));

        shell(outage.heal);
        const Clock::time_point deadline = Clock::now() + patience();
        for (std::uint64_t carried = 0; carried < megabyte / 2;) {
            ASSERT_LT(Clock::now(), deadline) << "the rail is not used again";
            const std::uint64_t before = arrived();
            host.tell(0, true);
            node.receive_pattern(2 * megabyte, 2);
            carried = arrived() - before;
        }
        host.tell(0, false);
    };
    run_hosts({sender, receiver});
}

INSTANTIATE_TEST_SUITE_P(
    Rails, Outages,
    ::testing::Values(Outage{"FirstAtTheSwitch", 0, "\"$RIG_CONTROL\" cut 0", "\"$RIG_CONTROL\" heal 0"},
                      Outage{"SecondAtTheSwitch", 1, "\"$RIG_CONTROL\" cut 1", "\"$RIG_CONTROL\" heal 1"},
                      Outage{"InterfaceDown", 1, "ip link set wire1 down", "ip link set wire1 up"}),
    [](const auto& test) { return test.param.name; });

class Mtu : public Network {};

/// A veth drops what exceeds its MTU, and counts it.
std::uint64_t dropped_by_this_host() {
    std::uint64_t total = 0;
    for (const int index : {0, 1}) {
        std::uint64_t count = 0;
        EXPECT_TRUE(std::ifstream(fmt::format("/sys/class/net/wire{}/statistics/rx_dropped", index)) >>
                    count);
        total += count;
    }
    return total;
}

TEST_F(Mtu, EndsThatDifferUseTheSmallerOnEachRail) {
    control("mtu 1 0 1500");
    control("mtu 1 1 4000");
    control("offload off");
    run_hosts(2, [](Host& host) {
        const std::uint64_t before = dropped_by_this_host();
        Node node = node_on(host, two_rails);
        expect_two_way_traffic(node);
        EXPECT_EQ(dropped_by_this_host(), before);
    });
}

TEST_F(Mtu, ABlackHoleIsFoundAndAvoided) {
    for (const int limit : {1500, 1100}) {
        control(fmt::format("drop-above {}", limit));
        run_hosts(2, [](Host& host) {
            Node node = node_on(host, one_rail);
            expect_two_way_traffic(node);
            const LinkStatistics before = link_of(node, 0);
            EXPECT_GT(before.packets_resent, 0U);
            transfer(node, 5 * megabyte, 1);
            const LinkStatistics after = link_of(node, 0);
            EXPECT_LE(after.packets_resent - before.packets_resent,
                      (after.packets_sent - before.packets_sent) / 4)
                << "new packets are still too large";
        });
    }
}

TEST_F(Mtu, ABlackHoleMayOpenInMidConnection) {
    run_hosts(2, [](Host& host) {
        Node node = node_on(host, one_rail);
        expect_two_way_traffic(node);
        host.barrier();
        if (host.index() == 0) control("drop-above 1500");
        host.barrier();
        expect_two_way_traffic(node);
    });
}

/// Times transfers, and so wants a quiet machine.
class Throughput : public Network {
protected:
    static double megabits_per_second(const char* devices) {
        constexpr std::size_t size = 200 * megabyte;
        const Mapping shared(sizeof(double), Mapping::Sharing::across_fork);
        auto& best = *reinterpret_cast<double*>(shared.data());
        run_hosts(2, [&](Host& host) {
            Node node = node_on(host, devices);
            Buffer buffer(size);
            for (int round = 0; round < 3; ++round) {
                if (host.index() == 1) node.post_receive(buffer);
                host.barrier();
                const Clock::time_point start = Clock::now();
                if (host.index() == 0) node.post_send(1, buffer);
                node.complete();
                const std::chrono::duration<double> time = Clock::now() - start;
                if (host.index() == 0) best = std::max(best, 8.0 * size / megabyte / time.count());
            }
        });
        fmt::print("{}: {:.0f} Mb/s\n", devices, best);
        return best;
    }
};

TEST_F(Throughput, FullTwoRailsNearlyDoubleOne) {
    shape(1000, 1000);
    EXPECT_GE(megabits_per_second(two_rails), 1.8 * megabits_per_second(one_rail));
}

TEST_F(Throughput, FullUnequalRailsAddUp) {
    shape(1000, 400);
    EXPECT_GE(megabits_per_second(two_rails), 0.9 * 1.4 * megabits_per_second(one_rail));
}

}  // namespace
}  // namespace braid::test
