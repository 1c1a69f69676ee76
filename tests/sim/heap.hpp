// The simulator replaces operator new, so that it can count and refuse what the datapath allocates.
#pragma once

#include <cstdint>

#include "tests/sim/random.hpp"

namespace braid::sim {

/// The heap of one simulated process.
struct Heap {
    Random& random;
    double failure_chance = 0;
    std::uint64_t failures = 0;
    std::int64_t bytes_held = 0;  ///< With malloc's own overhead.
    std::int64_t peak_bytes = 0;
    std::uint64_t bytes_allocated = 0;  ///< In all, freed or not.
};

/// While it lives, operator new and delete use this heap.
class HeapScope {
public:
    explicit HeapScope(Heap* heap);
    HeapScope(const HeapScope&) = delete;
    HeapScope& operator=(const HeapScope&) = delete;
    ~HeapScope();

private:
    Heap* outer_;
};

/// For where the datapath calls back: what the simulator allocates is not counted, and never fails.
struct OutsideProcess : HeapScope {
    OutsideProcess() : HeapScope(nullptr) {}
};

}  // namespace braid::sim
