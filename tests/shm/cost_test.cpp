// What the public API costs over shared memory, in counts.
#include <sys/syscall.h>

#include <algorithm>
#include <deque>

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
            const bool attaches = size > (512 << 10);
            const bool has_thread = GetParam() == Progress::automatic;
            const int trips = attaches ? 2 : has_thread ? 100 : 2100;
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
                made = calls.during([&] { allocations = allocations_during(traffic); });
                EXPECT_EQ(made.erase(SYS_process_vm_readv) + made.erase(SYS_process_vm_writev) != 0,
                          attaches);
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

// Single-stepping is so slow that Braid soon takes the CPU for crowded, and yields at each poll; and that
// reading the clock may take several tries. So this is the least of the last few polls.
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
