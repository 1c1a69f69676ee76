// The progress thread serves the peers of a program that stops polling.
#include <poll.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "tests/endpoint/scene.hpp"

namespace braid::test {
namespace {

TEST(ProgressThread, MovesEverythingWhileNeitherEndPolls) {
    const Mapping memory(2 * large, Mapping::Sharing::across_fork);
    const Bytes received = memory.bytes().first(large);
    const Bytes written = memory.bytes().subspan(large, large);
    const auto initiator = [&](Node& node) {
        const Buffer source = pattern(large, 1);
        node.host.await(1);
        node.post_send(1, source);
        node.post([&] { return node.endpoint.write(peer(1), source, at(0), {.more = true}); });
        while (!has_pattern(received, 1) || !has_pattern(written, 1)) std::this_thread::sleep_for(2ms);
        node.host.notify(1);
        node.complete(2);
    };
    const auto target = [&](Node& node) {
        const MemoryRegion region = expose(node.domain, written);
        node.post_receive(received);
        node.host.notify(0);
        node.host.await(0);
        node.complete();
        node.until([&] { return node.endpoint.statistics().pending_operations == 0; });
    };
    run_nodes({initiator, target});
}

TEST(ProgressThread, SendsALoneMessageThatWasHeldBack) {
    const auto sender = [](Node& node) {
        for (std::uint64_t round = 0; round < 3; ++round) {
            std::this_thread::sleep_for(round * 20ms);  // Lets the progress thread fall asleep.
            node.post_send(1, pattern(small, round), {.copy = true, .quiet = true, .more = true});
            node.host.await(1);
        }
    };
    const auto receiver = [](Node& node) {
        for (std::uint64_t round = 0; round < 3; ++round) {
            node.receive_pattern(small, round);
            node.host.notify(0);
        }
    };
    run_nodes({sender, receiver});
}

TEST(ProgressThread, TakesOverWithinTenMilliseconds) {
    // A loaded machine can delay any one takeover, but not make one early: so the best of many counts.
    const auto initiator = [](Node& node) {
        Clock::duration best = Clock::duration::max();
        for (int round = 0; round < 100 && best > scaled(10ms); ++round) {
            node.host.tell(1, true);
            node.host.await(1);
            const Clock::time_point start = Clock::now();
            node.send_pattern(1, 0, 0, {.level = Level::delivery});
            best = std::min(best, Clock::now() - start);
        }
        EXPECT_LE(best, scaled(10ms));
        node.host.tell(1, false);
    };
    const auto target = [](Node& node) {
        std::size_t posted = 0;
        for (; node.host.hear<bool>(0); ++posted) {
            node.post_receive({});
            const Clock::time_point end = Clock::now() + 15ms;
            node.until([&] { return Clock::now() > end; });
            node.host.notify(0);
        }
        node.complete(posted);
    };
    run_nodes({initiator, target});
}

TEST(ProgressThread, SignalsTheDescriptorForWhatItCompletes) {
    const auto sender = [](Node& node) {
        node.host.await(1);
        node.send_pattern(1, large, 1, {.level = Level::delivery});
        node.host.notify(1);
    };
    const auto receiver = [](Node& node) {
        Buffer buffer(large);
        node.post_receive(buffer);
        pollfd entry{.fd = node.queue.descriptor(), .events = POLLIN, .revents = 0};
        node.until([&] { return node.queue.prepare_wait() == Status::ok; });
        node.host.notify(0);
        node.host.await(0);
        std::this_thread::sleep_for(20ms);
        EXPECT_EQ(::poll(&entry, 1, static_cast<int>(patience().count())), 1);
        node.complete();
        EXPECT_TRUE(has_pattern(buffer, 1));
    };
    run_nodes({sender, receiver});
}

TEST(ProgressThread, APeerThatComputesForThreeTimeoutsIsNotDead) {
    const auto waiter = [](Node& node) {
        greet(node, 1);
        const Buffer message = pattern(large, 1);
        node.post_send(1, message);
        node.post_receive({}, {.from = peer(1)});
        node.complete(2);
    };
    const auto computer = [](Node& node) {
        greet(node, 0);
        std::this_thread::sleep_for(3 * short_timeout());
        node.receive_pattern(large, 1, {.from = peer(0)});
        node.send_pattern(0, 0, 0);
    };
    run_nodes({waiter, computer}, {.peer_timeout = short_timeout()});
}

TEST(ProgressThread, HandsTheDomainBackInTheMiddleOfItsWork) {
    constexpr std::size_t rounds = 24;
    constexpr std::size_t burst = 12;
    run_nodes(2, [](Node& node) {
        const int other = 1 - node.host.index();
        for (std::size_t round = 0; round < rounds; ++round) {
            std::vector<Buffer> outgoing;
            std::vector<Buffer> incoming;
            for (std::size_t i = 0; i < burst; ++i) {
                node.post_receive(incoming.emplace_back(assorted_sizes[i % 5]));
                node.post_send(other, outgoing.emplace_back(pattern(assorted_sizes[i % 5], round + i)));
            }
            std::this_thread::sleep_for(round * 500us);
            Buffer scratch(small);
            const MemoryRegion region = expose(node.domain, scratch);
            EXPECT_EQ(node.table.remove(node.table.insert(node.addresses[other])), Status::ok);
            node.complete(2 * burst);
            for (std::size_t i = 0; i < burst; ++i) ASSERT_TRUE(has_pattern(incoming[i], round + i));
        }
    });
}

TEST(ProgressThread, OneServesAllDomainsAndTakesNoSignal) {
    run_nodes(1, [](Node& node) {
        const std::size_t threads = process_status("Threads");
        Node second(node.host);
        Node third(node.host);
        EXPECT_EQ(process_status("Threads"), threads);

        // A thread that had not blocked this signal would take it, and the process would die.
        sigset_t signals;
        ::sigemptyset(&signals);
        ::sigaddset(&signals, SIGUSR1);
        ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
        ::kill(::getpid(), SIGUSR1);
        std::this_thread::sleep_for(10ms);
        EXPECT_EQ(::sigwaitinfo(&signals, nullptr), SIGUSR1);
    });
}

TEST(ProgressThread, InManualModeNothingMovesBetweenCalls) {
    const auto sender = [](Node& node) {
        node.host.await(1);
        node.post_send(1, {}, {.level = Level::delivery});
        EXPECT_EQ(node.queue.wait(50ms), Status::timed_out);
        node.host.notify(1);
        node.complete();
    };
    const auto receiver = [](Node& node) {
        node.post_receive({});
        node.host.notify(0);
        node.host.await(0);
        node.complete();
    };
    run_nodes({sender, receiver}, {.progress = Progress::manual});
}

}  // namespace
}  // namespace braid::test
