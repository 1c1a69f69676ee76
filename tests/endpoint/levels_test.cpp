// What a completion promises at each level, and what a fence and a flush add.
#include <algorithm>

#include "tests/endpoint/scene.hpp"

namespace braid::test {
namespace {

TEST(Levels, AtInjectTheBufferMayBeOverwritten) {
    const auto sender = [](Node& node) {
        node.host.await(1);
        for (const std::size_t size : assorted_sizes) {
            Buffer buffer = pattern(size, 1);
            node.post_send(1, buffer, {.level = Level::inject});
            node.complete();
            fill_pattern(buffer, 2);
            node.post([&] {
                return node.endpoint.write(peer(1), buffer, at(0), {.data = 0, .level = Level::inject});
            });
            node.complete();
            fill_pattern(buffer, 3);
            node.host.await(1);
        }
    };
    const auto receiver = [](Node& node) {
        Buffer memory(large);
        const MemoryRegion region = expose(node.domain, memory);
        node.host.notify(0);
        for (const std::size_t size : assorted_sizes) {
            Buffer buffer(size);
            node.post_receive(buffer);
            node.complete(2);
            EXPECT_TRUE(has_pattern(buffer, 1));
            EXPECT_TRUE(has_pattern(Bytes(memory).first(size), 2));
            node.host.notify(0);
        }
    };
    run_nodes({sender, receiver});
}

TEST(Levels, AtTransmitTheSenderMayDieAndNothingBeforeIsLost) {
    constexpr std::size_t count = 200;
    const auto sender = [](Node& node) {
        for (std::size_t i = 0; i < count; ++i) {
            node.post([&] { return node.endpoint.inject(peer(1), pattern(3000, i)); });
        }
        node.send_pattern(1, small, count);
        node.host.kill(0);
    };
    const auto receiver = [](Node& node) {
        node.poll_while_waiting();
        node.host.await_exit(0);
        for (std::size_t i = 0; i < count; ++i) node.receive_pattern(3000, i);
        node.receive_pattern(small, count);
    };
    run_nodes({sender, receiver}, {.peer_timeout = short_timeout()});
}

TEST(Levels, AtTransmitALargeMessageIsWithItsReceiver) {
    const auto sender = [](Node& node) {
        node.send_pattern(1, 4 * large, 1);
        node.host.kill(0);
    };
    const auto receiver = [](Node& node) { node.receive_pattern(4 * large, 1); };
    run_nodes({sender, receiver}, {.peer_timeout = short_timeout()});
}

TEST(Levels, AtDeliveryAMessageIsInItsReceiveBuffer) {
    const Mapping buffer(large, Mapping::Sharing::across_fork);
    const auto sender = [&](Node& node) {
        for (const std::size_t size : assorted_sizes) {
            node.host.await(1);
            node.send_pattern(1, size, size, {.level = Level::delivery});
            EXPECT_TRUE(has_pattern(buffer.bytes().first(size), size));
            node.host.notify(1);
        }
    };
    const auto receiver = [&](Node& node) {
        for (const std::size_t size : assorted_sizes) {
            node.post_receive(buffer);
            node.host.notify(0);
            node.host.await(0);
            EXPECT_EQ(node.complete().length, size);
        }
    };
    run_nodes({sender, receiver});
}

TEST(Levels, DeliveryDoesNotWaitForAMatch) {
    const auto sender = [](Node& node) {
        node.send_pattern(1, small, 1, {.level = Level::delivery});
        node.host.notify(1);
    };
    const auto receiver = [](Node& node) {
        node.host.await(0);
        node.receive_pattern(small, 1);
    };
    run_nodes({sender, receiver});
}

TEST(Levels, DeliveryWaitsForATargetThatStandsStill) {
    run_against_region(small, [](Node& node, Bytes target) {
        for (int round = 0; round < 2; ++round) {  // Before the connection is open, and after.
            const Buffer source = pattern(small, round);
            node.host.stop(1);
            node.post(
                [&] { return node.endpoint.write(peer(1), source, at(0), {.level = Level::delivery}); });
            node.expect_silence();
            node.host.resume(1);
            node.complete();
            EXPECT_TRUE(has_pattern(target, round));
        }
    });
}

TEST(Fence, LaterOperationsSeeAllOfAnEarlierWrite) {
    run_against_region(large, [](Node& node, Bytes target) {
        for (std::uint64_t round = 0; round < 4; ++round) {
            const Buffer first = pattern(large, round);
            const Buffer second = pattern(small, round + 100);
            Buffer tail(small);
            const RemoteMemory end = at(large - small);
            node.post([&] { return node.endpoint.write(peer(1), first, at(0)); });
            node.post([&] { return node.endpoint.read(peer(1), tail, end, {.fence = true}); });
            node.post([&] { return node.endpoint.write(peer(1), second, end, {.fence = true}); });
            ASSERT_EQ(node.endpoint.flush(patience()), Status::ok);
            node.complete(3);
            EXPECT_TRUE(has_pattern(tail, round, large - small));
            EXPECT_TRUE(has_pattern(target.last(small), round + 100));
        }
    });
}

TEST(Fence, HoldsBackWhatFollowsToThatPeerOnly) {
    const auto sender = [](Node& node) {
        const Buffer unmatched = pattern(large, 1);
        node.post_send(1, unmatched, {.tag = 1});
        node.post_send(1, {}, {.tag = 2, .fence = true});
        node.post_send(1, {}, {.tag = 3});
        EXPECT_EQ(node.send_pattern(2, small, 4).peer, peer(2));
        node.host.notify(1);
        node.complete(3);
    };
    const auto fenced = [](Node& node) {
        node.host.await(0);
        await_unexpected(node, 1);
        node.expect_silence();
        EXPECT_EQ(node.endpoint.statistics().unexpected_messages, 1U);
        node.receive_pattern(large, 1, {.tag = 1});
        for (const std::uint64_t tag : {2, 3}) {
            EXPECT_EQ(node.receive_pattern(0, 0, {.tag = 0, .ignore = UINT64_MAX}).tag, tag);
        }
    };
    run_nodes({sender, fenced, [](Node& node) { node.receive_pattern(small, 4); }});
}

TEST(Flush, MakesWritesAndAtomicsOfEveryLevelVisible) {
    run_against_region(large + 11, [](Node& node, Bytes target) {
        std::uint64_t total = 0;
        const std::uint64_t one = 1;
        for (const Level level : {Level::inject, Level::transmit}) {
            for (const std::size_t size : assorted_sizes) {
                const Buffer source = pattern(size, ++total);
                const PostOptions options{.level = level, .quiet = true};
                node.post([&] { return node.endpoint.write(peer(1), source, at(8), options); });
                node.post([&] {
                    return node.endpoint.atomic(peer(1), {.operand = bytes_of(one)}, at(0), options);
                });
                ASSERT_EQ(node.endpoint.flush(peer(1), patience()), Status::ok);
                EXPECT_TRUE(has_pattern(target.subspan(8, size), total));
                EXPECT_TRUE(std::ranges::equal(target.first(8), bytes_of(total)));
            }
        }
    });
}

TEST(Flush, NeverWaitsForReceives) {
    const auto role = [](Node& node) {
        node.post_receive({}, {.from = peer(1), .context = context(0)});
        EXPECT_EQ(node.endpoint.flush(0s), Status::ok);
        EXPECT_EQ(node.endpoint.flush(peer(1), 0s), Status::ok);
        EXPECT_EQ(node.endpoint.flush(peer(7), 0s), Status::unknown_peer);
        EXPECT_EQ(node.endpoint.cancel(context(0)), Status::ok);
        node.next();
    };
    run_nodes({role, stand_by});
}

TEST(Flush, OfOnePeerIgnoresTheOthers) {
    const auto sender = [](Node& node) {
        const Buffer message = pattern(large, 1);
        node.post_send(1, message, {.quiet = true});
        node.post_send(2, message, {.quiet = true});
        EXPECT_EQ(node.endpoint.flush(peer(2), patience()), Status::ok);
        EXPECT_EQ(node.endpoint.flush(peer(1), 5ms), Status::timed_out);
        EXPECT_EQ(node.endpoint.flush(5ms), Status::timed_out);
        node.host.notify(1);
        EXPECT_EQ(node.endpoint.flush(patience()), Status::ok);
    };
    const auto prompt = [](Node& node) { node.receive_pattern(large, 1); };
    const auto late = [&](Node& node) {
        node.host.await(0);
        prompt(node);
    };
    run_nodes({sender, late, prompt});
}

TEST(Flush, ReportsAFailureOnceEvenAfterItsWriteHasCompleted) {
    run_against_region(small, [](Node& node, Bytes) {
        const Buffer source(small);
        for (const Level level : {Level::inject, Level::transmit, Level::delivery}) {
            node.post([&] { return node.endpoint.write(peer(1), source, at(1), {.level = level}); });
            node.next();
            EXPECT_EQ(node.endpoint.flush(patience()), Status::out_of_bounds);
            EXPECT_EQ(node.endpoint.flush(patience()), Status::ok);
        }
    });
}

}  // namespace
}  // namespace braid::test
