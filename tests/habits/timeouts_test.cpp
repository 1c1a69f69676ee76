#include <atomic>
#include <thread>

#include "tests/support/node.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;
using std::chrono::hours;
using std::chrono::seconds;

static_assert(std::is_same_v<Timeout, std::chrono::nanoseconds>);
static_assert(TimeLimit(seconds::max()) == forever && TimeLimit(hours::max()) == forever);
static_assert(TimeLimit(seconds::min()) == 0s && TimeLimit() == 0s);
static_assert(TimeLimit(1.5s) == 1500ms && TimeLimit(forever - 1ns) == forever - 1ns);
static_assert(std::is_convertible_v<std::atomic<Timeout>&, TimeLimit>);
static_assert(!std::is_convertible_v<int, TimeLimit>);

// Each wait must outlast a pause. An overflow would end it at once.
TEST(Timeouts, TheLongestDurationOfAnyUnitIsForever) {
    const auto waiter = [](Host& host) {
        Node node(host);
        Counter received(node.domain);
        node.endpoint.bind(node.queue, node.queue, {.receive = &received});
        WaitSet set;
        set.add(node.queue);
        const std::vector<std::function<Status()>> waits = {
            [&] { return received.wait(1, seconds::max()); },
            [&] { return node.queue.wait(hours::max()); },
            [&] { return set.wait(std::chrono::milliseconds::max()); },
        };
        for (const auto& wait : waits) {
            node.post_receive({});
            host.notify(1);
            EXPECT_EQ(wait(), Status::ok);
            node.complete();
        }
        node.post_receive({});
        host.notify(1);
        EXPECT_EQ(node.queue.next(seconds::max()).status, Status::ok);
        host.barrier();
    };
    const auto sender = [](Host& host) {
        Node node(host);
        for (int i = 0; i < 4; ++i) {
            host.await(0);
            std::this_thread::sleep_for(30ms);
            node.post_send(0, {}, {.quiet = true});
            EXPECT_EQ(
                i % 2 == 0 ? node.endpoint.flush(seconds::max()) : node.endpoint.flush(peer(0), hours::max()),
                Status::ok);
        }
        host.barrier();
    };
    run_hosts({waiter, sender});
}

TEST(Timeouts, CloseLingersForTheLongestDuration) {
    const auto closer = [](Host& host) {
        Node node(host);
        host.stop(1);
        node.post_send(1, {}, {.copy = true, .quiet = true});
        const std::jthread later([&] {
            std::this_thread::sleep_for(100ms);
            host.resume(1);
        });
        EXPECT_TRUE(node.endpoint.close(seconds::max()).empty());
    };
    const auto receiver = [](Host& host) {
        Node node(host);
        node.post_receive({});
        node.complete();
    };
    run_hosts({closer, receiver});
}

}  // namespace
}  // namespace braid::test
