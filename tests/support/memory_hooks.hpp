// Lets a program choose the memory of its tests, with no change to them. tests/gpu puts them on a device.
#pragma once

#include <cstddef>
#include <span>

namespace braid::test {

class Host;

class MemoryHooks {
public:
    /// In the host's process, before its body runs.
    virtual void host_starts(Host& host) = 0;

    /// For operator new, in programs that link allocations.cpp. Null: use the heap.
    virtual void* allocate(std::size_t size, const void* caller) = 0;
    /// False if the memory is not from allocate().
    virtual bool release(void* memory) = 0;

    /// Called for each Mapping.
    virtual void mapped(std::span<std::byte> pages) = 0;
    virtual void unmapped(std::span<std::byte> pages) = 0;

protected:
    ~MemoryHooks() = default;
};

inline MemoryHooks* memory_hooks = nullptr;

}  // namespace braid::test
