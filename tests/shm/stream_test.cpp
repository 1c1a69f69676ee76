// Frames on one open connection: order, sizes, positions, push-back and sleep.
#include <sys/syscall.h>

#include <cstring>

#include "tests/shm/costs.hpp"
#include "tests/shm/fake.hpp"
#include "tests/shm/faults.hpp"
#include "tests/support/log.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;
using driver::Frame;

constexpr std::size_t largest = (16 << 10) + 160;

TEST(Stream, KeepsOrderThroughCellsAndManyLapsOfARing) {
    constexpr std::uint32_t count = 30'000;
    run_hosts(2, [](Host& host) {
        Rank rank(host);
        FakeHandler& other = rank.to(1 - host.index());
        EXPECT_EQ(other.connection->max_frame_size, largest);
        for (std::uint32_t i = 0; i < count; ++i)
            other.send(1, i % 37 == 0 ? 11 + i * 7 % (largest - 10) : 11 + i % 70);
        other.send(1, largest);
        rank.sleep_until([&] { return other.received == count + 1; });
        EXPECT_EQ(rank.endpoint.handlers.size(), 1U);
        EXPECT_EQ(rank.endpoint.counter("rings_private"), 1U);
        EXPECT_EQ(rank.endpoint.statistics().packets_sent, count + 1);
        EXPECT_EQ(rank.endpoint.statistics().packets_received, count + 1);
        EXPECT_EQ(rank.endpoint.statistics().bytes_sent, rank.endpoint.statistics().bytes_received);
        host.barrier();
    });
}

class Recorder final : public driver::ConnectionHandler {
public:
    std::vector<std::byte> bytes;

private:
    std::size_t on_frames(ConstBytes frames) noexcept override {
        bytes.assign(frames.begin(), frames.end());
        return frames.size();
    }
    std::size_t on_early_frames(ConstBytes /*frames*/) noexcept override { return 0; }
    void on_progress() noexcept override {}
    void on_established(const driver::Address& /*peer*/) noexcept override {}
    void on_redirected(const driver::Address& /*peer*/) noexcept override {}
    void on_closed(Status /*cause*/) noexcept override { ADD_FAILURE(); }
    bool is_awaited() const noexcept override { return false; }
};

TEST(Stream, CarriesEverySmallSizeCutAtEveryPlace) {
    run_hosts(1, [](Host&) {
        Station station;
        Recorder recorder;
        driver::Connection* connection =
            station.endpoint.connector->connect(station.endpoint.address, recorder);
        for (std::size_t size = 1; size <= Frame::max_head_size; ++size) {
            for (std::uint32_t cut = 0; cut <= size; ++cut) {
                std::vector<std::byte> bytes(size);
                scribble(bytes, size + cut);
                Frame frame{.head_size = cut, .body = ConstBytes(bytes).subspan(cut)};
                std::memcpy(frame.head.data(), bytes.data(), cut);
                ASSERT_TRUE(connection->send(frame));
                station.poll_until([&] { return !recorder.bytes.empty(); });
                ASSERT_EQ(std::exchange(recorder.bytes, {}), bytes) << size << ' ' << cut;
            }
        }
        connection->drop();
    });
}

TEST(Stream, HandledFollowsATrackedFrameWithNoPacketBack) {
    run_hosts(1, [](Host&) {
        Station a;
        Station b;
        FakeHandler& out = a.endpoint.connect(b.endpoint.address);
        for (std::uint32_t round = 1; round <= 5000; ++round) {
            ASSERT_TRUE(out.try_send(19, Frame::track_handled));
            a.poll();
            ASSERT_NE(out.connection->handled, out.connection->sent);
            b.poll_until([&] { return b.endpoint.received() == round; });
            const std::size_t calls = out.progress_calls;
            ASSERT_TRUE(a.poll());
            ASSERT_EQ(out.connection->handled, out.connection->sent);
            ASSERT_GT(out.progress_calls, calls);
        }
        EXPECT_EQ(b.endpoint.statistics().packets_sent, 0U);
    });
}

