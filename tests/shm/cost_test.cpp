// What the public API costs over shared memory, in counts.
#include <sys/syscall.h>

#include <algorithm>
#include <deque>

#include "tests/shm/costs.hpp"
#include "tests/shm/faults.hpp"
#include "tests/shm/lockstep.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

class SteadyState : public testing::TestWithParam<Progress> {};

TEST_P(SteadyState, AllocatesNothingAndMakesNoSystemCallButAttach) {
    run_hosts(1, [](Host&) {
        End a(GetParam());
        End b(GetParam());
        a.table.insert(b.endpoint.address());
        b.table.insert(a.endpoint.address());
        SystemCalls calls;
        for (const std::size_t size : {8, 100, 4096, 16 << 10, 512 << 10, 1 << 20}) {
            const Buffer message = pattern(size, size);
            Buffer buffer(size);
            const bool may_attach = size > (512 << 10);
            const bool has_thread = GetParam() == Progress::automatic;
            const int trips = may_attach ? 2 : has_thread ? 100 : 2100;
            const Work traffic = [&] {
                for (int i = 0; i < trips; ++i) {
                    transfer(a, b, message, buffer, i % 4 != 0);
                    transfer(b, a, message, buffer, i % 4 != 1);
                }
            };
            traffic();
            traffic();

            // When this thread loses its CPU for long, the progress thread takes over. That round is no
            // steady state.
            SystemCalls::Counts made;
            std::size_t allocations = 0;
            for (int round = 0; round < (has_thread ? 200 : 1); ++round) {
                const std::uint64_t chunks_before = b.counter("chunks_buffered");
                made = calls.during([&] { allocations = allocations_during(traffic); });
                const bool has_attached =
                    made.erase(SYS_process_vm_readv) + made.erase(SYS_process_vm_writev) != 0;
                EXPECT_EQ(has_attached || b.counter("chunks_buffered") != chunks_before, may_attach);
                if (made.empty() && allocations == 0) break;
            }
            EXPECT_EQ(made, SystemCalls::Counts{}) << size;
            EXPECT_EQ(allocations, 0U) << size;
            EXPECT_TRUE(has_pattern(buffer, size));
        }
    });
}

INSTANTIATE_TEST_SUITE_P(Shm, SteadyState, testing::Values(Progress::automatic, Progress::manual),
                         [](const auto& test) {
                             return test.param == Progress::manual ? "Manual" : "Automatic";
                         });

// The queue stays as deep as it is, and the work is at its far end.
std::size_t cost_of_matching_behind(std::size_t depth) {
    constexpr std::uint64_t mask = std::uint64_t{3} << 62;
    const auto counts = count_instructions(5, [&](const auto& measure) {
        End a(Progress::manual);
        End b(Progress::manual);
        const PeerId to = a.table.insert(b.endpoint.address());
        const PeerId from = b.table.insert(a.endpoint.address());
        Buffer buffer(8);
        transfer(a, b, pattern(8, 0), buffer, true);
        const auto send = [&](std::uint64_t tag) {
            while (a.endpoint.inject(to, buffer, {.tag = tag}) != Status::ok) a.poll(), b.poll();
        };
        const auto post = [&](std::uint64_t tag, void* context = nullptr) {
            std::ignore =
                b.endpoint.receive(buffer, {.tag = tag, .ignore = mask, .from = from, .context = context});
        };
        for (std::uint64_t i = 1; i <= depth; ++i) {
            post(2 * i);
            send(2 * i + 1);
        }
        while (b.endpoint.statistics().unexpected_messages < depth) a.poll(), b.poll();

        const Work work = [&] {
            post(0);
            send(0);
            post(1, &buffer);
            if (b.endpoint.cancel(&buffer) != Status::ok) std::abort();
            for (std::size_t count = 0; count < 2;) count += b.queue.poll(b.completions);
        };
        for (int i = 0; i < 50; ++i) work();
        measure(work);
    });
    return *std::ranges::min_element(counts);
}

TEST(Matching, WithAMaskAndCancellingCostTheSameAtAnyDepth) {
    run_hosts(1, [](Host&) {
        const std::size_t shallow = cost_of_matching_behind(20);
        const std::size_t deep = cost_of_matching_behind(5000);
        EXPECT_LE(deep, shallow + shallow / 4);
    });
}

TEST(PeerOnTheNetwork, CostsLocalMessagesNoSystemCallAndIsHeardAtOnce) {
    run_hosts(1, [](Host&) {
        End a(Progress::manual, "shm,udp:lo");
        End b(Progress::manual, "shm,udp:lo");
        End far(Progress::manual, "udp:lo");
        a.table.insert(b.endpoint.address());
        b.table.insert(a.endpoint.address());
        const PeerId to_a = far.table.insert(a.endpoint.address());
        const Buffer message = pattern(8, 1);
        Buffer buffer(8);
        transfer(far, a, message, buffer, true);
        SystemCalls calls;
        const Work local_traffic = [&] {
            for (int i = 0; i < 1000; ++i) transfer(b, a, message, buffer, true);
        };

        for (int round = 0; round < 3; ++round) {
            for (const auto end = Clock::now() + 20ms; Clock::now() < end;) a.poll(), far.poll();
            local_traffic();
            ASSERT_EQ(a.counter("aio"), 1U);
            // Links without peers are still polled once for each tick of the clock.
            SystemCalls::Counts made = calls.during(local_traffic);
            EXPECT_LT(made[SYS_recvmsg] + made[SYS_recvmmsg], 100U);

            // Loopback delivers within the send.
            ASSERT_EQ(a.endpoint.receive(buffer), Status::ok);
            ASSERT_EQ(far.endpoint.inject(to_a, message), Status::ok);
            Completion done;
            for (int poll = 0; poll < 100'000 && done.length == 0; ++poll) a.queue.poll({&done, 1});
            EXPECT_EQ(done.length, message.size());
        }
    });
}

// Under single-stepping, Braid soon yields at every poll and clock reads may retry. So take the cheapest of
// the last 20 polls.
std::size_t cost_of_an_empty_poll(std::size_t count) {
    const auto counts = count_instructions(90, [&](const auto& measure) {
        End hub(Progress::manual);
        std::deque<End> others;
        Buffer buffer(8);
        for (std::size_t i = 0; i < count; ++i) {
            End& other = others.emplace_back(Progress::manual);
            other.table.insert(hub.endpoint.address());
            hub.table.insert(other.endpoint.address());
            for (int n = 0; n < 20; ++n) transfer(other, hub, pattern(8, n), buffer, true);
        }
        const auto rested = Clock::now() + 700ms;
        while (Clock::now() < rested || hub.counter("rings_watched") != 0) hub.poll();
        if (hub.counter("rings_in") == count) measure([&] { hub.queue.poll(hub.completions); });
    });
    return *std::min_element(counts.end() - 20, counts.end());
}

TEST(EmptyPoll, CostsTheSameWith256IdlePeersAsWithOne) {
    run_hosts(1, [](Host&) {
        // More descriptors than the 1,024 that a login allows by default.
        allow_many_descriptors();

        const std::size_t with_one = cost_of_an_empty_poll(1);
        const std::size_t with_many = cost_of_an_empty_poll(256);
        std::printf("instructions in an empty poll: %zu with 1 peer, %zu with 256\n", with_one, with_many);
        EXPECT_LE(with_many, with_one + with_one / 20);
    });
}

}  // namespace
}  // namespace braid::test
