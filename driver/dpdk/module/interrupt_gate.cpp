#include "driver/dpdk/module/interrupt_gate.hpp"

#include <rte_interrupts.h>
#include <sys/eventfd.h>

#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <braid/status.hpp>

namespace braid::driver::dpdk {
namespace {

class Gatehouse {
public:
    Gatehouse() {
        rte_intr_handle* const handle = rte_intr_instance_alloc(RTE_INTR_INSTANCE_F_PRIVATE);
        const auto on_bell = [](void* self) { static_cast<Gatehouse*>(self)->detain(); };
        const bool registered = rte_intr_fd_set(handle, bell_) == 0 &&
                                rte_intr_type_set(handle, RTE_INTR_HANDLE_EXT) == 0 &&
                                rte_intr_callback_register(handle, on_bell, this) == 0;
        rte_intr_instance_free(handle);
        if (!registered)
            throw Error(Status::device_error, "cannot register a DPDK callback; check ulimit -n");
    }

    /// Returns once the interrupt thread has come in.
    void add(SpinLock& lock) {
        std::unique_lock guard(mutex_);
        locks_.push_back(&lock);
        eventfd_write(bell_, 1);
        const unsigned seen = arrivals_;
        guard.unlock();
        arrivals_.wait(seen);
    }

    void remove(SpinLock& lock) {
        const std::lock_guard guard(mutex_);
        std::erase(locks_, &lock);
    }

private:
    /// The bell keeps ringing while there are locks, so the thread is back as soon as it has done its round.
    void detain() {
        if (std::exchange(was_let_out_, false)) {
            for (SpinLock* lock : locks_) lock->unlock();
            mutex_.unlock();
        }
        ++arrivals_;
        arrivals_.notify_all();
        std::this_thread::sleep_for(std::chrono::milliseconds(5));

        mutex_.lock();
        for (SpinLock* lock : locks_) lock->lock();
        was_let_out_ = !locks_.empty();
        if (was_let_out_) return;
        eventfd_t rings = 0;
        eventfd_read(bell_, &rings);
        mutex_.unlock();
    }

    int bell_ = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    std::mutex mutex_;  ///< For locks_. The interrupt thread holds it while it is out.
    std::vector<SpinLock*> locks_;
    std::atomic<unsigned> arrivals_ = 0;
    bool was_let_out_ = false;
};

/// Never destroyed, like the thread that it serves.
Gatehouse& gatehouse() {
    static auto* const instance = new Gatehouse;
    return *instance;
}

}  // namespace

InterruptGate::InterruptGate(SpinLock& lock) : lock_(lock) {
    gatehouse().add(lock_);
}

InterruptGate::~InterruptGate() {
    gatehouse().remove(lock_);
}

}  // namespace braid::driver::dpdk
