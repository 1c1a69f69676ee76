// Size limits bind the sender only, and a refused post leaves no trace.
#include "tests/endpoint/scene.hpp"

namespace braid::test {
namespace {

constexpr std::size_t one_mtu = 1024;
const Scene limited{.endpoint = {.max_send_size = one_mtu}};

TEST(Limits, AReceiveBufferOfAnySizeWorksWhereSendsAreLimited) {
    // In 16 or 32 bits, the first two sizes would be zero and the third too short.
    static constexpr std::size_t buffer_sizes[] = {64 * kib, 4 * gib, 4 * gib + 8};
    const auto sender = [](Node& node) {
        for (const std::size_t size : buffer_sizes) node.send_pattern(1, one_mtu, size);
    };
    const auto receiver = [](Node& node) {
        for (const std::size_t size : buffer_sizes) {
            const Mapping buffer(size);
            node.post_receive(buffer);
            EXPECT_EQ(node.complete().length, one_mtu);
            EXPECT_TRUE(has_pattern(buffer.bytes().first(one_mtu), size));
        }
    };
    run_nodes({sender, receiver}, limited);
}

TEST(Limits, ALargeMessageReachesAnEndpointThatCouldNotSendIt) {
    run_hosts(2, [](Host& host) {
        Node node(host, host.index() == 0 ? EndpointOptions() : limited.endpoint);
        if (host.index() == 0) {
            node.send_pattern(1, large, 1);
        } else {
            const Mapping buffer(4 * gib + 8);
            node.post_receive(buffer);
            EXPECT_EQ(node.complete().length, large);
            EXPECT_TRUE(has_pattern(buffer.bytes().first(large), 1));
        }
    });
}

TEST(Limits, RmaIsNotBoundByTheSendLimit) {
    constexpr std::size_t size = 64 * mib;
    const auto initiator = [](Node& node, Bytes target) {
        const Mapping source(size);
        fill_pattern(source, 1);
        node.post([&] { return node.endpoint.write(peer(1), source, at(0), {.level = Level::delivery}); });
        ASSERT_EQ(node.queue.next(forever).status, Status::ok);
        EXPECT_TRUE(has_pattern(target, 1));
    };
    run_against_region(size, initiator, {.endpoint = limited.endpoint, .hosts = {.limit = 300s}});
}

TEST(Limits, OffsetsAboveFourGibibytes) {
    run_against_region(4 * gib + large, [](Node& node, Bytes target) {
        const Buffer source = pattern(large, 1);
        Buffer sink(large);
        node.post([&] { return node.endpoint.write(peer(1), source, at(4 * gib)); });
        node.post([&] { return node.endpoint.read(peer(1), sink, at(4 * gib), {.fence = true}); });
        node.complete(2);
        EXPECT_TRUE(has_pattern(target.last(large), 1));
        EXPECT_TRUE(has_pattern(sink, 1));
    });
}

TEST(Limits, ARefusedPostLeavesNoTrace) {
    const auto sender = [](Node& node) {
        Buffer buffer(max_inject_size + 1);
        const Bytes byte = Bytes(buffer).first(1);
        const std::vector<ConstBytes> halves(2, Bytes(buffer).first(one_mtu / 2 + 1));
        const std::vector<ConstBytes> many_sources(max_parts + 1, byte);
        const std::vector<Bytes> many_sinks(max_parts + 1, byte);
        Endpoint& endpoint = node.endpoint;
        EXPECT_EQ(endpoint.send(peer(1), Bytes(buffer).first(one_mtu + 1)), Status::too_large);
        EXPECT_EQ(endpoint.send(peer(1), halves), Status::too_large);
        EXPECT_EQ(endpoint.write(peer(1), buffer, at(0), {.copy = true}), Status::too_large);
        EXPECT_EQ(endpoint.send(peer(1), many_sources), Status::invalid_argument);
        EXPECT_EQ(endpoint.write(peer(1), many_sources, at(0)), Status::invalid_argument);
        EXPECT_EQ(endpoint.read(peer(1), many_sinks, at(0)), Status::invalid_argument);
        EXPECT_EQ(endpoint.receive(many_sinks), Status::invalid_argument);
        EXPECT_EQ(endpoint.flush(0s), Status::ok);
        node.send_pattern(1, one_mtu, 1);
    };
    run_nodes({sender, [](Node& node) { node.receive_pattern(one_mtu, 1); }}, limited);
}

TEST(Limits, AFullTransmitQueueRefusesAndRecovers) {
    constexpr std::size_t depth = 4;
    const auto sender = [](Node& node) {
        const auto post = [&](std::size_t i) {
            return node.endpoint.send(peer(1), pattern(small, i), {.level = Level::delivery, .copy = true});
        };
        node.host.stop(1);
        for (std::size_t i = 0; i < depth; ++i) EXPECT_EQ(post(i), Status::ok);
        EXPECT_EQ(post(99), Status::again);
        node.host.resume(1);
        node.complete(depth);
        EXPECT_EQ(post(depth), Status::ok);
        node.complete();
    };
    const auto receiver = [](Node& node) {
        for (std::size_t i = 0; i <= depth; ++i) node.receive_pattern(small, i);
    };
    run_nodes({sender, receiver}, {.endpoint = {.transmit_depth = depth}});
}

}  // namespace
}  // namespace braid::test
