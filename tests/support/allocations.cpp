#include "tests/support/allocations.hpp"

#include <cstdlib>
#include <new>
#include <stdexcept>

namespace {

thread_local std::size_t allocations = 0;

}  // namespace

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

namespace braid::test {

std::size_t allocations_during(const std::function<void()>& work) {
    const std::size_t before = allocations;
    if (before == 0) throw std::logic_error("allocations are not being counted");
    work();
    return allocations - before;
}

}  // namespace braid::test
