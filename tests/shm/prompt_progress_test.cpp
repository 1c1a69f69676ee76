// Settings::prompt_progress. One thread plays both ends, so that a machine with two cores has one free.
#include <sched.h>

#include <atomic>

#include "tests/shm/lockstep.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

/// Otherwise the progress thread leaves a program alone for at least 4 ms after its last poll.
constexpr auto pause = 3ms;

/// Of 20 atomics, how many the target sees in a pause between two of its polls.
int atomics_seen_in_a_pause(bool is_prompt) {
    Domain domain({.progress = Progress::automatic, .prompt_progress = is_prompt});
    AddressTable table(domain);
    CompletionQueue queue(domain);
    const Endpoint target(table, queue);
    std::atomic<std::uint64_t> cell = 0;
    const MemoryRegion region(domain, std::as_writable_bytes(std::span(&cell, 1)), {.remote_write = true});

    End initiator(Progress::manual);
    const PeerId to = initiator.table.insert(target.address());
    const std::uint64_t one = 1;
    const Atomic add{
        .op = AtomicOp::sum, .type = Datatype::uint64, .operand = std::as_bytes(std::span(&one, 1))};

    int seen = 0;
    for (std::uint64_t round = 0; round < 20; ++round) {
        const Clock::time_point end = Clock::now() + pause;
        domain.poll();
        EXPECT_EQ(initiator.endpoint.atomic(to, add, {region.key(), 0}), Status::ok);
        while (cell == round && Clock::now() < end) {
        }
        if (cell != round && Clock::now() < end) ++seen;
        while (initiator.poll() == 0) domain.poll();
        EXPECT_EQ(cell, round + 1);
    }
    return seen;
}

TEST(PromptProgress, ServesAnAtomicInAShortPause) {
    cpu_set_t cpus{};
    ASSERT_EQ(sched_getaffinity(0, sizeof cpus, &cpus), 0);
    if (CPU_COUNT(&cpus) < 2) GTEST_SKIP() << "needs a second CPU";
    run_hosts(1, [](Host&) {
        // A loaded machine can delay the progress thread, but not make it early: so one case counts.
        int seen = 0;
        for (int attempt = 0; attempt < 100 && seen == 0; ++attempt) seen = atomics_seen_in_a_pause(true);
        EXPECT_GT(seen, 0);
    });
}

TEST(PromptProgress, IsOffIfTheSettingsSaySo) {
    run_hosts(1, [](Host&) { EXPECT_EQ(atomics_seen_in_a_pause(false), 0); });
}

}  // namespace
}  // namespace braid::test
