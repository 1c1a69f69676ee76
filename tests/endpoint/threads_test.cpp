// Threading::safe: any thread may make any call at any time. `tsan` runs these under ThreadSanitizer.
#include <atomic>
#include <thread>

#include "tests/endpoint/scene.hpp"
#include "tests/support/endpoints.hpp"

namespace braid::test {
namespace {

const Scene threaded{.threading = Threading::safe};

void in_threads(std::size_t count, const std::function<void(std::size_t)>& work) {
    std::vector<std::jthread> threads;
    threads.reserve(count);
    for (std::size_t index = 0; index < count; ++index) threads.emplace_back(work, index);
}

TEST(Threads, EachFlushCoversTheThreadsOwnReadsAndWrites) {
    constexpr std::size_t threads = 8;
    constexpr std::size_t rounds = 24;
    constexpr std::size_t pieces = 3;
    constexpr std::size_t area = pieces * 30'000;
    const auto initiator = [](Node& node, Bytes target) {
        std::atomic<std::size_t> refusals = 0;
        const auto post = [&](const std::function<Status()>& attempt) {
            node.post([&] {
                const Status status = attempt();
                if (status == Status::again) ++refusals;
                return status;
            });
        };
        in_threads(threads, [&](std::size_t thread) {
            const std::size_t write_start = 2 * thread * area;
            const std::size_t read_start = write_start + area;
            for (std::size_t round = 0; round < rounds; ++round) {
                const std::size_t size = round % 4 == 0 ? area / pieces : 8 + 100 * round;
                const std::uint64_t seed = round * threads + thread;
                const Buffer source = pattern(pieces * size, seed);
                Buffer sink(source.size());
                fill_pattern(target.subspan(read_start, sink.size()), ~seed);
                const PostOptions options{.level = static_cast<Level>(round % 3), .quiet = true};
                for (std::size_t offset = 0; offset < source.size(); offset += size) {
                    const ConstBytes from = ConstBytes(source).subspan(offset, size);
                    const Bytes into = Bytes(sink).subspan(offset, size);
                    post([&] { return node.endpoint.read(peer(1), into, at(read_start + offset), options); });
                    post([&] {
                        return node.endpoint.write(peer(1), from, at(write_start + offset), options);
                    });
                }
                ASSERT_EQ(thread % 2 == 0 ? node.endpoint.flush(patience())
                                          : node.endpoint.flush(peer(1), patience()),
                          Status::ok);
                ASSERT_TRUE(has_pattern(target.subspan(write_start, source.size()), seed));
                ASSERT_TRUE(has_pattern(sink, ~seed));
            }
        });
        EXPECT_GT(refusals, threads * rounds / 2) << "the queue was meant to be full often";
    };
    run_against_region(2 * threads * area, initiator,
                       {.endpoint = {.transmit_depth = 4}, .threading = Threading::safe});
}

TEST(Threads, AFlushIsNotStarvedByAThreadThatNeverStopsPosting) {
    const auto initiator = [](Node& node, Bytes) {
        const Buffer source(small);
        std::atomic<std::size_t> posted = 0;
        std::jthread poster([&](const std::stop_token& stop) {
            for (; !stop.stop_requested(); ++posted) {
                node.post([&] { return node.endpoint.write(peer(1), source, at(0), {.quiet = true}); });
            }
        });
        for (std::size_t round = 0; round < 20; ++round) {
            while (posted < 100 * round) std::this_thread::sleep_for(100us);
            ASSERT_EQ(node.endpoint.flush(patience()), Status::ok);
        }
        poster = {};
        EXPECT_EQ(node.endpoint.flush(patience()), Status::ok);
    };
    run_against_region(small, initiator, {.endpoint = {.transmit_depth = 64}, .threading = Threading::safe});
}

TEST(Threads, AFlushDoesNotWaitForWhatIsPostedAfterIt) {
    const auto sender = [](Node& node) {
        const Buffer message = pattern(large, 1);
        node.post_send(1, message, {.tag = 1});
        std::atomic<bool> flushing = false;
        const std::jthread latecomer([&] {
            while (!flushing) std::this_thread::sleep_for(1ms);
            std::this_thread::sleep_for(scaled(200ms));
            node.post_send(1, message, {.tag = 2});
        });
        flushing = true;
        EXPECT_EQ(node.endpoint.flush(patience()), Status::ok);
        node.host.notify(1);
        node.complete(2);
    };
    const auto receiver = [](Node& node) {
        await_unexpected(node, 2);
        node.receive_pattern(large, 1, {.tag = 1});
        node.host.await(0);
        node.receive_pattern(large, 1, {.tag = 2});
    };
    run_nodes({sender, receiver}, threaded);
}

TEST(Threads, EachSleepsOnAQueueOfItsOwnInOneDomain) {
    // Whichever thread happens to watch the links must wake the others.
    constexpr std::size_t threads = 3;
    const auto role = [](Node& node) {
        const int other = 1 - node.host.index();
        std::vector<CompletionQueue> queues;
        std::vector<Endpoint> endpoints;
        std::vector<PeerId> partners;
        for (std::size_t thread = 0; thread < threads; ++thread) {
            endpoints.emplace_back(node.table, queues.emplace_back(node.domain));
            partners.push_back(node.table.insert(node.host.exchange(endpoints.back().address())[other]));
        }
        in_threads(threads, [&](std::size_t thread) {
            for (std::size_t round = 0; round < 60; ++round) {
                const bool sending = static_cast<int>(round % 2) == other;
                const std::size_t size = assorted_sizes[round % 5];
                Buffer buffer = sending ? pattern(size, round + thread) : Buffer(size);
                node.post([&] {
                    return sending ? endpoints[thread].send(partners[thread], buffer)
                                   : endpoints[thread].receive(buffer);
                });
                const Clock::time_point deadline = Clock::now() + patience();
                ASSERT_EQ(queues[thread].next(patience()).status, Status::ok);
                ASSERT_LT(Clock::now(), deadline);
                ASSERT_TRUE(has_pattern(buffer, round + thread));
            }
        });
    };
    run_nodes(2, role, {.progress = Progress::manual, .threading = Threading::safe});
}

TEST(Threads, ShareOneQueueWhileTheTableAndRegionsChange) {
    constexpr std::size_t threads = 4;
    constexpr std::size_t count = 300;
    const auto role = [](Node& node) {
        const int other = 1 - node.host.index();
        std::vector<std::atomic<int>> endings(2 * threads * count);
        std::vector<std::uint64_t> values(threads * count);
        in_threads(threads, [&](std::size_t thread) {
            for (std::size_t i = thread * count; i < (thread + 1) * count; ++i) {
                node.post_receive(bytes_of(values[i]), {.tag = thread, .context = context(2 * i)});
                node.post_send(other, bytes_of(i),
                               {.tag = thread, .context = context(2 * i + 1), .copy = true});
                if (i % 20 != 0) continue;
                std::uint64_t scratch = 0;
                const MemoryRegion region(node.domain, bytes_of(scratch));
                EXPECT_EQ(node.table.remove(node.table.insert(node.addresses[other])), Status::ok);
            }
            for (std::size_t i = 0; i < 2 * count; ++i) ++endings.at(number_of(node.complete()));
        });
        for (const std::atomic<int>& ended : endings) ASSERT_EQ(ended, 1);
        for (std::size_t i = 0; i < values.size(); ++i) ASSERT_EQ(values[i], i);
    };
    run_nodes(2, role, threaded);
}

TEST(Threads, ASleeperWakesForAnotherThreadsPushAddCancelAndPost) {
    const auto role = [](Node& node) {
        Counter counter(node.domain);
        const auto soon = [](const std::function<void()>& action) {
            return std::jthread([action] {
                std::this_thread::sleep_for(5ms);
                action();
            });
        };
        const Clock::time_point deadline = Clock::now() + patience();
        std::jthread other = soon([&] { node.queue.push({}); });
        node.complete();
        other = soon([&] { counter.add({.successes = 1}); });
        EXPECT_EQ(counter.wait(1, patience()), Status::ok);
        node.post_receive({}, {.context = context(0)});
        other = soon([&] { node.endpoint.cancel(context(0)); });
        EXPECT_EQ(node.next().status, Status::cancelled);
        node.post_receive({});
        other = soon([&] { node.post_send(0, {}, {.more = true}); });
        node.complete(2);
        EXPECT_LT(Clock::now(), deadline);
    };
    run_nodes(1, role, {.progress = Progress::manual, .threading = Threading::safe});
}

TEST(Threads, APollerThatNeverRestsLetsOthersIn) {
    const auto initiator = [](Node& node, Bytes target) {
        const std::jthread poller([&](const std::stop_token& stop) {
            while (!stop.stop_requested()) node.domain.poll();
        });
        for (std::uint64_t round = 0; round < 50; ++round) {
            const Buffer source = pattern(small, round);
            node.post([&] { return node.endpoint.write(peer(1), source, at(0), {.quiet = true}); });
            ASSERT_EQ(node.endpoint.flush(patience()), Status::ok);
            ASSERT_TRUE(has_pattern(target, round));
        }
    };
    run_against_region(small, initiator, threaded);
}

TEST(Threads, CloseEndsAnotherThreadsFlush) {
    const auto closer = [](Node& node) {
        const Buffer unmatched(large);
        node.post_send(1, unmatched);
        const std::jthread flusher([&] {
            const Status status = node.endpoint.flush(patience());
            EXPECT_TRUE(status == Status::cancelled || status == Status::closed) << status;
        });
        std::this_thread::sleep_for(10ms);
        EXPECT_EQ(node.endpoint.close().size(), 1U);
    };
    run_hosts(2, [&](Host& host) {
        Node node(host, {}, threaded.domain());
        if (host.index() == 0) closer(node);
        host.barrier();
    });
}

TEST(Threads, EachMayHaveASingleThreadedDomain) {
    run_hosts(1, [](Host&) {
        in_threads(3, [](std::size_t thread) {
            LoneEndpoint lone(Domain{});
            const Buffer message = pattern(large, thread);
            Buffer buffer(large);
            ASSERT_EQ(lone.endpoint.send(lone.table.insert(lone.endpoint.address()), message), Status::ok);
            ASSERT_EQ(lone.endpoint.receive(buffer), Status::ok);
            std::this_thread::sleep_for(thread * 8ms);
            for (int i = 0; i < 2; ++i) ASSERT_EQ(lone.queue.next(patience()).status, Status::ok);
            EXPECT_TRUE(has_pattern(buffer, thread));
        });
    });
}

}  // namespace
}  // namespace braid::test
