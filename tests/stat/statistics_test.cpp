// The counters of the C++ API.
#include "tests/stat/pair.hpp"
#include "tools/stat/report.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t large = 1 << 20;

bool is_on_shm() {
    return Settings().devices == "shm";
}

/// The oldest pending operation, once it waits for the obstacle.
PendingOperation await_obstacle(Node& node, Obstacle obstacle, Where where = Where::current()) {
    std::optional<PendingOperation> oldest;
    node.until(
        [&] {
            oldest = node.endpoint.statistics().oldest_pending;
            return oldest && oldest->waits_for == obstacle;
        },
        where);
    return oldest.value();
}

TEST(Statistics, CountTrafficByLinkAndByPeer) {
    const auto sender = [](Node& node) {
        EXPECT_TRUE(node.endpoint.peer_statistics().empty());
        for (int i = 0; i < 10; ++i) node.send_pattern(1, 500, i);
        node.receive_pattern(0, 0);
        const PeerStatistics other = node.endpoint.peer_statistics().at(0);
        EXPECT_EQ(other.id, peer(1));
        EXPECT_EQ(other.address, node.addresses[1]);
        EXPECT_TRUE(other.connected);
        EXPECT_EQ(other.messages_sent, 10U);
        EXPECT_EQ(other.messages_received, 1U);
        EXPECT_GE(other.packets_sent, 10U);
        EXPECT_FALSE(other.oldest_pending);

        const RailStatistics rail = other.rails.at(0);
        const LinkStatistics link = node.endpoint.statistics().links.at(0);
        EXPECT_EQ(rail.device, link.device);
        EXPECT_GT(link.bytes_sent, 5000U);
        EXPECT_EQ(rail.round_trip > 0ns, !is_on_shm());
        EXPECT_EQ(rail.window_bytes > 0, !is_on_shm());
    };
    run_pair(sender, [](Node& node) {
        for (int i = 0; i < 10; ++i) node.receive_pattern(500, i);
        EXPECT_EQ(node.endpoint.peer_statistics().at(0).messages_received, 10U);
        EXPECT_GT(node.endpoint.statistics().links.at(0).bytes_received, 5000U);
        node.send_pattern(0, 0, 0);
    });
}

TEST(Statistics, ShowBothSidesOfATagThatDiffers) {
    const auto receiver = [](Node& node) {
        Buffer buffer(100);
        node.post_receive(buffer, {.tag = 0x70, .ignore = 0x100, .from = peer(1), .context = &buffer});
        node.post_receive(buffer, {.tag = 0x71});
        node.until([&] { return node.endpoint.statistics().unexpected_messages == 2; });

        const PendingOperation oldest = await_obstacle(node, Obstacle::message);
        EXPECT_EQ(oldest.operation, Operation::receive);
        EXPECT_EQ(oldest.peer, peer(1));
        EXPECT_EQ(oldest.address, node.addresses[1]);
        EXPECT_EQ(oldest.tag, 0x70U);
        EXPECT_EQ(oldest.ignore, 0x100U);
        EXPECT_EQ(oldest.length, 100U);
        EXPECT_EQ(oldest.context, &buffer);

        const PeerStatistics other = node.endpoint.peer_statistics().at(0);
        EXPECT_EQ(other.pending_operations, 1U);
        EXPECT_EQ(other.oldest_pending.value().serial, oldest.serial);
        EXPECT_EQ(other.unexpected_messages, 2U);
        EXPECT_EQ(other.unexpected_bytes, 2048U);
        EXPECT_EQ(other.oldest_unexpected_tag, 0x80U);

        ASSERT_EQ(node.endpoint.cancel(&buffer), Status::ok);
        EXPECT_EQ(await_obstacle(node, Obstacle::message).peer, any_peer);
    };
    run_pair(receiver, [](Node& node) {
        for (const std::uint64_t tag : {0x80, 0x81}) node.send_pattern(0, 1024, 1, {.tag = tag});
    });
}

TEST(Obstacles, ALargeSendWaitsForItsMatchAndOutranksAnOlderMultiReceive) {
    Buffer buffer(large);
    const auto sender = [&](Node& node) {
        ASSERT_EQ(node.endpoint.receive_many(buffer, 100), Status::ok);
        node.post_send(1, buffer, {.tag = 9});
        const PendingOperation oldest = await_obstacle(node, Obstacle::match);
        EXPECT_EQ(oldest.tag, 9U);
        EXPECT_EQ(oldest.length, large);
    };
    run_pair(sender, stand_by);
}

TEST(Obstacles, AFloodWaitsForCredit) {
    const auto sender = [](Node& node) {
        for (int i = 0; i < 1500; ++i) node.post([&] { return node.endpoint.inject(peer(1), {}); });
        await_obstacle(node, Obstacle::credit);
    };
    run_pair(sender, stand_by, {.unexpected_messages = 10});
}

TEST(Obstacles, OnANetworkAStoppedPeerLeavesTheHandshakeUnanswered) {
    const auto sender = [](Node& node) {
        node.host.stop(1);
        node.post_send(1, {});
        await_obstacle(node, Obstacle::session);
        EXPECT_FALSE(node.endpoint.peer_statistics().at(0).connected);
        node.host.resume(1);
        node.complete();
    };
    run_pair(sender, stand_by);
}

TEST(Obstacles, AStoppedPeerOwesAnAckOrAnAnswer) {
    Buffer sink(8);
    const auto initiator = [&](Node& node) {
        greet(node);
        node.host.stop(1);
        if (is_on_shm()) {
            ASSERT_EQ(node.endpoint.read(peer(1), sink, {.key = 1}), Status::ok);
            EXPECT_EQ(await_obstacle(node, Obstacle::answer).operation, Operation::read);
        } else {
            node.post_send(1, {});
            await_obstacle(node, Obstacle::ack);
            node.until([&] { return node.endpoint.peer_statistics().at(0).packets_resent > 0; });
        }
        node.host.resume(1);
        node.next();
    };
    run_pair(initiator, answer_greeting);
}

TEST(Rates, SurviveAWrapAndANewConnection) {
    const auto rate = [](std::uint32_t before, std::uint32_t now, double seconds) {
        const tools::stat::Trend<PeerStatistics> trend{
            {.packets_sent = now}, {.packets_sent = before}, seconds};
        return trend.per_second(&PeerStatistics::packets_sent);
    };
    EXPECT_EQ(rate(100, 300, 2), 100);
    EXPECT_EQ(rate(UINT32_MAX, 19, 2), 10);
    EXPECT_EQ(rate(5000, 8, 2), 4);
    EXPECT_EQ(rate(0, 8, 0), std::nullopt);
}

}  // namespace
}  // namespace braid::test
