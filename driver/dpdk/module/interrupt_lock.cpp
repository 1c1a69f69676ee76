#include "driver/dpdk/module/interrupt_lock.hpp"

#include <rte_interrupts.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <braid/status.hpp>

namespace braid::driver::dpdk {

using namespace std::chrono_literals;

/// Parks the EAL's one interrupt thread on behalf of every InterruptLock.
class InterruptLock::Scheduler {
public:
    /// Never destroyed, like the thread that it serves.
    static Scheduler& instance() {
        static auto* const only = new Scheduler;
        return *only;
    }

    /// Returns once the interrupt thread is parked.
    void add(InterruptLock& member) {
        std::unique_lock guard(mutex_);
        members_.push_back(&member);
        eventfd_write(wakeup_, 1);
        const unsigned seen = times_parked_;
        guard.unlock();
        times_parked_.wait(seen);
    }

    void remove(InterruptLock& member) {
        const std::lock_guard guard(mutex_);
        std::erase(members_, &member);
    }

private:
    Scheduler() {
        rte_intr_handle* const handle = rte_intr_instance_alloc(RTE_INTR_INSTANCE_F_PRIVATE);
        const auto on_wakeup = [](void* self) { static_cast<Scheduler*>(self)->park(); };
        const bool registered = rte_intr_fd_set(handle, wakeup_) == 0 &&
                                rte_intr_type_set(handle, RTE_INTR_HANDLE_EXT) == 0 &&
                                rte_intr_callback_register(handle, on_wakeup, this) == 0;
        rte_intr_instance_free(handle);
        if (!registered)
            throw Error(Status::device_error, "cannot register a DPDK callback; check ulimit -n");
    }

    /// `wakeup_` stays readable while there are members, so the thread returns here after each round.
    void park() {
        bool all_connected = false;
        if (std::exchange(holds_locks_, false)) {
            all_connected =
                std::ranges::all_of(members_, [](InterruptLock* member) { return member->connected_(); });
            for (InterruptLock* member : members_) member->lock_.unlock();
            mutex_.unlock();
        }
        ++times_parked_;
        times_parked_.notify_all();
        std::this_thread::sleep_for(all_connected ? 50ms : 5ms);  // Connecting takes a dozen rounds.

        mutex_.lock();
        for (InterruptLock* member : members_) member->lock_.lock();
        holds_locks_ = !members_.empty();
        if (holds_locks_) return;
        eventfd_t signals = 0;
        eventfd_read(wakeup_, &signals);
        mutex_.unlock();
    }

    int wakeup_ = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    std::mutex mutex_;  ///< For members_. The interrupt thread holds it between calls of park().
    std::vector<InterruptLock*> members_;
    std::atomic<unsigned> times_parked_ = 0;
    bool holds_locks_ = false;
};

InterruptLock::InterruptLock(PortLock& lock, std::function<bool()> connected)
    : lock_(lock), connected_(std::move(connected)) {
    Scheduler::instance().add(*this);
}

InterruptLock::~InterruptLock() {
    Scheduler::instance().remove(*this);
}

}  // namespace braid::driver::dpdk
