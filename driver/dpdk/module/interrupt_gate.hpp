#pragma once

#include <functional>

#include "driver/dpdk/nic.hpp"

namespace braid::driver::dpdk {

/// While this lives, the EAL's interrupt thread works only with the lock held.
///
/// When its peer goes, memif unmaps the rings from that thread, under the feet of whoever is polling them,
/// and gives no warning. So the thread is kept waiting in a callback, and let out with the lock now and then.
class InterruptGate {
public:
    /// Neither this nor the destructor may be called with the lock held; `connected` is. Throws Error.
    InterruptGate(SpinLock& lock, std::function<bool()> connected);
    InterruptGate(const InterruptGate&) = delete;
    InterruptGate& operator=(const InterruptGate&) = delete;
    ~InterruptGate();

private:
    class Gatehouse;

    SpinLock& lock_;
    std::function<bool()> connected_;
};

}  // namespace braid::driver::dpdk
