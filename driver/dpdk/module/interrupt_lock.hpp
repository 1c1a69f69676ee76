#pragma once

#include <functional>

#include "driver/dpdk/nic.hpp"

namespace braid::driver::dpdk {

/// While this lives, the EAL's interrupt thread works only with the lock held.
///
/// When its peer exits, memif unmaps the rings from that thread without warning, even while another thread
/// polls them. So the thread is parked in a callback, which returns periodically with the lock held.
class InterruptLock {
public:
    /// Call this and the destructor without the lock. `connected` is called with it. Throws Error.
    InterruptLock(PortLock& lock, std::function<bool()> connected);
    InterruptLock(const InterruptLock&) = delete;
    InterruptLock& operator=(const InterruptLock&) = delete;
    ~InterruptLock();

private:
    class Scheduler;

    PortLock& lock_;
    std::function<bool()> connected_;
};

}  // namespace braid::driver::dpdk
