// System calls and allocations of the public API on an RDMA NIC: Soft-RoCE, or the EFA model.
#include <sys/syscall.h>

#include <thread>

#include "tests/shm/costs.hpp"
#include "tests/shm/lockstep.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

/// Goes by RDMA, in one piece.
constexpr std::size_t bulk = 128 << 10;

// Soft-RoCE and the EFA model need the CPU. Braid would yield after empty polls, which is a system call, so
// the test sleeps instead.
void let_the_device_work(int round) {
    std::this_thread::sleep_for(std::min(100us * (1 + round * round), 100'000us));
}

struct Cost {
    SystemCalls::Counts calls;  ///< All but the test's own sleeps.
    std::size_t allocations = 0;
    std::uint64_t doorbell_calls = 0;
    std::uint64_t rdma_bytes = 0;

    /// A NIC's doorbell is a store. Soft-RoCE's is a write(), which its provider makes in ibv_post_send().
    SystemCalls::Counts calls_of_the_provider() const {
        return doorbell_calls == 0 ? SystemCalls::Counts{} : SystemCalls::Counts{{SYS_write, doorbell_calls}};
    }
};

// With no progress thread, which would take over during the sleeps.
class Pair {
public:
    static constexpr int trips = 20;

    Pair() {
        a_.table.insert(b_.endpoint.address());
        b_.table.insert(a_.endpoint.address());
    }

    std::array<MemoryRegion, 2> pin(Bytes memory) {
        return {MemoryRegion(a_.domain, memory, {.pinned = true}),
                MemoryRegion(b_.domain, memory, {.pinned = true})};
    }

    /// Of so many round trips, from one half of the memory to the other.
    Cost cost_of(Bytes memory) {
        const Bytes message = memory.first(memory.size() / 2);
        const Bytes buffer = memory.last(memory.size() / 2);
        fill_pattern(message, ++seed_);
        const Work traffic = [&] {
            for (int i = 0; i < trips; ++i) {
                transfer(a_, b_, message, buffer, i % 4 != 0, let_the_device_work);
                transfer(b_, a_, message, buffer, i % 4 != 1, let_the_device_work);
            }
        };
        const std::uint64_t doorbells_before = doorbell_calls();
        const std::uint64_t rdma_before = rdma_bytes();
        Cost cost;
        cost.calls = calls_.during([&] { cost.allocations = allocations_during(traffic); });
        cost.calls.erase(SYS_clock_nanosleep);
        cost.doorbell_calls = doorbell_calls() - doorbells_before;
        cost.rdma_bytes = rdma_bytes() - rdma_before;
        EXPECT_TRUE(has_pattern(buffer, seed_));
        return cost;
    }

    /// Pools grow, and connections are made, until the traffic has reached its peak. And an RC
    /// connection that the wire holds up for long makes the link check its port.
    Cost steady_cost_of(Bytes memory) {
        Cost cost = cost_of(memory);
        for (int round = 0; round < 10; ++round) {
            cost = cost_of(memory);
            if (cost.allocations == 0 && cost.calls == cost.calls_of_the_provider()) break;
        }
        return cost;
    }

private:
    std::uint64_t rdma_bytes() const {
        const auto of = [](const LinkStatistics& link) {
            return link.rdma_bytes_read + link.rdma_bytes_written;
        };
        return of(a_.link()) + of(b_.link());
    }

    std::uint64_t doorbell_calls() const {
        if (!a_.link().device.starts_with("verbs:rxe")) return 0;
        return a_.counter("ud_doorbells") + b_.counter("ud_doorbells") + rdma_bytes() / bulk;
    }

    End a_{Progress::manual};
    End b_{Progress::manual};
    SystemCalls calls_;  // After the device's own threads have started, which it would count too.
    std::uint64_t seed_ = 0;
};

TEST(NicCost, SteadyTrafficAllocatesNothingAndMakesNoSystemCallButRegistration) {
    const auto body = [](Host&) {
        Pair pair;
        for (const std::size_t size : {std::size_t{8}, std::size_t{1000}, std::size_t{20'000}, bulk}) {
            const Mapping memory(2 * size);
            const auto regions = size == bulk ? std::optional(pair.pin(memory)) : std::nullopt;
            const Cost cost = pair.steady_cost_of(memory);
            std::printf("%d messages of %zu bytes: %zu kinds of system call; %lu doorbells were calls\n",
                        2 * Pair::trips, size, cost.calls.size(), cost.doorbell_calls);
            EXPECT_EQ(cost.calls, cost.calls_of_the_provider()) << size;
            EXPECT_EQ(cost.allocations, 0U) << size;
            EXPECT_EQ(cost.rdma_bytes, size == bulk ? 2 * bulk * Pair::trips : 0) << size;
        }

        // Checks that the counts work: a buffer that is not pinned has to be registered.
        const Mapping memory(2 * bulk);
        const Cost cost = pair.cost_of(memory);
        EXPECT_NE(cost.calls, cost.calls_of_the_provider());
        EXPECT_GT(cost.allocations, 0U);
    };
    run_hosts(1, body, {.limit = 200s});
}

}  // namespace
}  // namespace braid::test
