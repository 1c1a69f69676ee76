#include <cstdlib>
#include <new>

#include "tests/link/rig.hpp"

namespace {
thread_local std::size_t allocations = 0;
}

// Not inlined, or the compiler would see malloc paired with delete.
[[gnu::noinline]] void* operator new(std::size_t size) {
    ++allocations;
    if (void* memory = std::malloc(size)) return memory;
    throw std::bad_alloc();
}

[[gnu::noinline]] void operator delete(void* memory) noexcept {
    std::free(memory);
}

[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/) noexcept {
    std::free(memory);
}

namespace braid::driver::rig {
namespace {

TEST_F(Contract, SteadyTrafficAllocatesNothing) {
    const Payloads payloads = {pattern(20, 1), pattern(mtu(), 2), pattern(mtu(), 3), pattern(500, 4)};
    const std::vector<Outgoing> batch = datagrams(payloads);
    std::size_t arrived = 0;
    const std::function<bool()> exchange = [&] {
        a.link->send(a.route, batch);
        a.link->poll();
        arrived += b.link->poll().received.size();
        return arrived >= 1000;
    };
    ASSERT_TRUE(eventually(exchange));

    arrived = 0;
    const std::size_t before = allocations;
    ASSERT_GT(before, 0U);
    const bool finished = eventually(exchange);
    EXPECT_EQ(allocations, before);
    EXPECT_TRUE(finished);
}

}  // namespace
}  // namespace braid::driver::rig
