#include "tests/support/allocations.hpp"

#include <cstdint>
#include <cstdlib>
#include <new>
#include <stdexcept>

#include "tests/support/memory_hooks.hpp"

namespace {

using braid::test::memory_hooks;

thread_local std::size_t allocations = 0;
thread_local std::size_t last_allowed = SIZE_MAX;

}  // namespace

// Not inlined, or the compiler would see malloc paired with delete.
[[gnu::noinline]] void* operator new(std::size_t size) {
    if (++allocations > last_allowed) throw std::bad_alloc();
    if (memory_hooks != nullptr) {
        if (void* memory = memory_hooks->allocate(size, __builtin_return_address(0))) return memory;
    }
    if (void* memory = std::malloc(size)) return memory;
    throw std::bad_alloc();
}

[[gnu::noinline]] void operator delete(void* memory) noexcept {
    if (memory_hooks == nullptr || !memory_hooks->release(memory)) std::free(memory);
}

[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/) noexcept {
    operator delete(memory);
}

namespace braid::test {

std::size_t allocations_during(const std::function<void()>& work) {
    const std::size_t before = allocations;
    if (before == 0) throw std::logic_error("allocations are not being counted");
    work();
    return allocations - before;
}

std::size_t without_memory(const std::function<void()>& work, std::size_t allowed) {
    last_allowed = allocations + allowed;
    try {
        const std::size_t count = allocations_during(work);
        last_allowed = SIZE_MAX;
        return count;
    } catch (...) {
        last_allowed = SIZE_MAX;  // GoogleTest needs memory to report the exception.
        throw;
    }
}

}  // namespace braid::test
