// Whole endpoints on an IP network that damages packets or drops the large ones, and with a peer that
// stalls. Runs under `netns`, on udp and on dpdk.

#include <fmt/core.h>

#include <thread>

#include "tests/support/endpoints.hpp"
#include "tests/support/shell.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

/// From host 0 to host 1, all posted at once.
void stream(Node& node, std::size_t count, std::size_t size) {
    std::vector<Buffer> buffers;
    buffers.reserve(count);
    for (std::size_t i = 0; i < count; ++i) {
        if (node.host.index() == 0) {
            node.post_send(1, buffers.emplace_back(pattern(size, i)), {.tag = 7});
        } else {
            node.post_receive(buffers.emplace_back(size), {.tag = 7});
        }
    }
    node.complete(count);
    for (std::size_t i = 0; i < count; ++i) ASSERT_TRUE(has_pattern(buffers[i], i)) << "message " << i;
}

class Faults : public ::testing::Test {
protected:
    void TearDown() override {
        for (const char* undo : {"damage off", "drop-above 0"}) control(undo);
    }
};

TEST_F(Faults, APacketWithADamagedHeaderIsDroppedAndNothingIsLost) {
    constexpr int header_and_frame_head = 25;
    run_hosts(2, [](Host& host) {
        Node node(host);
        const auto dropped = [&] { return link_of(node).dropped_malformed + link_of(node).dropped_version; };
        for (int offset = 0; offset < header_and_frame_head; ++offset) {
            SCOPED_TRACE(fmt::format("byte {} is damaged", offset));
            const std::uint64_t before = dropped();
            if (host.index() == 0) control(fmt::format("damage {} 7", offset));
            host.barrier();
            stream(node, 40, 1000);
            if (host.index() == 1) {
                EXPECT_GT(dropped(), before);
            }
            host.barrier();
        }
        node.expect_silence();
        EXPECT_EQ(node.endpoint.statistics().unexpected_messages, 0U);
    });
}

// The switch clears the UDP checksum, so only Braid's own can tell.
TEST_F(Faults, WithTheCrcOptionADamagedPayloadIsDroppedToo) {
    const std::string devices = fmt::format("{}+crc=on", std::getenv("BRAID_DEVICES"));
    run_hosts(2, [&](Host& host) {
        Node node(host, {}, Domain(Settings{.devices = devices}));
        if (host.index() == 0) control("damage 900 7");
        host.barrier();
        for (const std::size_t size : {1000, 20'000, 200'000}) stream(node, 20, size);
        if (host.index() == 1) {
            EXPECT_GT(link_of(node).dropped_malformed, 0U);
        }
        host.barrier();
    });
}

TEST_F(Faults, APathThatNarrowsToWhatIpPromisesStillCarriesEverything) {
    run_hosts(2, [](Host& host) {
        Node node(host);
        stream(node, 16, 32'768);
        if (host.index() == 0) control("drop-above 576");
        host.barrier();
        stream(node, 16, 32'768);
        if (host.index() == 0) {
            EXPECT_EQ(node.endpoint.peer_statistics().at(0).rails.at(0).mtu, 548U);
        }
        host.barrier();
    });
}

/// Posts sends once the switch drops IP packets above `limit`. Expects all to end within the peer timeout and
/// a second of the last success, and that at least `least_failures` fail.
void send_into_a_black_hole(int limit, std::size_t count, std::size_t least_failures) {
    constexpr std::size_t size = 32'768;
    run_hosts(2, [&](Host& host) {
        const auto timeout = scaled(1s);
        Node node(host, {}, Domain(Settings{.peer_timeout = timeout}));
        stream(node, 16, size);
        host.barrier();
        if (host.index() == 1) return host.await(0);  // Its progress thread answers every probe.

        control(fmt::format("drop-above {}", limit));
        const Buffer message = pattern(size, 1);
        Clock::time_point last_progress = Clock::now();
        for (std::size_t i = 0; i < count; ++i) node.post_send(1, message);
        std::size_t failures = 0;
        for (std::size_t i = 0; i < count; ++i) {
            if (node.next().status == Status::ok) {
                last_progress = Clock::now();
            } else {
                ++failures;
            }
        }
        EXPECT_LT(Clock::now() - last_progress, timeout + scaled(1s));
        EXPECT_GE(failures, least_failures);
        host.notify(1);
    });
}

TEST_F(Faults, APathThatPassesOnlyAcksAndProbesFailsEverySendInTime) {
    send_into_a_black_hole(500, 16, 16);
}

// Fragments of the packets in flight still pass, so the first sends may succeed.
TEST_F(Faults, APathJustBelowTheSmallestMtuFailsTheSendsInTime) {
    send_into_a_black_hole(575, 128, 1);
}

class ComputingReceiver : public ::testing::TestWithParam<std::tuple<Progress, std::size_t>> {};

TEST_P(ComputingReceiver, DrawsAtMostTwoResends) {
    const Progress progress = std::get<0>(GetParam());
    const std::size_t count = std::get<1>(GetParam());
    run_hosts(2, [&](Host& host) {
        Node node(host, {}, Domain(Settings{.progress = progress}));
        node.poll_while_waiting();
        // These give the sender a round-trip time, and so a short resend timer.
        for (int i = 0; i < 100; ++i) stream(node, 1, 100);
        host.barrier();
        const std::uint64_t before = link_of(node).packets_resent;
        if (host.index() == 1) {
            host.notify(0);
            std::this_thread::sleep_for(500ms);
        } else {
            host.await(1);
        }
        stream(node, count, 1000);
        EXPECT_LE(link_of(node).packets_resent - before, 2U);
        host.barrier();
    });
}

INSTANTIATE_TEST_SUITE_P(Faults, ComputingReceiver,
                         ::testing::Combine(::testing::Values(Progress::automatic, Progress::manual),
                                            ::testing::Values(1, 64)),
                         [](const auto& test) {
                             const bool is_manual = std::get<0>(test.param) == Progress::manual;
                             return fmt::format("{}{}", is_manual ? "Manual" : "Automatic",
                                                std::get<1>(test.param));
                         });

}  // namespace
}  // namespace braid::test
