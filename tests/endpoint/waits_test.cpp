// Every way of sleeping wakes for work, moves the transfers it waits for, and costs nothing when idle.
#include <poll.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "tests/endpoint/scene.hpp"

namespace braid::test {
namespace {

enum class Way : std::uint8_t {
    queue,
    counter,
    wait_set,
    epoll_on_queue,
    epoll_on_counter,
    epoll_on_wait_set
};
constexpr const char* way_names[] = {"Queue",        "Counter",        "WaitSet",
                                     "EpollOnQueue", "EpollOnCounter", "EpollOnWaitSet"};

/// A node that waits for its sends and receives in one way only.
class Sleeper {
public:
    Sleeper(Host& host, Way way, Domain domain)
        : way_(way), counter_(domain), node_(host, {.counters = {&counter_, &counter_}}, std::move(domain)) {
        set_.add(node_.queue);
        if (way < Way::epoll_on_queue) return;
        const int descriptor = way == Way::epoll_on_queue     ? node_.queue.descriptor()
                               : way == Way::epoll_on_counter ? counter_.descriptor()
                                                              : set_.descriptor();
        epoll_event event{.events = EPOLLIN, .data = {}};
        EXPECT_EQ(::epoll_ctl(epoll_, EPOLL_CTL_ADD, descriptor, &event), 0);
    }
    ~Sleeper() { ::close(epoll_); }

    Node& node() { return node_; }

    /// Whether one more operation succeeded. No sleep is shorter than what is left of the timeout.
    bool sleep(std::chrono::milliseconds timeout) {
        const Clock::time_point deadline = Clock::now() + timeout;
        while (Clock::now() < deadline) {
            const bool counted = way_ != Way::epoll_on_counter || counter_.read().successes > seen_;
            if (counted && node_.queue.next(0s).status == Status::ok) {
                ++seen_;
                return true;
            }
            sleep_once(std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()));
        }
        return false;
    }

private:
    void sleep_once(std::chrono::milliseconds timeout) {
        Status prepared = Status::again;
        switch (way_) {
        case Way::queue: node_.queue.wait(timeout); break;
        case Way::counter: counter_.wait(seen_ + 1, timeout); break;
        case Way::wait_set: set_.wait(timeout); break;
        case Way::epoll_on_queue: prepared = node_.queue.prepare_wait(); break;
        case Way::epoll_on_counter: prepared = counter_.prepare_wait(); break;
        case Way::epoll_on_wait_set: prepared = set_.prepare_wait(); break;
        }
        epoll_event event{};
        if (prepared == Status::ok && timeout > 0ms) ::epoll_wait(epoll_, &event, 1, timeout.count());
    }

