// What the simulator knows of a process beside its links. It replaces operator new, to count and refuse what
// the datapath allocates, and writev, to keep what the datapath logs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tests/sim/world.hpp"

namespace braid::sim {

struct Heap {
    double failure_chance = 0;
    std::uint64_t failures = 0;
    std::int64_t bytes_held = 0;  ///< With malloc's own overhead.
    std::int64_t peak_bytes = 0;
    std::uint64_t bytes_allocated = 0;  ///< In all, freed or not.
};

struct ProcessState {
    World& world;
    Heap heap{};
    std::vector<std::string> log{};  ///< Its warnings and errors.
};

/// While it lives, allocations and log lines are this process's.
class ProcessScope {
public:
    explicit ProcessScope(ProcessState* process);
    ProcessScope(const ProcessScope&) = delete;
    ProcessScope& operator=(const ProcessScope&) = delete;
    ~ProcessScope();

    /// Runs the body in the scope around this one.
    template <class Body>
    void call_in(Body body) const {
        const ProcessScope outer(outer_);
        body();
    }

private:
    ProcessState* outer_;
};

/// For where the datapath calls back: what the simulator allocates is not counted, and never fails.
struct OutsideProcess : ProcessScope {
    OutsideProcess() : ProcessScope(nullptr) {}
};

/// Whether an allocation would fail now. If so, it counts as one that has.
bool allocation_fails();

}  // namespace braid::sim
