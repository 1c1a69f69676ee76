// What the public API costs over shared memory, in counts. One thread drives all ends, so that the counts do
// not depend on who is scheduled when.
#include <sys/syscall.h>

#include <deque>

#include "tests/shm/probes.hpp"
#include "tests/support/node.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

struct End {
    explicit End(Progress progress = Progress::automatic)
        : domain({.devices = "shm", .progress = progress}) {}

    std::size_t poll() {
        const std::size_t count = queue.poll(completions);
        for (std::size_t i = 0; i < count; ++i) EXPECT_EQ(completions[i].status, Status::ok);
        return count;
    }

    std::uint64_t counter(const char* name) const { return endpoint.statistics().links[0].driver.at(name); }

    Domain domain;
    AddressTable table{domain};
    CompletionQueue queue{domain};
    Endpoint endpoint{table, queue};
    std::array<Completion, 4> completions{};
};

void transfer(End& from, End& to, ConstBytes message, Bytes buffer, bool expected) {
    if (expected) to.endpoint.receive(buffer, {.tag = 1});
    ASSERT_EQ(from.endpoint.send(peer(0), message, {.tag = 1}), Status::ok);
    std::size_t ended = from.poll() + to.poll();
    if (!expected) to.endpoint.receive(buffer, {.tag = 1});
    while (ended < 2) ended += from.poll() + to.poll();
}

// The least of some rounds: one in which the thread loses its CPU for long is taken over by the keeper, and
// is no steady state.
template <class Count>
auto best_of(int rounds, Count count) {
    auto best = count();
    for (int round = 1; round < rounds && best != decltype(best){}; ++round) best = count();
    return best;
}

TEST(SteadyState, AllocatesNothingAndMakesNoSystemCallButAttach) {
    run_hosts(1, [](Host&) {
        End a;
        End b;
        a.table.insert(b.endpoint.address());
        b.table.insert(a.endpoint.address());
        SystemCalls calls;
        for (const std::size_t size : {8, 100, 4096, 16 << 10, 32 << 10, 1 << 20}) {
            const Buffer message = pattern(size, size);
            Buffer buffer(size);
            const bool attaches = size > (32 << 10);
            const Work traffic = [&] {
                for (int i = 0; i < (attaches ? 4 : 1500); ++i) {
                    transfer(a, b, message, buffer, i % 4 != 0);
                    transfer(b, a, message, buffer, i % 4 != 1);
                }
            };
            traffic();
            EXPECT_EQ(best_of(50, [&] { return allocations_during(traffic); }), 0U) << size;
            const auto other_calls = [&] {
                auto made = calls.during(traffic);
                EXPECT_EQ(made.erase(SYS_process_vm_readv) + made.erase(SYS_process_vm_writev) != 0,
                          attaches);
                return made;
            };
            EXPECT_EQ(best_of(50, other_calls), (std::map<long, std::size_t>{})) << size;
            EXPECT_TRUE(has_pattern(buffer, size));
        }
    });
}

// The median, as single-stepping is slow enough for timers to fall due.
std::size_t cost_of_an_empty_poll(std::size_t count) {
    return count_instructions(31, [&](const auto& measure) {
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
    })[15];
}

TEST(EmptyPoll, CostsTheSameWith256IdlePeersAsWithOne) {
    run_hosts(1, [](Host&) {
        const std::size_t with_one = cost_of_an_empty_poll(1);
        const std::size_t with_many = cost_of_an_empty_poll(256);
        std::printf("instructions in an empty poll: %zu with 1 peer, %zu with 256\n", with_one, with_many);
        EXPECT_LE(with_many, with_one + with_one / 20);
    });
}

}  // namespace
}  // namespace braid::test
