// Unexpected messages cost bounded memory, and block nothing.
#include <algorithm>

#include "tests/endpoint/scene.hpp"

namespace braid::test {
namespace {

constexpr std::uint64_t urgent = UINT64_MAX;

/// Message i is the `size` bytes from position i of one pattern, so a flood costs the sender nothing.
void post_flood(Node& node, int to, ConstBytes source, std::size_t count, std::size_t size) {
    for (std::size_t i = 0; i < count; ++i)
        node.post_send(to, source.subspan(i, size), {.tag = i, .quiet = true});
}

void receive_flood(Node& node, std::size_t count, std::size_t size, bool last_first, PeerId from = any_peer) {
    constexpr std::size_t batch = 250;
    std::vector<Buffer> buffers(batch, Buffer(size));
    for (std::size_t done = 0; done < count; done += batch) {
        const std::size_t now = std::min(batch, count - done);
        for (std::size_t i = 0; i < now; ++i) {
            const std::uint64_t tag = last_first ? count - 1 - done - i : done + i;
            node.post_receive(buffers[i], {.tag = tag, .from = from});
        }
        for (std::size_t i = 0; i < now; ++i) {
            const Completion completion = node.complete();
            ASSERT_TRUE(has_pattern({completion.buffer, size}, 1, completion.tag));
        }
    }
}

void flood_past_the_pool(std::size_t count, std::size_t size, const Scene& scene) {
    const auto sender = [&](Node& node) {
        const Buffer source = pattern(count + size, 1);
        node.host.await(1);
        post_flood(node, 1, source, count, size);
        node.send_pattern(1, small, 2, {.tag = urgent});
        node.send_pattern(1, large, 3, {.tag = urgent});
        EXPECT_EQ(node.endpoint.flush(4 * patience()), Status::ok);
    };
    const auto receiver = [&](Node& node) {
        constexpr std::size_t header_allowance = 512;
        constexpr std::size_t first_credit = 64 * kib;  // Each sender starts with this much credit.
        const std::size_t before = private_memory();
        node.host.notify(0);
        node.receive_pattern(small, 2, {.tag = urgent});
        const std::size_t after = private_memory();
        const Statistics held = node.endpoint.statistics();
        const std::size_t pool = scene.endpoint.unexpected_bytes;
        EXPECT_GE(held.unexpected_messages, count);
        EXPECT_LE(held.unexpected_bytes, pool + first_credit);
        EXPECT_LT(after, before + 2 * pool + count * header_allowance + 12 * mib);
        node.receive_pattern(large, 3, {.tag = urgent});
        receive_flood(node, count, size, false);
    };
    run_nodes({sender, receiver}, scene);
}

TEST(Flood, MemoryLevelsOffAndALaterMessageGetsThrough) {
    flood_past_the_pool(8000, 4000, {.endpoint = {.unexpected_bytes = mib}});
}

TEST(Flood, WithNoPoolAtAll) {
    flood_past_the_pool(500, small, {.endpoint = {.unexpected_bytes = 0}});
}

TEST(Flood, FullPastTheDefaultPool) {
    flood_past_the_pool(100'000, 4000, {.hosts = {.limit = 300s}});
}

void receive_last_first(std::size_t count, std::size_t size, const Scene& scene) {
    const auto sender = [&](Node& node) {
        const Buffer source = pattern(count + size, 1);
        post_flood(node, 1, source, count, size);
        EXPECT_EQ(node.endpoint.flush(patience()), Status::ok);
    };
    run_nodes({sender, [&](Node& node) { receive_flood(node, count, size, true); }}, scene);
}

TEST(Flood, TenThousandSmallMessagesLastFirst) {
    receive_last_first(10'000, small, {});
}

TEST(Flood, SendsThatWaitForAMatchHoldNoTransmitSlot) {
    receive_last_first(300, 70'000, {.endpoint = {.transmit_depth = 8, .unexpected_bytes = 64 * kib}});
}

TEST(Flood, InjectedMessagesSurviveAFullPool) {
    constexpr std::size_t count = 200;
    const auto sender = [](Node& node) {
        for (std::size_t i = 0; i < count; ++i) {
            node.post([&] { return node.endpoint.inject(peer(1), pattern(max_inject_size, i)); });
        }
        EXPECT_EQ(node.endpoint.flush(patience()), Status::ok);
    };
    const auto receiver = [](Node& node) {
        await_unexpected(node, count);
        for (std::size_t i = 0; i < count; ++i) node.receive_pattern(max_inject_size, i);
    };
    run_nodes({sender, receiver}, {.endpoint = {.unexpected_bytes = 256 * kib}});
}

TEST(Flood, TheCapOnHeadersStallsThatSenderAlone) {
    constexpr std::size_t cap = 2000;
    constexpr std::size_t count = 5 * cap;
    const auto receiver = [](Node& node) {
        set_log_level(LogLevel::error);
        await_unexpected(node, cap / 2);
        node.queue.wait(scaled(100ms));
        EXPECT_LT(node.endpoint.statistics().unexpected_messages, 2 * cap);
        node.host.notify(2);
        node.receive_pattern(large, 2, {.from = peer(2)});
        receive_flood(node, count, 8, false, peer(1));
    };
    const auto flooder = [](Node& node) {
        set_log_level(LogLevel::error);
        const Buffer source = pattern(count + 8, 1);
        post_flood(node, 0, source, count, 8);
        EXPECT_EQ(node.endpoint.flush(patience()), Status::ok);
    };
    const auto bystander = [](Node& node) {
        node.host.await(0);
        node.send_pattern(0, large, 2);
    };
    run_nodes({receiver, flooder, bystander}, {.endpoint = {.unexpected_messages = cap}});
}

}  // namespace
}  // namespace braid::test
