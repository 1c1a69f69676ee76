#include <algorithm>
#include <thread>

#include "driver/text.hpp"
#include "tests/link/rig.hpp"

namespace braid::driver::rig {
namespace {

using namespace std::chrono_literals;

std::vector<Outgoing> with_cookies(std::vector<Outgoing> batch) {
    for (std::size_t i = 0; i < batch.size(); ++i) batch[i].cookie = i + 1;
    return batch;
}

/// Sends the batch repeatedly without polling anyone, and returns how much of it was taken.
std::size_t flood(Side& from, std::span<const Outgoing> batch) {
    std::size_t taken = 0;
    for (int attempt = 0; attempt < 200 && taken < batch.size(); ++attempt) {
        taken += from.link->send(from.route, batch.subspan(taken));
    }
    return taken;
}

TEST_F(Contract, TraitsAreWithinTheirLimits) {
    const Traits& traits = a.traits();
    EXPECT_FALSE(traits.device.empty());
    EXPECT_GE(traits.mtu, min_mtu);
    EXPECT_LE(traits.mtu, max_mtu);
    EXPECT_GE(traits.paths, 1U);
    EXPECT_LE(traits.paths, max_paths);
    EXPECT_GE(traits.max_window, traits.mtu);
    EXPECT_EQ(traits.locator.family, b.traits().locator.family);
    EXPECT_NE(traits.locator, b.traits().locator);
    EXPECT_EQ(parse_locator(to_string(traits.locator)), traits.locator);
}

TEST_F(Contract, CarriesEverySizeBothWays) {
    std::vector<std::size_t> sizes = {mtu() - 1, mtu()};
    for (std::size_t size = 1; size < mtu(); size += 1 + size / 12) sizes.push_back(size);
    for (std::size_t size = 32; size < mtu(); size *= 2)
        sizes.insert(sizes.end(), {size - 1, size, size + 1});
    std::uint32_t seed = 0;
    for (const std::size_t size : sizes) {
        deliver(a, b, {pattern(size, ++seed)});
        deliver(b, a, patterns(5, size, seed += 5));
        ASSERT_FALSE(HasFailure()) << "at " << size << " bytes";
    }
}

TEST_F(Contract, KeepsTheBoundariesInABatchOfMixedSizes) {
    Payloads payloads;
    for (const std::size_t size : {900, 900, 900, 17, 900, 901, 901, 900, 900, 40, 40, 1024, 4, 5, 6, 6, 5}) {
        payloads.push_back(pattern(size, payloads.size()));
    }
    deliver(a, b, payloads);
    deliver(a, b, patterns(300, 48, 1000));
}

TEST_F(Contract, EveryPathLeadsToThePeer) {
    const Payloads payloads = patterns(3 * max_paths, 700);
    std::vector<Outgoing> batch = datagrams(payloads);
    for (std::size_t i = 0; i < batch.size(); ++i) batch[i].path = i / 3 % a.traits().paths;
    deliver(a, a.route, b, batch);
}

TEST_F(Contract, LosesNothingOnACleanWire) {
    std::size_t resent = 0;
    const std::size_t count = std::clamp<std::size_t>(a.traits().max_window / mtu(), 1, 16);
    for (std::uint32_t round = 0; round < 40; ++round)
        resent += deliver(a, b, patterns(count, mtu(), round * 16));
    if (environment("RIG_LOSSY").empty()) {
        EXPECT_EQ(resent, 0U);
    }
}

TEST_F(Contract, TheSendersBufferIsFreeWhenSendReturns) {
    for (const std::size_t size : {std::size_t{16}, std::size_t{mtu()}}) {
        const Payload original = pattern(size, 1);
        ASSERT_TRUE(poll_until([&] {
            Payloads scratch = {original};
            a.link->send(a.route, datagrams(scratch));
            std::ranges::fill(scratch[0], std::byte{0xee});
            settle();
            return !b.received.empty();
        }));
        for (const Payload& payload : std::exchange(b.received, {})) {
            EXPECT_TRUE(payload == original || payload == pattern(16, 1));
        }
    }
}

TEST_F(Contract, ReceivedBytesOutliveLaterSendsAndArrivals) {
    const Payloads first = patterns(1, mtu(), 1);
    const Payloads others = patterns(8, mtu(), 2);
    Events events;
    ASSERT_TRUE(eventually([&] {
        a.link->send(a.route, datagrams(first));
        a.poll();
        std::this_thread::sleep_for(2ms);
        events = b.link->poll();
        return !events.received.empty();
    }));
    for (int round = 0; round < 4; ++round) {
        b.link->send(b.route, datagrams(others));
        a.link->send(a.route, datagrams(others));
        a.poll();
        std::this_thread::sleep_for(2ms);
    }
    EXPECT_TRUE(std::ranges::equal(events.received[0].bytes, first[0]));
}

TEST_F(Contract, KeptDatagramsOutliveLaterPollsAndTheirBuffersComeBack) {
    if (b.traits().reliability != Reliability::reliable)
        GTEST_SKIP() << "only a reliable link keeps datagrams";
    // Enough rounds that buffers which did not come back would leave none.
    const std::uint32_t count = (b.traits().receive_depth - 1) / 2;
    for (std::uint32_t round = 0; round < 3; ++round) {
        const Payloads payloads = patterns(count, 100, round * 3 * count);
        std::vector<Incoming> kept;
        for (const Outgoing& datagram : datagrams(payloads)) {
            ASSERT_TRUE(eventually([&] {
                a.poll();
                return a.link->send(a.route, {&datagram, 1}) == 1;
            }));
            Events events;
            ASSERT_TRUE(eventually([&] { return !(events = b.link->poll()).received.empty(); }));
            b.link->keep(kept.emplace_back(events.received[0]));
        }
        deliver(a, b, patterns(2 * count, 100, (round * 3 + 1) * count));
        for (std::uint32_t i = 0; i < count; ++i) {
            ASSERT_TRUE(std::ranges::equal(kept[i].bytes, payloads[i]));
            b.link->release(kept[i]);
        }
    }
}

TEST_F(Contract, ReachesItself) {
    Route to_self = 0;
    ASSERT_NO_FATAL_FAILURE(connect(a, a.traits().locator, to_self));
    deliver(a, to_self, a, datagrams(patterns(4, a.traits().mtu)));
}

TEST_F(Contract, OutlivesAFloodThatNobodyReads) {
    const Reliability reliability = a.traits().reliability;
    const Payloads payloads = patterns(3000, min_mtu);
    const std::size_t taken = flood(a, with_cookies(datagrams(payloads)));
    ASSERT_GT(taken, 0U);
    const std::set<Payload> accepted(payloads.begin(), payloads.begin() + taken);

    if (reliability == Reliability::reliable) {
        ASSERT_TRUE(poll_until([&] { return a.sent.size() >= taken; }));
        const std::size_t delivered = std::ranges::count(a.sent, true, &SendResult::delivered);
        ASSERT_TRUE(poll_until([&] { return b.received.size() >= delivered; }));
        settle();
        ASSERT_EQ(a.sent.size(), taken);
        std::ranges::sort(a.sent, {}, &SendResult::cookie);
        const std::multiset<Payload> arrived(b.received.begin(), b.received.end());
        for (std::size_t i = 0; i < taken; ++i) {
            ASSERT_EQ(a.sent[i].cookie, i + 1);
            ASSERT_TRUE(!a.sent[i].delivered || arrived.count(payloads[i]) == 1) << "datagram " << i;
        }
    }
    do {
        for (const Payload& payload : std::exchange(b.received, {})) ASSERT_TRUE(accepted.contains(payload));
        settle();
    } while (!b.received.empty());
    EXPECT_TRUE(reliability == Reliability::reliable || a.sent.empty());
    deliver(a, b, patterns(8, mtu(), 5000));
}

TEST_F(Contract, ADatagramWithoutACookieHasNoResult) {
    deliver(a, b, patterns(8, 100));
    settle();
    EXPECT_TRUE(a.sent.empty());
    EXPECT_TRUE(a.failed.empty());
}

TEST_F(Contract, RoutesComeAndGo) {
    for (std::uint32_t round = 0; round < 20; ++round) {
        std::array<Route, 3> routes{};
        for (Route& route : routes) ASSERT_NO_FATAL_FAILURE(connect(a, b.traits().locator, route));
        for (const Route route : routes) {
            deliver(a, route, b, datagrams(patterns(2, 64, round * 1000 + route * 2)));
            a.link->disconnect(route);
        }
        ASSERT_FALSE(HasFailure());
    }
    deliver(a, b, patterns(2, 65));
    EXPECT_TRUE(a.failed.empty());
}

TEST_F(Contract, DisconnectStillSendsButReportsNothing) {
    const Payloads payloads = patterns(16, 200);
    const std::size_t taken = flood(a, with_cookies(datagrams(payloads)));
    a.link->disconnect(a.route);
    const std::size_t expected = environment("RIG_LOSSY").empty() ? taken : 1;
    EXPECT_TRUE(poll_until([&] { return b.received.size() >= expected; }));
    b.link.reset();
    settle();
    EXPECT_TRUE(a.sent.empty());
    EXPECT_TRUE(a.failed.empty());
}

TEST_F(Contract, ABlankLocatorDoesNoHarm) {
    Route route = 0;
    if (a.link->connect({.family = a.traits().locator.family}, 1, route) == Status::ok)
        a.link->disconnect(route);
    deliver(a, b, patterns(2, 64));
}

TEST_F(Contract, SendingToAClosedPeerEnds) {
    b.link.reset();
    const Payloads payloads = patterns(40, 300);
    const std::vector<Outgoing> batch = with_cookies(datagrams(payloads));
    std::size_t taken = 0;
    EXPECT_TRUE(poll_until([&] {
        if (!a.failed.empty()) return true;
        if (taken < batch.size()) taken += a.link->send(a.route, std::span(batch).subspan(taken, 1));
        return taken == batch.size() &&
               (a.traits().reliability != Reliability::reliable || a.sent.size() == taken);
    }));
    EXPECT_EQ(std::ranges::count(a.sent, true, &SendResult::delivered), 0);
    for (const RouteFailure& failure : a.failed) {
        EXPECT_EQ(failure.route, a.route);
        EXPECT_EQ(failure.owner, owner);
    }
}

TEST_F(Contract, TheDescriptorWakesASleeperAndGoesQuiet) {
    const int descriptor = b.link->descriptor();
    for (std::uint32_t round = 0; round < 5; ++round) {
        Duration longest_sleep{};
        ASSERT_TRUE(eventually([&] {
            a.poll();
            longest_sleep = b.link->arm();
            return b.link->poll().empty() && !b.is_readable();
        })) << "the descriptor never goes quiet";
        ASSERT_EQ(b.link->descriptor(), descriptor);
        if (descriptor < 0) {
            ASSERT_LT(longest_sleep, 100ms) << "a link without interrupts must bound the sleep";
            continue;
        }
        const Payloads payloads = patterns(1, 100, round);
        ASSERT_TRUE(eventually([&] {
            a.link->send(a.route, datagrams(payloads));
            a.poll();
            std::this_thread::sleep_for(2ms);
            return b.is_readable();
        })) << "an arrival does not wake the sleeper";
        EXPECT_TRUE(b.is_readable()) << "the descriptor is not level-triggered";
        EXPECT_TRUE(poll_until([&] { return !std::exchange(b.received, {}).empty(); }));
    }
}

TEST_F(Contract, CallsComeFromAnyThread) {
    for (std::uint32_t round = 0; round < 4; ++round) {
        std::thread([&] { deliver(a, b, patterns(16, 500, round * 32)); }).join();
        deliver(b, a, patterns(16, 500, round * 32 + 16));
    }
}

}  // namespace
}  // namespace braid::driver::rig