TEST(Stream, ASenderThatSleepsIsWokenWhenItsFrameIsHandled) {
    for (const bool is_armed_first : {false, true}) {
        run_hosts(1, [&](Host&) {
            Station a;
            Station b;
            FakeHandler& out = a.endpoint.connect(b.endpoint.address);
            out.send_now(100);
            poll_all_until({&a, &b}, [&] { return b.endpoint.received() == 100 && out.is_established; });
            if (is_armed_first) a.arm();
            ASSERT_TRUE(out.try_send(19, Frame::track_handled));
            if (!is_armed_first) a.arm();
            b.poll_until([&] { return b.endpoint.received() == 101; });
            EXPECT_TRUE(a.wakes_within(0ms));
            a.poll();
            EXPECT_EQ(out.connection->handled, out.connection->sent);
        });
    }
}

TEST(Stream, AReceiverShortOfMemoryPushesBackKeepsEverythingAndLogsOnce) {
    for (const std::size_t size : {40, 5000}) {
        run_hosts(1, [&](Host&) {
            const LogCapture log;
            Station a;
            Station b;
            FakeHandler& out = a.endpoint.connect(b.endpoint.address);
            out.send_now(20, size);
            FakeHandler& in = b.endpoint.await_connection();
            b.poll_until([&] { return in.received == 20; });
            in.bytes_allowed = 3 * size + 7;
            while (out.try_send(size)) ASSERT_EQ(out.acknowledged(), out.sent);

            for (int round = 0; round < 3; ++round) {
                poll_all_until({&a, &b}, [&] { return std::exchange(out.connection->pushed_back, false); });
                EXPECT_EQ(in.received, 23U);
            }
            in.bytes_allowed = SIZE_MAX;
            b.sleep_until([&] { return in.received == out.sent; });
            EXPECT_EQ(log.count("free some memory"), 1U);
        });
    }
}

TEST(Stream, OrderHoldsWhileRingsMoveToTheBusiestPeers) {
    run_hosts(1, [](Host&) {
        Station hub;
        FakeDomain other;
        std::deque<FakeEndpoint> spokes;
        for (int i = 0; i < 20; ++i) spokes.emplace_back(other);
        const auto exchange = [&](FakeEndpoint& spoke, std::uint32_t count) {
            FakeHandler& out = hub.endpoint.connect(spoke.address);
            out.send_now(count);
            poll_all_until({&hub, &other}, [&] { return spoke.received() == out.sent; });
        };
        for (int round = 0; round < 2; ++round) {
            // With no poll, or the first ones could go idle and lose their rings before the count.
            for (FakeEndpoint& spoke : spokes) hub.endpoint.connect(spoke.address).send_now(200);
            EXPECT_EQ(hub.endpoint.counter("rings_private"), 8U);
            for (FakeEndpoint& spoke : spokes) exchange(spoke, 0);
            // Only one stays busy, so the idle ones give up their rings.
            while (hub.endpoint.counter("rings_private") > 1) exchange(spokes[19 - round], 200);
        }
        for (FakeEndpoint& spoke : spokes) exchange(spoke, 20);
    });
}

TEST(Stream, NoSenderIsStarvedWhileAllChannelsStayFull) {
    run_hosts(1, [](Host&) {
        Station hub;
        std::deque<Station> senders(40);
        for (int round = 0; round < 100; ++round) {
            for (Station& sender : senders) {
                FakeHandler& out = sender.endpoint.connect(hub.endpoint.address);
                while (out.try_send()) {
                }
            }
            hub.poll();
        }
        ASSERT_EQ(hub.endpoint.handlers.size(), senders.size());
        for (const FakeHandler& in : hub.endpoint.handlers) EXPECT_GT(in.received, 500U);
    });
}

TEST(Stream, ReceiversThatReadNothingHoldUpNoOther) {
    run_hosts(1, [](Host&) {
        Station hub;
        std::deque<Station> deaf(20);
        for (Station& station : deaf) {
            FakeHandler& out = hub.endpoint.connect(station.endpoint.address);
            for (const std::size_t size : {largest, std::size_t{19}}) {
                while (out.try_send(size)) {
                }
            }
        }
        Station live;
        FakeHandler& out = hub.endpoint.connect(live.endpoint.address);
        poll_all_until({&hub, &live}, [&] {
            out.try_send(out.sent % 8 == 0 ? largest : 19);
            return live.endpoint.received() >= 2000;
        });
        EXPECT_LE(largest_segment_bytes(), 4U << 20);
    });
}

