// What the EFA link does beyond the contract of all links. It runs once on each data path.

#include <poll.h>

#include <algorithm>
#include <set>

#include "efa/library.hpp"
#include "efa/routes.hpp"
#include "tests/efa/model.hpp"
#include "tests/support/rig.hpp"

namespace braid::driver::efa {
namespace {

using test::pattern;

constexpr ConstBytes nothing;

/// Sends until the link takes no more, and returns how many it took.
std::uint64_t fill_send_queue(const End& end, Route route, std::uint64_t cookie) {
    std::uint64_t count = 0;
    while (end.send(route, nothing, cookie)) ++count;
    return count;
}

std::size_t count_undelivered(const End& end) {
    return std::ranges::count(end.sent, false, &SendResult::delivered);
}

class EveryDevice : public testing::TestWithParam<const char*> {};

INSTANTIATE_TEST_SUITE_P(Efa, EveryDevice,
                         testing::Values("wide-wqe", "no-wide-wqe", "wide-ids", "no-interrupts",
                                         "no-rnr-retry", "no-read,no-write"));

TEST_P(EveryDevice, CarriesSizesAroundBothInlineLimitsAndTheMtu) {
    const ModelSetting device("CAPS", GetParam());
    for (const char* mode : {"srd", "ud"}) {
        End sender(0, {{"mode", mode}});
        End receiver(1, {{"mode", mode}});
        const Route route = sender.connect(receiver);
        const std::size_t mtu = sender.link->traits().mtu;
        EXPECT_EQ(mtu, mode == std::string("srd") ? 8928U : 4096U);
        for (const std::size_t size : std::vector<std::size_t>{0, 1, 31, 32, 33, 79, 80, 81, mtu - 1, mtu}) {
            ASSERT_TRUE(sender.send(route, pattern(size, size)));
            ASSERT_TRUE(poll_until({&sender, &receiver}, [&] { return !receiver.received.empty(); }));
            EXPECT_EQ(receiver.received.back(), pattern(size, size));
            receiver.received.clear();
        }
    }
}

TEST(EfaLink, AFullReceiverIsBackPressureAndEachDatagramHasOneResult) {
    End sender(0);
    End receiver(1);
    const Route route = sender.connect(receiver);
    std::uint64_t cookie = 0;
    ASSERT_TRUE(poll_until({&sender}, [&] {
        for (int burst = 0; burst < 16; ++burst) {
            const std::uint64_t next = cookie + 1;
            if (sender.send(route, std::as_bytes(std::span(&next, 1)), next)) cookie = next;
        }
        return count_undelivered(sender) > 0;
    }));
    ASSERT_TRUE(poll_until({&sender}, [&] { return sender.sent.size() >= cookie; }));
    EXPECT_EQ(sender.counter("receiver_not_ready"), count_undelivered(sender));
    EXPECT_EQ(std::ranges::count(sender.sent, true, &SendResult::unanswered), 0);
    EXPECT_TRUE(sender.failed.empty());

    std::multiset<std::uint64_t> delivered;
    for (const SendResult& result : sender.sent) {
        if (result.delivered) delivered.insert(result.cookie);
    }
    ASSERT_TRUE(poll_until({&receiver}, [&] { return receiver.received.size() >= delivered.size(); }));
    std::multiset<std::uint64_t> arrived;
    for (const test::Buffer& bytes : receiver.received)
        arrived.insert(*reinterpret_cast<const std::uint64_t*>(bytes.data()));
    EXPECT_EQ(arrived, delivered);
    EXPECT_EQ(sender.sent.size(), cookie);

    ASSERT_TRUE(sender.send(route, nothing, 1));
    ASSERT_TRUE(poll_until({&sender, &receiver}, [&] { return sender.sent.size() > cookie; }));
    EXPECT_TRUE(sender.sent.back().delivered);
}

TEST(EfaLink, AVanishedQueuePairFailsItsRouteOnceAndAfterItsLastDatagrams) {
    for (const char* capabilities : {"no-sub-cqs", "sub-cqs"}) {
        const ModelSetting device("CAPS", capabilities);
        End survivor(0);
        End leaver(1);
        const Route route = survivor.connect(leaver, 42);
        const Route back = leaver.connect(survivor);
        for (int index = 0; index < 200; ++index) ASSERT_TRUE(leaver.send(back, nothing, 1));
        ASSERT_TRUE(poll_until({&leaver}, [&] { return leaver.sent.size() == 200; }));
        leaver.link.reset();

        const std::uint64_t errors_before = model_counter("remote_errors");
        for (int index = 0; index < 5; ++index) ASSERT_TRUE(survivor.send(route, nothing, 1));
        ASSERT_TRUE(poll_until({}, [&] { return model_counter("remote_errors") > errors_before; }));
        ASSERT_TRUE(poll_until({&survivor}, [&] { return !survivor.failed.empty(); }));
        EXPECT_EQ(survivor.received.size(), 200U);

        ASSERT_TRUE(poll_until({&survivor}, [&] { return count_undelivered(survivor) == 5; }));
        ASSERT_EQ(survivor.failed.size(), 1U);
        EXPECT_EQ(survivor.failed[0].route, route);
        EXPECT_EQ(survivor.failed[0].owner, 42U);
        EXPECT_EQ(survivor.failed[0].cause, Status::peer_died);
    }
}

TEST(EfaLink, TheNextHolderOfAQueuePairNumberHearsNothingMeantForTheLast) {
    End sender(0);
    End first_life(1);
    const Route stale = sender.connect(first_life);
    const QueuePairAddress before = *from_locator(Family::efa, first_life.link->traits().locator);
    first_life.link.reset();

    End second_life(1);
    const QueuePairAddress now = *from_locator(Family::efa, second_life.link->traits().locator);
    ASSERT_EQ(now.queue_pair, before.queue_pair);
    EXPECT_NE(now.queue_key, before.queue_key);

    ASSERT_TRUE(sender.send(stale, pattern(8, 1), 1));
    ASSERT_TRUE(poll_until({&sender}, [&] { return count_undelivered(sender) == 1; }));
    ASSERT_TRUE(sender.send(sender.connect(second_life), pattern(8, 2)));
    ASSERT_TRUE(poll_until({&sender, &second_life}, [&] { return !second_life.received.empty(); }));
    EXPECT_EQ(second_life.received, rig::Payloads{pattern(8, 2)});
}

TEST(EfaLink, SendsOutliveTheirRouteAndGiveNoResult) {
    End sender(0);
    End receiver(1);
    End other(2);
    const Route route = sender.connect(receiver);
    const std::uint64_t count = fill_send_queue(sender, route, 7);
    sender.link->disconnect(route);
    EXPECT_EQ(sender.counter("address_handles"), 1U);

    const Route next = sender.connect(other);
    EXPECT_NE(next, route);
    ASSERT_TRUE(sender.send(next, nothing, 8));
    ASSERT_TRUE(poll_until({&sender, &receiver}, [&] {
        return receiver.received.size() == count && sender.counter("address_handles") == 1 &&
               !sender.sent.empty();
    }));
    ASSERT_EQ(sender.sent.size(), 1U);
    EXPECT_EQ(sender.sent[0].cookie, 8U);
    EXPECT_EQ(sender.connect(receiver), route);
}

TEST(EfaLink, ADisconnectedRouteReportsNoFailure) {
    End sender(0);
    const Route route = sender.connect(End(1));
    ASSERT_TRUE(sender.send(route, nothing, 1));
    sender.link->disconnect(route);
    ASSERT_TRUE(poll_until({&sender}, [&] { return sender.counter("no_such_queue_pair") == 1; }));
    sender.poll();
    EXPECT_TRUE(sender.sent.empty() && sender.failed.empty());
    EXPECT_EQ(sender.counter("address_handles"), 0U);
}

TEST(EfaLink, RoutesToOneHostShareAnAddressHandle) {
    const End sender(0);
    const End first(1);
    const End second(1);
    const Growth handles("address_handles");
    const std::vector routes = {sender.connect(first), sender.connect(second), sender.connect(first)};
    EXPECT_EQ(*handles, 1U);
    for (const Route route : routes) sender.link->disconnect(route);
    EXPECT_EQ(sender.counter("address_handles"), 0U);
}

TEST(EfaLink, IdleRoutesGiveUpTheirAddressHandlesAndBusyOnesDoNot) {
    const ModelSetting limits("LIMITS", "ah=1");
    End sender(0);
    std::array peers{End(1), End(2)};
    const std::array routes{sender.connect(peers[0]), sender.connect(peers[1])};
    for (std::size_t round = 0; round < 6; ++round) {
        End& peer = peers[round % 2];
        ASSERT_TRUE(sender.send(routes[round % 2], pattern(100, round), 1));
        // Until the sender has polled, that send holds the only handle.
        EXPECT_FALSE(sender.send(routes[1 - round % 2], nothing, 1));
        ASSERT_TRUE(poll_until({&sender, &peer}, [&] {
            return sender.sent.size() > round && peer.received.size() > round / 2;
        }));
        EXPECT_EQ(peer.received.back(), pattern(100, round));
    }
    EXPECT_EQ(count_undelivered(sender), 0U);
}

TEST(EfaLink, SilentPeersLeaveRoomForOthers) {
    End sender(0);
    End healthy(1);
    const End silent = [] {
        const ModelSetting faults("FAULTS", "cut-after=0");
        return End(2);
    }();
    std::uint64_t stuck = 0;
    for (int peer = 0; peer < 4; ++peer) stuck += fill_send_queue(sender, sender.connect(silent), 1);
    ASSERT_TRUE(sender.send(sender.connect(healthy), nothing, 2));

    ASSERT_TRUE(poll_until({&sender, &healthy}, [&] { return sender.sent.size() == stuck + 1; }));
    EXPECT_EQ(std::ranges::count(sender.sent, true, &SendResult::unanswered), stuck);
    EXPECT_TRUE(sender.failed.empty()) << "silence proves nothing";
}

TEST(EfaLink, AnEmptyPollMeansThatNoCompletionWaits) {
    End sleeper(0);
    End peer(1);
    const std::uint64_t count = fill_send_queue(sleeper, sleeper.connect(peer), 0);
    ASSERT_TRUE(poll_until({&peer}, [&] { return peer.received.size() == count; }));
    ASSERT_TRUE(peer.send(peer.connect(sleeper), nothing, 1));
    ASSERT_TRUE(poll_until({&peer}, [&] { return !peer.sent.empty(); }));

    EXPECT_FALSE(sleeper.link->poll().empty())
        << "the datagram lies behind " << count << " silent completions";
}

TEST(EfaLink, InterruptsKeepComingAndTheDescriptorGoesQuiet) {
    End sleeper(0);
    End waker(1);
    const Route route = waker.connect(sleeper);
    pollfd wait{.fd = sleeper.link->descriptor(), .events = POLLIN};
    for (std::size_t round = 1; round <= 10; ++round) {  // The doorbell's 2-bit arm count wraps.
        ASSERT_EQ(sleeper.link->arm(), forever);
        ASSERT_EQ(::poll(&wait, 1, 0), 0);
        ASSERT_TRUE(waker.send(route, nothing));
        ASSERT_EQ(::poll(&wait, 1, test::patience().count()), 1);
        sleeper.poll();
        ASSERT_EQ(sleeper.received.size(), round);
    }
}

TEST(EfaLink, WithoutInterruptsSleepsGrowWhileItIsIdle) {
    using namespace std::chrono_literals;
    const ModelSetting device("CAPS", "no-interrupts");
    End end(0);
    const auto idle = [&] {
        for (int round = 0; round < 50; ++round) {
            end.link->arm();
            end.poll();
        }
        return end.link->arm();
    };
    EXPECT_EQ(end.link->descriptor(), -1);
    EXPECT_EQ(idle(), 5ms);

    ASSERT_TRUE(end.send(end.connect(end), nothing));
    EXPECT_EQ(end.link->arm(), 20us);
    for (int round = 0; round < 50; ++round) end.link->arm();
    ASSERT_TRUE(poll_until({&end}, [&] { return !end.received.empty(); }));
    EXPECT_EQ(end.link->arm(), 20us);
}

TEST(EfaLink, MalformedLocatorsAreRefused) {
    const End end(0);
    const QueuePairAddress good = *from_locator(Family::efa, end.link->traits().locator);
    Locator padded = to_locator(Family::efa, good);
    padded.bytes.back() = 1;
    for (const Locator& bad : {
             to_locator(Family::efa_ud, good),
             to_locator(Family::efa, {.queue_key = good.queue_key}),
             to_locator(Family::efa, {.gid = good.gid, .queue_key = 0}),
             to_locator(Family::efa, {.gid = good.gid, .queue_key = 0x8000'0001}),
             padded,
         }) {
        Route route = 0;
        EXPECT_EQ(end.link->affinity(bad), 0);
        EXPECT_EQ(end.link->connect(bad, 0, route), Status::invalid_argument);
    }

    QueuePairAddress other_rail = good;
    other_rail.rail = 1;
    EXPECT_EQ(end.link->affinity(to_locator(Family::efa, other_rail)), 1);
    EXPECT_EQ(end.link->affinity(to_locator(Family::efa, good)), 2);
}

// Addresses are stored and exchanged, so this may change only with the wire version.
TEST(EfaLocator, HasAFixedLayout) {
    const QueuePairAddress place{
        {0xfe, 0x80, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8}, 0x1122'3344, 0x5566, 0x0102, 0xefa1};
    EXPECT_EQ(to_string(to_locator(Family::efa, place)),
              "efa:fe800000000000000102030405060708"
              "44332211"
              "6655"
              "0201"
              "a1ef");
}

TEST(EfaLocator, OneWithoutAGenerationStillWorks) {
    End end(0);
    std::string text = to_string(end.traits().locator);
    ASSERT_TRUE(text.ends_with("a1ef"));
    text.resize(text.size() - 4);
    Route route = 0;
    ASSERT_EQ(end.link->connect(parse_locator(text).value(), 0, route), Status::ok);
    ASSERT_TRUE(end.send(route, nothing));
    EXPECT_TRUE(poll_until({&end}, [&] { return !end.received.empty(); }));
}

TEST(EfaLink, TheDepthSetsTheQueuesAndTheLockedMemory) {
    for (const std::uint32_t depth : {32, 512, 1024}) {
        const Growth locked("registered_bytes");
        const End end(0, depth == 512 ? OptionValues{} : OptionValues{{"depth", std::to_string(depth)}});
        EXPECT_EQ(end.traits().receive_depth, 2 * depth);
        EXPECT_NEAR(*locked, 3 * depth * 9000, 3 * depth * 100);
        EXPECT_EQ(fill_send_queue(end, end.connect(end), 0), depth / 2);
    }
    EXPECT_THROW(End(0, {{"depth", "2048"}}), Error);
}

// Of the two rdma-core releases in the tests, only the one with direct rings has service levels.
TEST(EfaLink, TheLowLatencyServiceLevelIsUsedWhereItIsAskedForAndOffered) {
    EXPECT_EQ(End(0).counter("service_level"), 0U);
    End end(0, {{"service", "low-latency"}});
    EXPECT_EQ(end.counter("service_level"), library_offers_rings() ? 8U : 0U);
    ASSERT_TRUE(end.send(end.connect(end), nothing));
    EXPECT_TRUE(poll_until({&end}, [&] { return !end.received.empty(); }));
}

}  // namespace
}  // namespace braid::driver::efa
