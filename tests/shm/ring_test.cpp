// Datagrams: order, room, sleep, and what it all costs.
#include <poll.h>
#include <sys/syscall.h>

#include <algorithm>
#include <numeric>

#include "driver/shm/layout.hpp"
#include "tests/shm/bare.hpp"
#include "tests/support/allocations.hpp"

namespace braid::driver::rig {
namespace {

using namespace std::chrono_literals;

std::vector<Bare> senders_to(const Bare& receiver, std::size_t count) {
    std::vector<Bare> senders(count);
    for (Bare& sender : senders) sender.route = sender.connect(receiver.traits().locator);
    return senders;
}

TEST(Ring, KeepsOrderThroughManyLapsOfMixedSizes) {
    Bare receiver;
    Bare sender = std::move(senders_to(receiver, 1)[0]);
    const std::array<std::size_t, 9> sizes = {4, 44, 56, 57, 64, 65, 1000, 9000, shm::mtu};
    Payloads sent;
    std::size_t refusals = 0;
    for (std::uint32_t i = 0; i < 5 * shm::slot_count; ++i) {
        sent.push_back(pattern(i < 2 * shm::slot_count ? 4 + i % 53 : sizes[i * 7 % 11 % 9], i));
        for (; !sender.offer(sent.back()); ++refusals) receiver.poll();
    }
    receiver.until([&] { return receiver.received.size() == sent.size(); });
    EXPECT_TRUE(receiver.received == sent);
    EXPECT_GT(refusals, 0U);
}

TEST(Ring, CarriesEveryInlineSizeCutAtEveryPlace) {
    Bare self;
    self.route = self.connect(self.traits().locator);
    Payloads sent;
    for (std::size_t size = 0; size <= shm::inline_size + 1; ++size) {
        for (std::size_t cut = 0; cut <= size; ++cut) {
            const ConstBytes bytes = sent.emplace_back(pattern(size, sent.size()));
            const Outgoing datagram{.head = bytes.first(cut), .body = bytes.subspan(cut)};
            ASSERT_EQ(self.link->send(self.route, {&datagram, 1}), 1U);
        }
    }
    self.until([&] { return self.received.size() == sent.size(); });
    EXPECT_TRUE(self.received == sent);
}

TEST(Ring, OrderHoldsAcrossShortLivedRoutes) {
    Bare receiver;
    Bare sender;
    const Payloads sent = patterns(500, 20);
    for (const Payload& payload : sent) {
        sender.route = sender.connect(receiver.traits().locator);
        ASSERT_TRUE(sender.offer(payload));
        sender.link->disconnect(sender.route);
    }
    receiver.until([&] { return receiver.received.size() == sent.size(); });
    EXPECT_TRUE(receiver.received == sent);
    EXPECT_EQ(receiver.counter("rings_in"), 1U);
    EXPECT_EQ(receiver.counter("rings_out"), 0U);
}

TEST(Ring, FillsUpForAStoppedReceiverThatItNeverMetAndOutlivesItsSender) {
    const Payloads sent = patterns(shm::slot_count, 128);
    run_hosts({[&](Host& host) {
                   const auto to = host.hear<Locator>(1);
                   host.stop(1);
                   Bare sender;
                   sender.route = sender.connect(to);
                   for (const Payload& payload : sent) ASSERT_TRUE(sender.offer(payload));
                   EXPECT_FALSE(sender.offer(sent[0]));
                   host.resume(1);
                   host.kill(0);
               },
               [&](Host& host) {
                   Bare receiver;
                   host.tell(0, receiver.traits().locator);
                   host.await_exit(0);
                   receiver.until([&] { return receiver.received.size() == sent.size(); });
                   EXPECT_TRUE(receiver.received == sent);
               }});
}

TEST(Ring, NoSenderIsStarvedWhileAllRingsStayFull) {
    Bare receiver;
    std::vector<Bare> senders = senders_to(receiver, 100);
    std::vector<std::size_t> heard(senders.size());
    for (int round = 0; round < 40; ++round) {
        for (std::size_t i = 0; i < senders.size(); ++i) {
            for (int n = 0; n < 40; ++n) senders[i].offer(Payload(1, static_cast<std::byte>(i)));
        }
        for (const Incoming& datagram : receiver.link->poll().received) ++heard[int(datagram.bytes[0])];
    }
    EXPECT_GE(std::ranges::min(heard), 100U);
    EXPECT_EQ(receiver.counter("rings_watched"), 16U);
}

// Bursts of every length up to the one that makes a ring watched and beyond, so that each way of telling the
// receiver meets it at every point of falling asleep.
void trade_bursts(Host& host) {
    Bare bare(host);
    std::size_t expected = 0;
    for (int round = 0; round < 3000; ++round) {
        const int burst = 1 + round / 2 % 24;
        if (round % 2 == host.index()) {
            for (int i = 0; i < burst; ++i) ASSERT_TRUE(bare.offer(pattern(8, i)));
        } else {
            expected += burst;
            bare.until([&] { return bare.received.size() >= expected; });
        }
    }
    EXPECT_GT(bare.counter("wakes_sent"), 0U);
}

TEST(Sleep, NoWakeIsLost) {
    run_hosts(2, trade_bursts);
}

TEST(Sleep, NoWakeIsLostWithoutAio) {
    run_hosts(2, [](Host& host) {
        test::forbid(SYS_io_setup);
        EXPECT_EQ(Bare().counter("aio"), 0U);
        trade_bursts(host);
    });
}

TEST(Sleep, ASenderWakesOnlyAnArmedReceiverAndOnlyOnce) {
    Bare receiver;
    Bare sender = std::move(senders_to(receiver, 1)[0]);
    const auto send_some = [&] {
        for (const Payload& payload : patterns(100, 8)) ASSERT_TRUE(sender.offer(payload));
    };
    for (int i = 0; i < 3; ++i) {
        send_some();
        receiver.settle();
    }
    EXPECT_EQ(sender.counter("wakes_sent"), 0U);

    ASSERT_TRUE(eventually([&] { return receiver.link->arm() == forever && receiver.link->poll().empty(); }));
    pollfd sleeper{.fd = receiver.link->descriptor(), .events = POLLIN};
    EXPECT_EQ(::poll(&sleeper, 1, 0), 0);
    send_some();
    EXPECT_EQ(::poll(&sleeper, 1, 0), 1);
    EXPECT_EQ(sender.counter("wakes_sent"), 1U);

    receiver.settle();
    send_some();
    EXPECT_EQ(sender.counter("wakes_sent"), 1U);
}

std::size_t cost_of_empty_polls(std::size_t peers) {
    const auto counts = test::count_instructions(50, [&](const auto& measure) {
        Bare receiver;
        const std::vector<Bare> senders = senders_to(receiver, peers);
        for (const Bare& sender : senders) {
            for (const Payload& payload : patterns(50, 8)) sender.offer(payload);
        }
        receiver.until([&] { return receiver.received.size() == 50 * peers; });
        eventually([&] { return receiver.link->poll().empty() && receiver.counter("rings_watched") == 0; });
        receiver.poll(100);
        if (receiver.counter("rings_in") == peers) measure([&] { receiver.link->poll(); });
    });
    return std::accumulate(counts.begin(), counts.end(), std::size_t{0});
}

TEST(Cost, AnEmptyPollIsTheSameWith256IdlePeersAsWithOne) {
    run_hosts(1, [](Host&) {
        test::allow_many_descriptors();
        const std::size_t with_one = cost_of_empty_polls(1);
        const std::size_t with_many = cost_of_empty_polls(256);
        std::printf("instructions in 50 empty polls: %zu with 1 peer, %zu with 256\n", with_one, with_many);
        EXPECT_LE(with_many, with_one + with_one / 50);
    });
}

TEST(Cost, NeitherTrafficNorWaitingForItMakesASystemCall) {
    run_hosts(1, [](Host&) {
        Bare receiver;
        const std::vector<Bare> senders = senders_to(receiver, 20);
        const std::array<Payload, 2> payloads = {pattern(44, 1), pattern(5000, 2)};
        std::size_t arrived = 0;
        const auto traffic = [&] {
            for (int i = 0; i < 10'000; ++i) {
                senders[i % senders.size()].offer(payloads[i % 3 % 2]);
                arrived += receiver.link->poll().received.size();
            }
            const auto end = test::Clock::now() + 50ms;
            while (test::Clock::now() < end) arrived += receiver.link->poll().received.size();
        };
        traffic();
        test::SystemCalls calls;
        EXPECT_EQ(calls.during(traffic), (std::map<long, std::size_t>{}));
        EXPECT_EQ(test::allocations_during(traffic), 0U);
        EXPECT_EQ(arrived, 30'000U);

        // All the same a newcomer is heard, and the counters count.
        const auto first_contact = [&] { senders_to(receiver, 1)[0].offer(payloads[0]); };
        EXPECT_GT(test::allocations_during(first_contact), 0U);
        EXPECT_TRUE(calls.during([&] { receiver.settle(); }).contains(SYS_accept4));
        EXPECT_EQ(receiver.received.size(), 1U);
    });
}

TEST(Cost, WithoutAioAPollerHearsNewcomersAtOneSystemCallPerTick) {
    run_hosts(1, [](Host&) {
        test::forbid(SYS_io_setup);
        Bare receiver;
        const std::vector<Bare> senders = senders_to(receiver, 1);
        senders[0].offer(pattern(8, 1));
        receiver.settle();
        EXPECT_EQ(receiver.received.size(), 1U);

        test::SystemCalls calls;
        const auto start = test::Clock::now();
        const auto made = calls.during([&] { receiver.poll(200'000); });
        const std::size_t most_ticks = (test::Clock::now() - start) / 1ms + 2;
        EXPECT_LE(made.size(), 1U);
        for (const auto& [number, count] : made) EXPECT_LE(count, most_ticks);
    });
}

}  // namespace
}  // namespace braid::driver::rig