void bounce_between_sleepers(Host& host) {
    Rank rank(host);
    FakeHandler& other = rank.to(1 - host.index());
    for (std::uint32_t round = 0; round < 3000; ++round) {
        // Bursts get the channel watched, so that the sleep after them has to undo that.
        const std::uint32_t count = round % 16 == 0 ? 20 : 1;
        const std::uint32_t total = other.sent + count;
        if (host.index() == 0) other.send(count);
        rank.sleep_until([&] { return other.received >= total; });
        if (host.index() == 1) other.send(count);
    }
    host.barrier();
}

TEST(Sleep, NoWakeIsLost) {
    run_hosts(2, bounce_between_sleepers);
}

TEST(Sleep, NoWakeIsLostWithoutAio) {
    run_hosts(2, [](Host& host) {
        forbid(SYS_io_setup);
        EXPECT_EQ(Station().endpoint.counter("aio"), 0U);
        bounce_between_sleepers(host);
    });
}

TEST(Sleep, ASenderWakesOnlyAnArmedReceiverAndOnlyOnce) {
    run_hosts(1, [](Host&) {
        Station a;
        Station b;
        FakeHandler& out = a.endpoint.connect(b.endpoint.address);
        out.send_now(1);
        poll_all_until({&a, &b},
                       [&] { return b.endpoint.received() == 1 && a.endpoint.counter("rings_in") == 1; });
        const std::uint64_t wakes = a.endpoint.counter("wakes_sent");
        out.send_now(3);
        EXPECT_EQ(a.endpoint.counter("wakes_sent"), wakes);

        b.arm();
        EXPECT_FALSE(b.wakes_within(150ms));
        EXPECT_EQ(b.transport->deadline(), never);
        out.send_now(3);
        EXPECT_EQ(a.endpoint.counter("wakes_sent"), wakes + 1);
        EXPECT_TRUE(b.wakes_within(0ms));
    });
}

TEST(Sleep, WakeUpsThatOthersLeaveUnreadDoNotKeepOneFromASleeper) {
    run_hosts(1, [](Host&) {
        Station hub;
        std::deque<Station> deaf(8);
        Station sleeper;
        FakeHandler& out = hub.endpoint.connect(sleeper.endpoint.address);
        poll_all_until({&hub, &sleeper}, [&] { return hub.endpoint.counter("rings_in") == 1; });
        sleeper.arm();
        // They share a socket with wake-ups, and fill its buffer sooner.
        const std::vector<std::byte> ping(driver::max_local_datagram);
        for (Station& station : deaf) {
            for (int i = 0; i < 8; ++i) {
                ASSERT_EQ(
                    hub.endpoint.connector->send_datagram(station.endpoint.address.incarnation, ping, {}),
                    Status::ok);
            }
        }
        out.send_now(1);
        EXPECT_TRUE(sleeper.wakes_within(0ms));
    });
}

TEST(Datagram, ReachesItsEndpointAndLeavesNoState) {
    run_hosts(1, [](Host&) {
        Station a;
        auto b = std::make_unique<Station>();
        const std::uint64_t closed = FakeEndpoint(*b).address.incarnation;
        const std::uint64_t open = b->endpoint.address.incarnation;
        const auto send = [&](std::uint64_t to, const std::string& body) {
            return a.endpoint.connector->send_datagram(to, std::as_bytes(std::span("ab", 2)),
                                                       std::as_bytes(std::span(body)));
        };
        const std::string longest(driver::max_local_datagram - 2, 'x');
        EXPECT_EQ(send(closed, "lost"), Status::peer_closed);
        EXPECT_EQ(send(open, "c"), Status::ok);
        EXPECT_EQ(send(open, longest), Status::ok);
        EXPECT_EQ(send(open, longest + 'x'), Status::too_large);
        b->sleep_until([&] { return b->endpoint.datagrams.size() == 2; });
        EXPECT_EQ(b->endpoint.datagrams, (std::vector<std::string>{"abc", "ab" + longest}));
        EXPECT_EQ(a.endpoint.counter("segments_mapped") + b->endpoint.counter("segments_mapped"), 0U);
        b = nullptr;
        EXPECT_EQ(send(open, "c"), Status::peer_died);
    });
}

}  // namespace
}  // namespace braid::test
