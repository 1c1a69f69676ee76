// Close lingers: it loses nothing that can be delivered, and tells both ends about the rest.
#include <algorithm>

#include "tests/endpoint/scene.hpp"

namespace braid::test {
namespace {

void close_and_exit(Node& node) {
    EXPECT_TRUE(node.endpoint.close(scaled(2s)).empty());
    Host::exit();
}

TEST(Close, ASenderInjectsClosesAndExitsAtOnce) {
    constexpr std::size_t count = 200;
    const auto sender = [](Node& node) {
        for (std::size_t i = 0; i < count; ++i) {
            node.post([&] { return node.endpoint.inject(peer(1), pattern(20 * i, i)); });
        }
        close_and_exit(node);
    };
    const auto prompt = [](Node& node) {
        for (std::size_t i = 0; i < count; ++i) node.receive_pattern(20 * i, i, {.from = peer(0)});
    };
    const auto late = [&](Node& node) {
        node.host.await_exit(0);
        prompt(node);
    };
    run_nodes({sender, prompt});
    run_nodes({sender, late});
}

TEST(Close, TheDestructorDeliversToo) {
    run_hosts(2, [](Host& host) {
        Node node(host);
        for (std::size_t i = 0; i < 50; ++i) {
            if (host.index() == 0)
                node.post_send(1, pattern(small, i), {.level = Level::inject, .copy = true});
            if (host.index() == 1) node.receive_pattern(small, i);
        }
    });
}

TEST(Close, AReceiverExitsRightAfterItsLastReceive) {
    for (const std::size_t size : {small, std::size_t{20'000}, large}) {
        for (const Level level : {Level::transmit, Level::delivery}) {
            const auto sender = [&](Node& node) { node.send_pattern(1, size, 1, {.level = level}); };
            const auto receiver = [&](Node& node) {
                node.receive_pattern(size, 1);
                close_and_exit(node);
            };
            run_nodes({sender, receiver}, {.progress = Progress::manual});
        }
    }
}

TEST(Close, ATargetThatNeverReceivesFailsTheSend) {
    for (const bool says_goodbye : {true, false}) {
        const auto sender = [&](Node& node) {
            const Buffer message(mib);
            node.post_send(1, message);
            ASSERT_EQ(node.queue.wait(patience()), Status::ok);
            const Failure failure = node.queue.take_failure().value();
            EXPECT_TRUE(is_peer_failure(failure.completion.status));
            EXPECT_TRUE(!says_goodbye || failure.completion.status == Status::peer_closed);
            EXPECT_EQ(failure.completion.peer, peer(1));
            EXPECT_EQ(failure.address, node.addresses[1]);
        };
        const auto target = [&](Node& node) {
            await_unexpected(node, 1);
            if (says_goodbye) node.endpoint.close();
            Host::exit();
        };
        run_nodes({sender, target}, {.peer_timeout = short_timeout()});
    }
}

TEST(Close, MessagesThatArrivedComeBeforeTheNews) {
    const auto leaver = [](Node& node) {
        node.host.await(1);
        node.send_pattern(1, small, 1, {.tag = 1});
        close_and_exit(node);
    };
    const auto stayer = [](Node& node) {
        node.post_receive({}, {.tag = 2, .from = peer(0), .context = context(0)});
        node.post_receive({}, {.tag = 2, .context = context(1)});
        node.host.notify(0);
        const Completion directed = node.next();
        EXPECT_EQ(directed.status, Status::peer_closed);
        EXPECT_EQ(directed.context, context(0));
        node.receive_pattern(small, 1, {.tag = 1, .from = peer(0)});

        // Whatever is directed at it from now on fails, at once or by a completion.
        EXPECT_EQ(outcome(node.queue, node.endpoint.receive(Bytes(), {.from = peer(0)})),
                  Status::peer_closed);
        EXPECT_EQ(outcome(node.queue, node.endpoint.send(peer(0), ConstBytes())), Status::peer_closed);
        EXPECT_EQ(outcome(node.queue, node.endpoint.read(peer(0), Bytes(), at(0))), Status::peer_closed);
        EXPECT_EQ(node.endpoint.cancel(context(1)), Status::ok) << "a wildcard receive outlives any peer";
        node.next();
    };
    run_nodes({leaver, stayer});
}

TEST(Close, ReturnsWhatItWithdrewAndWritesNoCompletion) {
    const auto closer = [](Node& node) {
        const Buffer unmatched = pattern(large, 1);
        Buffer buffer(small);
        node.post_receive(buffer, {.context = context(0)});
        node.post_send(1, unmatched, {.tag = 1, .context = context(1)});
        node.post_send(1, {}, {.tag = 2, .context = context(2), .quiet = true});
        std::vector<Failure> failures = node.endpoint.close(scaled(2s));
        std::ranges::sort(failures, {}, [](const Failure& failure) { return number_of(failure.completion); });
        ASSERT_EQ(failures.size(), 2U);
        for (std::size_t i = 0; i < failures.size(); ++i) {
            EXPECT_EQ(number_of(failures[i].completion), i);
            EXPECT_EQ(failures[i].completion.status, Status::cancelled);
        }
        EXPECT_EQ(failures[1].address, node.addresses[1]);

        EXPECT_EQ(node.endpoint.send(peer(1), ConstBytes()), Status::closed);
        EXPECT_EQ(node.endpoint.receive(buffer), Status::closed);
        EXPECT_EQ(node.endpoint.flush(0s), Status::closed);
        EXPECT_FALSE(node.endpoint.peek({}));
        EXPECT_TRUE(node.endpoint.close().empty());
        EXPECT_FALSE(node.endpoint.statistics().links.empty());
        node.host.notify(1);
    };
    const auto other = [](Node& node) {
        node.host.await(0);
        node.receive_pattern(0, 0, {.tag = 2});
        Buffer buffer(large);
        const Status posted = node.endpoint.receive(buffer, {.tag = 1, .from = peer(0)});
        EXPECT_EQ(outcome(node.queue, posted), Status::peer_closed);
    };
    run_nodes({closer, other});
}

TEST(Close, GivesUpOnAPeerThatStandsStill) {
    const auto closer = [](Node& node) {
        greet(node, 1);
        node.host.await(1);
        node.host.stop(1);
        node.post_send(1, {}, {.context = context(0), .level = Level::delivery});
        const Clock::time_point start = Clock::now();
        const std::vector<Failure> failures = node.endpoint.close(50ms);
        EXPECT_LT(Clock::now() - start, scaled(1500ms));
        ASSERT_EQ(failures.size(), 1U);
        EXPECT_EQ(failures[0].completion.context, context(0));
        node.host.kill(1);
    };
    const auto frozen = [](Node& node) {
        greet(node, 0);
        node.host.notify(0);
        node.host.await(0);
    };
    run_nodes({closer, frozen});
}

TEST(Close, NoBufferIsTouchedAfterwards) {
    constexpr std::size_t size = 8 * mib;
    const auto closer = [](Node& node) {
        Buffer memory(4 * size);
        const auto part = [&](std::size_t index) { return Bytes(memory).subspan(index * size, size); };
        fill_pattern(part(2), 1);
        const MemoryRegion region = expose(node.domain, part(3));
        node.host.barrier();
        node.post_receive(part(0), {.quiet = true});
        node.post([&] { return node.endpoint.read(peer(1), part(1), at(0), {.quiet = true}); });
        node.post_send(1, part(2), {.quiet = true});
        node.until([&] { return memory[0] != std::byte{0}; });
        node.endpoint.close(0s);
        fill_pattern(memory, 2);
        node.host.await(1);
        EXPECT_TRUE(has_pattern(memory, 2));
    };
    const auto other = [](Node& node) {
        Buffer source = pattern(size, 1);
        Buffer buffer(size);
        const MemoryRegion region = expose(node.domain, source);
        node.host.barrier();
        node.post_receive(buffer, {.from = peer(0), .context = context(0)});
        node.post_send(0, source, {.context = context(1)});
        node.post([&] { return node.endpoint.write(peer(0), source, at(0), {.context = context(2)}); });
        if (collect(node, 3)[0].status == Status::ok) {
            EXPECT_TRUE(has_pattern(buffer, 1)) << "the send buffer was read after close";
        }
        node.host.notify(0);
    };
    run_nodes({closer, other}, {.progress = Progress::manual, .peer_timeout = short_timeout()});
}

TEST(Close, BothEndsAtOnceDoNotWaitForEachOther) {
    run_nodes(2, [](Node& node) {
        const int other = 1 - node.host.index();
        greet(node, other);
        const Buffer unmatched(large);
        node.post_send(other, unmatched, {.quiet = true});
        node.host.barrier();
        const Clock::time_point deadline = Clock::now() + patience();
        const std::size_t returned = node.endpoint.close(patience()).size();
        EXPECT_LT(Clock::now(), deadline);
        EXPECT_EQ(returned + (node.queue.take_failure() ? 1 : 0), 1U);
    });
}

TEST(Close, BothEndsWithdrawSendsThatTheOtherHasJustMatched) {
    const auto role = [](Node& node) {
        const Buffer message(large);
        Buffer buffer(large);
        node.post_send(1 - node.host.index(), message, {.quiet = true});
        await_unexpected(node, 1);
        node.poll_while_waiting();
        node.host.barrier();
        node.host.while_waiting(nullptr);
        node.host.barrier();
        node.post_receive(buffer, {.quiet = true});
        const Clock::time_point deadline = Clock::now() + patience();
        node.endpoint.close(patience());
        EXPECT_LT(Clock::now(), deadline);
        while (node.queue.take_failure()) continue;
    };
    run_nodes(2, role, {.progress = Progress::manual});
}

TEST(Close, HandlesMayGoInAnyOrder) {
    run_hosts(1, [](Host&) {
        Buffer memory(small);
        std::optional<Domain> domain(std::in_place);
        std::optional<AddressTable> table(std::in_place, *domain);
        std::optional<CompletionQueue> queue(std::in_place, *domain);
        std::optional<Counter> counter(std::in_place, *domain);
        MemoryRegion region = expose(*domain, memory);
        region.count_writes(*counter);
        WaitSet set;
        set.add(*queue);
        Endpoint first(*table, *queue, {.counters = {.write = &*counter}});
        const PeerId self = table->insert(first.address());
        Endpoint moved = std::move(first);
        domain.reset();
        table.reset();
        queue.reset();
        counter.reset();
        ASSERT_EQ(moved.write(self, pattern(small, 1), at(0), {.copy = true}), Status::ok);
        EXPECT_EQ(moved.flush(patience()), Status::ok);
        EXPECT_TRUE(has_pattern(memory, 1));
    });
}

}  // namespace
}  // namespace braid::test
