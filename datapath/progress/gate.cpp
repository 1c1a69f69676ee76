#include "datapath/progress/gate.hpp"

#include <linux/membarrier.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace braid::progress {
namespace {

/// The gates of this process, for its children to mark. Never destroyed: a domain may be a global.
struct Registry {
    std::mutex mutex;
    List<Gate, Gate> gates;
};

Registry& registry() {
    static Registry& instance = *new Registry;
    return instance;
}

bool membarrier(int command) {
    return syscall(SYS_membarrier, command, 0, 0) == 0;
}

}  // namespace

// Where the kernel or a sandbox refuses membarrier, a single-threaded domain takes the lock too.
Gate::Gate(bool thread_safe, bool has_keeper)
    : locking_(thread_safe || (has_keeper && !membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED))) {
    Registry& all = registry();
    [[maybe_unused]] static const int installed =
        pthread_atfork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); }, mark_all_forked);
    const std::lock_guard lock(all.mutex);
    all.gates.push_back(*this);
}

Gate::~Gate() {
    const std::lock_guard lock(registry().mutex);
    unlink();
}

void Gate::mark_all_forked() {
    while (Gate* gate = registry().gates.pop_front()) gate->state_.store(forked, std::memory_order_relaxed);
    registry().mutex.unlock();
}

void Gate::wait_for_turn() {
    queued_.fetch_add(1, std::memory_order_relaxed);
    mutex_.lock();
    queued_.fetch_sub(1, std::memory_order_relaxed);
    turns_.fetch_add(1, std::memory_order_relaxed);
}

void Gate::give_way() const {
    constexpr int max_yields = 256;
    const std::uint32_t turns = turns_.load(std::memory_order_relaxed);
    for (int i = 0; i < max_yields && is_wanted() && turns_.load(std::memory_order_relaxed) == turns; ++i) {
        sched_yield();
    }
}

std::uint8_t Gate::finish_entering(std::uint8_t kept) {
    std::uint8_t state = state_.load(std::memory_order_acquire);
    while ((state & forked) == 0) {
        if ((state & keeper_inside) != 0) {
            sched_yield();  // Its visits are short, and it may need this very CPU.
            state = state_.load(std::memory_order_acquire);
        } else if (state_.compare_exchange_weak(state, state & kept, std::memory_order_acq_rel)) {
            break;
        }
    }
    return state;
}

bool Gate::try_take_over() {
    if (locking_) return !is_wanted() && mutex_.try_lock();
    const std::uint8_t state = state_.fetch_or(keeper_inside, std::memory_order_acq_rel);
    // While keeper_asleep is set, the program can only come in by the exchange above, which needs no fence.
    const bool fenced = (state & keeper_asleep) != 0 || membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    if (fenced && !inside_.load(std::memory_order_acquire)) return true;
    state_.fetch_and(~keeper_inside, std::memory_order_release);
    return false;
}

void Gate::hand_back() {
    state_.store((state_.load(std::memory_order_relaxed) & watched) | keeper_asleep,
                 std::memory_order_release);
    if (locking_) mutex_.unlock();
}

}  // namespace braid::progress
