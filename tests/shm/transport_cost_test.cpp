// What the transport costs, in instructions, system calls and allocations.
#include <sys/syscall.h>

#include <algorithm>

#include "tests/shm/costs.hpp"
#include "tests/shm/fake.hpp"
#include "tests/shm/faults.hpp"
#include "tests/support/allocations.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

std::size_t cost_of_an_empty_poll(std::size_t peers, std::size_t endpoints) {
    const auto counts = count_instructions(20, [&](const auto& measure) {
        Station receiver;
        std::deque<FakeEndpoint> idle;
        for (std::size_t i = 0; i < endpoints; ++i) idle.emplace_back(receiver);
        std::deque<Station> senders(peers);
        for (Station& sender : senders) sender.endpoint.connect(receiver.endpoint.address).send_now(50);
        receiver.poll_until([&] { return receiver.endpoint.received() == 50 * peers; });
        receiver.poll_until(
            [&] { return !receiver.poll() && receiver.endpoint.counter("rings_watched") == 0; });
        measure([&] { receiver.transport->poll(); });
    });
    return std::ranges::min(counts);
}

TEST(Cost, AnEmptyPollIsTheSameWithManyIdlePeersAndEndpoints) {
    run_hosts(1, [](Host&) {
        allow_many_descriptors();
        EXPECT_EQ(cost_of_an_empty_poll(256, 1000), cost_of_an_empty_poll(1, 0));
    });
}

TEST(Cost, NeitherTrafficNorWaitingForItMakesASystemCallOrAllocates) {
    run_hosts(1, [](Host&) {
        Station receiver;
        std::deque<Station> senders(20);
        for (Station& sender : senders) {
            sender.endpoint.connect(receiver.endpoint.address);
            poll_all_until({&sender, &receiver}, [&] { return sender.endpoint.counter("rings_in") == 1; });
        }
        const auto traffic = [&] {
            for (std::size_t i = 0; i < 10'000; ++i) {
                Station& sender = senders[i % senders.size()];
                sender.endpoint.handlers[0].try_send(i % 3 == 1 ? 5000 : 44,
                                                     i % 7 == 0 ? driver::Frame::track_handled : 0);
                receiver.poll();
                sender.poll();
            }
            const auto end = steady_clock::now() + 50ms;
            while (steady_clock::now() < end) receiver.poll();
        };
        traffic();
        SystemCalls calls;
        EXPECT_EQ(calls.during(traffic), SystemCalls::Counts{});
        EXPECT_EQ(allocations_during(traffic), 0U);
        EXPECT_EQ(receiver.endpoint.received(), 30'000U);

        // A new peer is still accepted, which also shows that both counters work.
        Station newcomer;
        EXPECT_GT(allocations_during([&] { newcomer.endpoint.connect(receiver.endpoint.address); }), 0U);
        const auto admit = [&] {
            receiver.poll_until([&] { return receiver.endpoint.handlers.size() == 21; });
        };
        EXPECT_TRUE(calls.during(admit).contains(SYS_accept4));
    });
}

TEST(Cost, WithoutAioAPollerHearsNewcomersAtOneSystemCallPerTick) {
    run_hosts(1, [](Host&) {
        forbid(SYS_io_setup);
        Station receiver;
        Station sender;
        sender.endpoint.connect(receiver.endpoint.address).send_now(1);
        receiver.poll_until([&] { return receiver.endpoint.received() == 1; });
        receiver.poll_for(30ms);

        SystemCalls calls;
        const auto start = steady_clock::now();
        const auto made = calls.during([&] {
            for (int i = 0; i < 200'000; ++i) receiver.poll();
        });
        const std::size_t most_ticks = (steady_clock::now() - start) / 1ms + 2;
        EXPECT_LE(made.size(), 1U);
        for (const auto& [number, count] : made) EXPECT_LE(count, most_ticks);
    });
}

}  // namespace
}  // namespace braid::test
