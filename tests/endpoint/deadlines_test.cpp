// Deadlines and aborts: the buffer comes back, and the completion says what the peer may have.
#include <algorithm>

#include "tests/endpoint/scene.hpp"

namespace braid::test {
namespace {

const Scene impatient{.peer_timeout = short_timeout()};

void expect_failure(const Completion& completion, Status status, bool may_have_arrived) {
    EXPECT_EQ(std::pair(completion.status, completion.may_have_arrived), std::pair(status, may_have_arrived));
}

TEST(Deadlines, AReceiveExpiresOnTimeAndOneThatEndsFirstDoesNot) {
    const auto receiver = [](Node& node) {
        const Deadline deadline = 20ms;
        node.post_receive({}, {.tag = 1, .deadline = deadline});
        EXPECT_EQ(node.next().status, Status::expired);
        EXPECT_GE(Clock::now(), deadline.time());

        await_unexpected(node, 1);
        node.receive_pattern(small, 1, {.deadline = 0s});
        node.post_receive({}, {.tag = 1, .deadline = std::chrono::seconds::max()});
        node.expect_silence();
        EXPECT_EQ(node.endpoint.abort(nullptr), Status::ok);
        EXPECT_EQ(node.next().status, Status::cancelled);
        EXPECT_EQ(node.endpoint.abort(nullptr), Status::no_message);
    };
    run_nodes({receiver, [](Node& node) { node.send_pattern(0, small, 1, {.deadline = patience()}); }});
}

TEST(Deadlines, SharedAndMultiReceiveBuffersExpire) {
    run_nodes(1, [](Node& node) {
        Buffer buffer(small);
        SharedReceiveQueue shared(node.domain);
        const Endpoint member(node.table, node.queue, {.shared_receives = &shared});
        ASSERT_EQ(shared.receive({}, {.context = context(0), .deadline = 1ms}), Status::ok);
        ASSERT_EQ(node.endpoint.receive_many(buffer, 1, {.context = context(1), .deadline = 1ms}),
                  Status::ok);
        const std::vector<Completion> ended = collect(node, 2);
        EXPECT_EQ(ended[0].status, Status::expired);
        EXPECT_EQ(std::pair(ended[1].status, ended[1].released), std::pair(Status::expired, true));
    });
}

TEST(Deadlines, WhatExpiredBeforeItLeftNeverArrives) {
    const auto sender = [](Node& node) {
        greet(node, 1);
        node.post_send(1, {}, {.tag = 1, .deadline = 0s});
        expect_failure(node.next(), Status::expired, false);

        // This one waits behind a fence, and holds up the next until it expires.
        const Buffer unmatched = pattern(large, 2);
        node.post_send(1, unmatched, {.tag = 2, .context = context(0)});
        node.post_send(1, {}, {.tag = 1, .fence = true, .deadline = 20ms});
        expect_failure(node.next(), Status::expired, false);
        node.post_send(1, {}, {.tag = 3});
        node.complete(2);
    };
    const auto receiver = [](Node& node) {
        greet(node, 0);
        node.receive_pattern(0, 0, {.tag = 3});
        node.receive_pattern(large, 2, {.tag = 2});
    };
    run_nodes({sender, receiver});
}

TEST(Deadlines, AnUnmatchedSendIsTakenBackAndFreesAFence) {
    const auto sender = [](Node& node) {
        const Buffer message(large);
        greet(node, 1);
        node.post_send(1, message, {.tag = 1, .context = context(0), .deadline = 50ms});
        node.post_send(1, message, {.tag = 2, .context = context(1)});
        node.post_send(1, {}, {.tag = 3, .context = context(2), .fence = true});
        node.host.await(1);
        EXPECT_EQ(node.endpoint.cancel(context(1)), Status::no_message) << "that is for receives";
        EXPECT_EQ(node.endpoint.abort(context(1), Endpoint::Direction::receive), Status::no_message);
        EXPECT_EQ(node.endpoint.abort(context(1)), Status::ok);
        const std::vector<Completion> ended = collect(node, 3);
        EXPECT_EQ(ended[0].status, Status::expired);
        expect_failure(ended[1], Status::cancelled, true);
        EXPECT_EQ(ended[2].status, Status::ok);
    };
    const auto receiver = [](Node& node) {
        greet(node, 0);
        std::optional<Arrival> claimed;
        node.until([&] { return (claimed = node.endpoint.claim({.tag = 2})).has_value(); });
        node.host.notify(0);
        node.receive_pattern(0, 0, {.tag = 3});
        EXPECT_FALSE(node.endpoint.peek({.tag = 1}).has_value());
        Buffer buffer(large);
        EXPECT_EQ(outcome(node.queue, node.endpoint.receive(claimed->claim, buffer)), Status::peer_cancelled);
    };
    run_nodes({sender, receiver});
}

TEST(Deadlines, EveryKindEndsWhileItsPeerIsStoppedAndItsBufferIsFree) {
    constexpr std::size_t sizes[] = {small, 40'000, large};
    const auto initiator = [&](Node& node) {
        greet(node, 1);
        node.host.stop(1);
        std::vector<Buffer> buffers;
        const auto start = [&](std::size_t size, auto call) {
            const PostOptions options{
                .tag = size, .context = context(buffers.size()), .level = Level::delivery, .deadline = 30ms};
            ASSERT_EQ(call(Bytes(buffers.emplace_back(pattern(size, size))), options), Status::ok);
        };
        Endpoint& endpoint = node.endpoint;
        for (const std::size_t size : sizes) {
            start(size, [&](Bytes bytes, auto options) { return endpoint.send(peer(1), bytes, options); });
            start(size,
                  [&](Bytes bytes, auto options) { return endpoint.write(peer(1), bytes, at(8), options); });
            start(size,
                  [&](Bytes bytes, auto options) { return endpoint.read(peer(1), bytes, at(8), options); });
        }
        start(8, [&](Bytes bytes, auto options) {
            return endpoint.atomic(peer(1), {.operand = bytes, .result = bytes}, at(0), options);
        });
        for (const Completion& ended : collect(node, buffers.size()))
            EXPECT_EQ(ended.status, Status::expired);

        for (Buffer& buffer : buffers) std::ranges::fill(buffer, std::byte{0xee});
        node.host.resume(1);
        node.send_pattern(1, 0, 0, {.tag = 0, .fence = true});
        greet(node, 1);
        for (const Buffer& buffer : buffers) EXPECT_EQ(buffer, Buffer(buffer.size(), std::byte{0xee}));
    };
    const auto target = [&](Node& node) {
        Buffer memory(8 + large);
        const MemoryRegion region = expose(node.domain, memory);
        greet(node, 0);
        node.receive_pattern(0, 0, {.tag = 0});
        EXPECT_FALSE(node.endpoint.peek({.tag = large}).has_value());
        for (const std::size_t size : sizes) {
            if (node.endpoint.peek({.tag = size})) node.receive_pattern(size, size, {.tag = size});
        }
        greet(node, 0);
    };
    run_nodes({initiator, target});
}

TEST(Deadlines, AMatchedReceiveIsAbortedAndItsSenderLearnsOfIt) {
    const auto receiver = [](Node& node) {
        Buffer buffer(large);
        await_unexpected(node, 1);
        node.host.stop(1);
        // In two parts it cannot be read by RDMA, so it needs the sender.
        const std::array<Bytes, 2> parts{Bytes(buffer).first(1), Bytes(buffer).subspan(1)};
        ASSERT_EQ(node.endpoint.receive(parts, {.context = context(0)}), Status::ok);
        EXPECT_EQ(node.endpoint.cancel(context(0)), Status::no_message);
        EXPECT_EQ(node.endpoint.abort(context(0)), Status::ok);
        EXPECT_EQ(node.next().status, Status::cancelled);
        node.host.resume(1);
        greet(node, 1);
        EXPECT_EQ(buffer, Buffer(large));
    };
    const auto sender = [](Node& node) {
        const Buffer message = pattern(large, 1);
        node.post_send(0, message, {.level = Level::delivery});
        EXPECT_EQ(node.next().status, Status::peer_cancelled);
        greet(node, 0);
    };
    run_nodes({receiver, sender});
}

TEST(Deadlines, AbortingAPeerSparesTheOthers) {
    const auto aborter = [](Node& node) {
        const Buffer message = pattern(large, 1);
        await_unexpected(node, 1);
        for (const int other : {1, 2}) {
            node.post_send(other, message, {.context = context(2 * other - 2)});
            node.post_receive({}, {.tag = 5, .from = peer(other), .context = context(2 * other - 1)});
        }
        EXPECT_EQ(node.endpoint.abort(peer(1)), Status::ok);
        EXPECT_EQ(node.endpoint.abort(peer(3)), Status::unknown_peer);
        for (const Completion& ended : collect(node, 2)) EXPECT_EQ(ended.status, Status::cancelled);
        node.host.notify(2);
        node.complete(2);
        node.host.await(1);
        greet(node, 1);
    };
    const auto aborted = [](Node& node) {
        const Buffer message(large);
        node.post_send(0, message);
        EXPECT_EQ(node.next().status, Status::peer_cancelled);
        node.host.notify(0);
        greet(node, 0);
    };
    const auto spared = [](Node& node) {
        node.host.await(0);
        node.receive_pattern(large, 1);
        node.send_pattern(0, 0, 0, {.tag = 5});
    };
    run_nodes({aborter, aborted, spared});
}

TEST(Deadlines, AFailedSendFailsReceivesAndProbesOfAPeerThatWasNeverHeard) {
    const auto survivor = [](Node& node) {
        node.host.kill(1);
        Arrival arrival;
        EXPECT_EQ(node.endpoint.probe({.from = peer(1)}, arrival), Status::no_message);
        node.post_receive({}, {.from = peer(1), .context = context(0)});
        node.post_send(1, {}, {.context = context(1)});
        for (const Completion& ended : collect(node, 2)) EXPECT_TRUE(is_peer_failure(ended.status));
        EXPECT_TRUE(is_peer_failure(node.endpoint.probe({.from = peer(1)}, arrival)));
        EXPECT_TRUE(is_peer_failure(outcome(node.queue, node.endpoint.receive(Bytes{}, {.from = peer(1)}))));
    };
    run_nodes({survivor, [](Node& node) { node.host.await(0); }}, impatient);
}

TEST(Deadlines, AProbeGivesAPeersMessagesAndThenItsDeath) {
    const auto survivor = [](Node& node) {
        node.host.await(1);
        node.host.kill(1);
        Arrival arrival;
        Status status{};
        const auto has_news = [&] {
            return (status = node.endpoint.probe({.from = peer(1)}, arrival)) != Status::no_message;
        };
        node.until(has_news);
        EXPECT_EQ(std::pair(status, arrival.length), std::pair(Status::ok, small));
        node.receive_pattern(small, 1);
        node.until(has_news);
        EXPECT_TRUE(is_peer_failure(status));
    };
    const auto victim = [](Node& node) {
        node.send_pattern(0, small, 1, {.level = Level::delivery});
        node.host.notify(0);
        node.host.await(0);
    };
    run_nodes({survivor, victim}, impatient);
}

}  // namespace
}  // namespace braid::test
