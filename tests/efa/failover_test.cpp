// Endpoints with four rails on the model, of which some fail or cannot reach the peer.

#include <algorithm>

#include "tests/efa/model.hpp"
#include "tests/support/log.hpp"
#include "tests/support/node.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;
using driver::efa::DeviceFault;
using driver::efa::ModelSetting;

constexpr std::array<std::size_t, 4> sizes = {8, 3000, 30'000, 300'000};
constexpr std::size_t round_length = 16;

Domain four_rails(Settings settings = {}) {
    settings.devices = "efa:efa_0+depth=64,efa:efa_1+depth=64,efa:efa_2+depth=64,efa:efa_3+depth=64";
    return Domain(settings);
}

/// Host 0's end of a stream of small, eager and rendezvous messages to host 1.
class Rounds {
public:
    explicit Rounds(Node& node) : node_(node) {}
    Rounds(const Rounds&) = delete;
    Rounds& operator=(const Rounds&) = delete;
    ~Rounds() { node_.host.tell(1, false); }

    void send(const std::function<void()>& halfway = [] {}) {
        node_.host.tell(1, true);
        std::vector<Buffer> messages(round_length);
        for (Buffer& message : messages) {
            message = pattern(sizes[count_ % sizes.size()], count_);
            node_.post_send(1, message);
            if (++count_ % round_length == round_length / 2) halfway();
        }
        node_.complete(round_length);
    }

    void send_until(const std::function<bool()>& condition) {
        const auto deadline = Clock::now() + patience();
        while (!condition()) {
            ASSERT_LT(Clock::now(), deadline);
            send();
        }
    }

private:
    Node& node_;
    std::size_t count_ = 0;
};

/// Host 1's end. Messages are matched in order, so one that is lost or comes twice breaks the patterns.
void receive_rounds(Node& node) {
    for (std::size_t first = 0; node.host.hear<bool>(0); first += round_length) {
        std::vector<Buffer> buffers(round_length);
        for (std::size_t i = 0; i < round_length; ++i) {
            buffers[i].resize(sizes[i % sizes.size()]);
            node.post_receive(buffers[i]);
        }
        node.complete(round_length);
        for (std::size_t i = 0; i < round_length; ++i) ASSERT_TRUE(has_pattern(buffers[i], first + i));
    }
    EXPECT_EQ(node.endpoint.statistics().unexpected_messages, 0U);
}

/// By device number.
std::vector<int> rails_in_use(const Node& node) {
    std::vector<int> devices;
    for (const PeerStatistics& peer : node.endpoint.peer_statistics()) {
        for (const RailStatistics& rail : peer.rails) {
            if (rail.in_use) devices.push_back(rail.device.back() - '0');
        }
    }
    std::ranges::sort(devices);
    return devices;
}

void run_stream(const std::function<void(Node&, Rounds&)>& script) {
    const ModelSetting devices("DEVICES", "4");
    run_hosts(2, [&](Host& host) {
        Node node(host, {}, four_rails());
        if (host.index() == 0) {
            Rounds rounds(node);
            script(node, rounds);
        } else {
            receive_rounds(node);
        }
        host.barrier();
    });
}

class EfaFailover : public testing::TestWithParam<std::tuple<std::string, int>> {};

INSTANTIATE_TEST_SUITE_P(Efa, EfaFailover,
                         testing::Combine(testing::Values("cut", "down", "fatal"), testing::Range(0, 4)));

