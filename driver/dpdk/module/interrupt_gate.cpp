#include "driver/dpdk/module/interrupt_gate.hpp"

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

/// Keeps the one interrupt thread for all the gates.
class InterruptGate::Gatehouse {
public:
    /// Never destroyed, like the thread that it serves.
    static Gatehouse& instance() {
        static auto* const only = new Gatehouse;
        return *only;
    }

    /// Returns once the interrupt thread has come in.
    void add(InterruptGate& gate) {
        std::unique_lock guard(mutex_);
        gates_.push_back(&gate);
        eventfd_write(bell_, 1);
        const unsigned seen = arrivals_;
        guard.unlock();
        arrivals_.wait(seen);
    }

    void remove(InterruptGate& gate) {
        const std::lock_guard guard(mutex_);
        std::erase(gates_, &gate);
    }

private:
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

    /// The bell keeps ringing while there are gates, so the thread is back as soon as it has done its round.
    void detain() {
        bool all_connected = false;
        if (std::exchange(was_let_out_, false)) {
            all_connected =
                std::ranges::all_of(gates_, [](InterruptGate* gate) { return gate->connected_(); });
            for (InterruptGate* gate : gates_) gate->lock_.unlock();
            mutex_.unlock();
        }
        ++arrivals_;
        arrivals_.notify_all();
        std::this_thread::sleep_for(all_connected ? 50ms : 5ms);  // Connecting takes a dozen rounds.

        mutex_.lock();
        for (InterruptGate* gate : gates_) gate->lock_.lock();
        was_let_out_ = !gates_.empty();
        if (was_let_out_) return;
        eventfd_t rings = 0;
        eventfd_read(bell_, &rings);
        mutex_.unlock();
    }

    int bell_ = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    std::mutex mutex_;  ///< For gates_. The interrupt thread holds it while it is out.
    std::vector<InterruptGate*> gates_;
    std::atomic<unsigned> arrivals_ = 0;
    bool was_let_out_ = false;
};

InterruptGate::InterruptGate(SpinLock& lock, std::function<bool()> connected)
    : lock_(lock), connected_(std::move(connected)) {
    Gatehouse::instance().add(*this);
}

InterruptGate::~InterruptGate() {
    Gatehouse::instance().remove(*this);
}

}  // namespace braid::driver::dpdk
