#pragma once

#include <atomic>
#include <memory>

#include "driver/fork.hpp"

namespace braid::driver {

/// This process's one State. A forked child gets a fresh one, so it never meets a lock that a thread of its
/// parent held. It is never destroyed, because other threads may use it while the process exits.
template <class State>
State& per_process() {
    struct Instance {
        Birthplace birthplace;
        State state;
        Instance* inherited = nullptr;  ///< Keeps the parent's reachable, for leak checkers.
    };
    static constinit std::atomic<Instance*> latest = nullptr;

    Instance* current = latest.load();
    if (current != nullptr && current->birthplace.is_here()) return current->state;
    auto fresh = std::make_unique<Instance>();
    fresh->inherited = current;
    return latest.compare_exchange_strong(current, fresh.get()) ? fresh.release()->state : current->state;
}

}  // namespace braid::driver