    Way way_;
    Counter counter_;
    Node node_;
    WaitSet set_;
    int epoll_ = ::epoll_create1(EPOLL_CLOEXEC);
    std::uint64_t seen_ = 0;
};

void bounce(Sleeper& sleeper, std::size_t size, std::size_t rounds) {
    Node& node = sleeper.node();
    Buffer buffer(size);
    for (std::size_t round = 0; round < rounds; ++round) {
        const bool sending = static_cast<int>(round % 2) == node.host.index();
        if (sending) {
            // The pauses vary, so that messages meet the peer at every stage of falling asleep.
            std::this_thread::sleep_for(round * 3us);
            fill_pattern(buffer, round);
            node.post_send(1 - node.host.index(), buffer);
        } else {
            node.post_receive(buffer);
        }
        ASSERT_TRUE(sleeper.sleep(patience()))
            << "slept through round " << round << " of " << size << " bytes";
        ASSERT_TRUE(has_pattern(buffer, round));
    }
}

class Sleeping : public testing::TestWithParam<std::tuple<int, Progress>> {};

TEST_P(Sleeping, FinishesTransfersWithoutWaitingForItsTimeout) {
    const auto way = static_cast<Way>(std::get<int>(GetParam()));
    const Scene scene{.progress = std::get<Progress>(GetParam())};
    run_hosts(2, [&](Host& host) {
        Sleeper sleeper(host, way, scene.domain());
        bounce(sleeper, 3 * mib, 2);
        bounce(sleeper, small, 60);
    });
}

std::string name_of(const testing::TestParamInfo<Sleeping::ParamType>& info) {
    const bool manual = std::get<Progress>(info.param) == Progress::manual;
    return way_names[std::get<int>(info.param)] +
           std::string(manual ? "WithoutProgressThread" : "WithProgressThread");
}

INSTANTIATE_TEST_SUITE_P(Waits, Sleeping,
                         testing::Combine(testing::Range(0, static_cast<int>(std::size(way_names))),
                                          testing::Values(Progress::automatic, Progress::manual)),
                         name_of);

TEST(Waits, IdleCostsUnderOnePercentOfACore) {
    for (const Progress progress : {Progress::automatic, Progress::manual}) {
        run_hosts(4, [&](Host& host) {
            const std::chrono::milliseconds window = scaled(400ms);
            Sleeper sleeper(host, static_cast<Way>(host.index()), Scene{.progress = progress}.domain());
            const int partner = host.index() ^ 1;
            sleeper.node().post_receive({});
            sleeper.node().post_send(partner, {});
            sleeper.node().post_receive({}, {.from = peer(partner)});
            ASSERT_TRUE(sleeper.sleep(patience()) && sleeper.sleep(patience()));
            EXPECT_FALSE(sleeper.sleep(30ms));
            // On a lossy link, the first window may include resends of the greeting.
            std::chrono::nanoseconds used = window;
            for (int attempt = 0; attempt < 3 && used >= window / 100; ++attempt) {
                const auto start = cpu_time(CLOCK_PROCESS_CPUTIME_ID);
                EXPECT_FALSE(sleeper.sleep(window));
                used = cpu_time(CLOCK_PROCESS_CPUTIME_ID) - start;
            }
            EXPECT_LT(used.count(), std::chrono::nanoseconds(window).count() / 100)
                << way_names[host.index()];
            host.barrier();
        });
    }
}

TEST(Waits, ATimeoutIsKeptEvenWhenSignalsArrive) {
    run_nodes(1, [](Node& node) {
        Counter counter(node.domain);
        WaitSet set;
        set.add(counter);
        struct sigaction action{};
        action.sa_handler = [](int) {};
        ::sigaction(SIGALRM, &action, nullptr);
        const itimerval often{.it_interval = {0, 2000}, .it_value = {0, 2000}};
        ::setitimer(ITIMER_REAL, &often, nullptr);
        const Clock::time_point start = Clock::now();
        EXPECT_EQ(node.queue.wait(10ms), Status::timed_out);
        EXPECT_EQ(counter.wait(1, 10ms), Status::timed_out);
        EXPECT_EQ(set.wait(10ms), Status::timed_out);
        EXPECT_GE(Clock::now() - start, 30ms);
        EXPECT_EQ(node.queue.wait(-1s), Status::timed_out);
    });
}

TEST(Waits, InterruptEndsTheCurrentWaitOrTheNext) {
    for (const Threading threading : {Threading::single, Threading::safe}) {
        const auto role = [](Node& node) {
            node.queue.interrupt();
            EXPECT_EQ(node.queue.wait(forever), Status::interrupted);
            EXPECT_EQ(node.queue.wait(1ms), Status::timed_out);
            for (int round = 0; round < 50; ++round) {
                const std::jthread other([&] {
                    std::this_thread::sleep_for(round * 10us);
                    node.queue.interrupt();
                });
                ASSERT_EQ(node.queue.next(patience()).status, Status::interrupted);
            }
        };
        run_nodes(1, role, {.threading = threading});
    }
}

TEST(Waits, InterruptWorksWhenTheProcessIsOutOfDescriptors) {
    run_nodes(1, [](Node& node) {
        Counter counter(node.domain);
        EXPECT_EQ(counter.wait(1, 5ms), Status::timed_out);  // Opens the descriptors for sleeping.
        rlimit limit{};
        ::getrlimit(RLIMIT_NOFILE, &limit);
        limit.rlim_cur = 256;
        ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &limit), 0);
        while (::dup(STDERR_FILENO) >= 0) continue;

        EXPECT_TRUE(mentions(error_of([&] { counter.descriptor(); }), "ulimit"));
        const Clock::time_point deadline = Clock::now() + patience();
        const std::jthread other([&] {
            std::this_thread::sleep_for(20ms);
            node.queue.interrupt();
        });
        EXPECT_EQ(node.queue.wait(patience()), Status::interrupted);
        EXPECT_LT(Clock::now(), deadline);
    });
}

bool is_readable(int descriptor, std::chrono::milliseconds timeout) {
    pollfd entry{.fd = descriptor, .events = POLLIN, .revents = 0};
    return ::poll(&entry, 1, static_cast<int>(timeout.count())) == 1;
}

TEST(Waits, TheDescriptorWakesAndGoesQuietAgain) {
    run_nodes(1, [](Node& node) {
        const int descriptor = node.queue.descriptor();
        for (int round = 0; round < 3; ++round) {
            node.until(
                [&] { return node.queue.prepare_wait() == Status::ok && !is_readable(descriptor, 0ms); });
            ASSERT_EQ(node.queue.push({}), Status::ok);
            EXPECT_TRUE(is_readable(descriptor, patience()));
            EXPECT_EQ(node.queue.prepare_wait(), Status::again);
            node.complete();
        }
    });
}

TEST(Waits, AWaitSetMovesSeveralDomains) {
    const Scene scene{.progress = Progress::manual};
    run_hosts(1, [&](Host& host) {
        Node from(host, {}, scene.domain());
        Node to(host, {}, scene.domain());
        Counter counter(to.domain);
        WaitSet set;
        set.add(from.queue);
        set.add(to.queue);
        set.add(counter);
        const Buffer message = pattern(large, 1);
        Buffer buffer(large);
        ASSERT_EQ(from.table.insert(to.endpoint.address()), peer(1));
        from.post_send(1, message, {.quiet = true});
        to.post_receive(buffer);
        ASSERT_EQ(set.wait(patience()), Status::ok);
        EXPECT_TRUE(has_pattern(buffer, 1));

        set.remove(to.queue);
        EXPECT_EQ(set.wait(5ms), Status::timed_out);
        counter.add({.successes = 1});
        EXPECT_EQ(set.wait(patience()), Status::ok);
        EXPECT_EQ(set.wait(1ms), Status::timed_out);
        from.until([&] {
            to.domain.poll();
            return from.endpoint.statistics().packets_in_flight +
                       to.endpoint.statistics().packets_in_flight ==
                   0;
        });
    });
}

}  // namespace
}  // namespace braid::test