TEST_P(EfaFailover, KillingOneOfFourRailsInMidTransferLosesNothing) {
    const std::string state = std::get<0>(GetParam());
    const int victim = std::get<1>(GetParam());
    // On a cut rail, Braid gives up before the device does. On one that is down, the device is first.
    const ModelSetting limits("LIMITS", state == "down" ? "timeout-ms=5" : "timeout-ms=200");
    const int host = (victim + (state == "down" ? 1 : 0)) % 2;
    run_stream([&](Node& node, Rounds& rounds) {
        const auto is_used = [&] { return std::ranges::count(rails_in_use(node), victim) == 1; };
        const auto link = [&] { return node.endpoint.statistics().links.at(victim); };
        rounds.send();
        ASSERT_EQ(rails_in_use(node).size(), 4U);

        std::optional<DeviceFault> fault;
        rounds.send([&] { fault.emplace(host, victim, state); });
        rounds.send_until([&] { return !is_used(); });
        rounds.send();

        fault.reset();
        if (state != "fatal") {
            const std::uint64_t before = link().bytes_sent;
            rounds.send_until([&] { return is_used() && link().bytes_sent > before + 50'000; });
        } else if (host == 1) {
            // The reset device reports the peer's queue pair as gone, but the connection must survive.
            rounds.send_until([&] { return link().driver["no_such_queue_pair"] > 0; });
        }
        rounds.send();
    });
}

TEST(EfaRails, TheHandshakeLeavesALinkThatIsDead) {
    for (const char* state : {"cut", "fatal"}) {
        run_stream([&](Node& node, Rounds& rounds) {
            const DeviceFault fault(0, 0, state);
            rounds.send();
            EXPECT_EQ(node.endpoint.statistics().links.at(0).packets_received, 0U);
        });
    }
}

// A NIC serves reads only from one that it has a route to, so both ends must choose the same pairs.
TEST(EfaRails, OnlyNicsThatReachEachOtherArePaired) {
    const ModelSetting devices("DEVICES", "4");
    run_hosts(2, [](Host& host) {
        const ModelSetting planes("ZONE", host.index() == 0 ? "1,2,3,4" : "3,1,2,5");
        Node node(host, {}, four_rails());
        if (host.index() == 0) {
            Rounds(node).send();
        } else {
            receive_rounds(node);
        }
        EXPECT_EQ(rails_in_use(node), (std::vector{0, 1, 2}));
        for (LinkStatistics& link : node.endpoint.statistics().links)
            EXPECT_EQ(link.driver["unknown_to_peer"], 0U);
        host.barrier();
    });
}

TEST(EfaRails, AConnectionWithNoRailLeftEndsWithTheCause) {
    const ModelSetting devices("DEVICES", "4");
    for (const auto& outcome : {std::pair{"cut", Status::peer_timed_out}, {"fatal", Status::device_error}}) {
        run_hosts(2, [&](Host& host) {
            const bool times_out = outcome.second == Status::peer_timed_out;
            Node node(host, {}, four_rails({.peer_timeout = times_out ? scaled(1s) : patience()}));
            if (host.index() == 0) {
                node.send_pattern(1, 8, 1, {.level = Level::delivery});
                std::array<std::optional<DeviceFault>, 4> faults;
                for (int device = 0; device < 4; ++device) faults[device].emplace(0, device, outcome.first);
                const Buffer message = pattern(3000, 2);
                node.post_send(1, message);
                EXPECT_EQ(node.next().status, outcome.second);
            } else {
                node.receive_pattern(8, 1);
            }
            host.barrier();
        });
    }
}

// The device neither completes the send that reads the buffer, nor raises an event.
TEST(EfaRails, FullASilentDeviceGivesItsBuffersBack) {
    const ModelSetting limits("LIMITS", "timeout-ms=600000");
    const auto body = [](Host& host) {
        Node node(host, {}, Domain({.devices = "efa:efa_0", .peer_timeout = scaled(1s)}));
        if (host.index() == 0) {
            node.send_pattern(1, 8, 1, {.level = Level::delivery});
            Buffer message = pattern(5000, 2);
            const MemoryRegion pinned(node.domain, message, {.pinned = true});
            const DeviceFault fault(0, 0, "cut");
            node.post_send(1, message);
            EXPECT_EQ(node.endpoint.statistics().links.at(0).driver["sends_in_place"], 1U);
            EXPECT_EQ(node.queue.next(scaled(90s)).status, Status::peer_timed_out);
        } else {
            node.receive_pattern(8, 1);
        }
        host.barrier();
    };
    run_hosts(2, body, {.limit = 120s});
}

TEST(EfaRails, APeerThatExitsIsNoFailedRail) {
    const ModelSetting devices("DEVICES", "4");
    run_hosts(2, [](Host& host) {
        Node node(host, {}, four_rails());
        if (host.index() == 1) {
            node.receive_pattern(8, 1);
            host.await(0);
            Host::exit();
        }
        node.send_pattern(1, 8, 1, {.level = Level::delivery});
        host.notify(1);
        host.await_exit(1);
        const LogCapture log;
        const Buffer message = pattern(8, 2);
        const Status posted = node.endpoint.send(peer(1), message);
        const Status status = posted == Status::ok ? node.next().status : posted;
        EXPECT_EQ(status, Status::peer_died);
        EXPECT_EQ(log.count("the rail to"), 0U) << log.text();
    });
}

}  // namespace
}  // namespace braid::test
