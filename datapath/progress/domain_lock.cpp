#include "datapath/progress/domain_lock.hpp"

#include <pthread.h>
#include <sched.h>

#include "driver/membarrier.hpp"

namespace braid::progress {
namespace {

/// The domain locks of this process, which a forked child marks as unusable. Never destroyed: a domain may be
/// a global.
struct Registry {
    std::mutex mutex;
    List<DomainLock, DomainLock> locks;
};

Registry& registry() {
    static Registry& instance = *new Registry;
    return instance;
}

}  // namespace

// Where the kernel or a sandbox refuses membarrier, a single-threaded domain takes the lock too.
DomainLock::DomainLock(bool thread_safe, bool has_thread)
    : locking_(thread_safe || (has_thread && !enable_membarrier())) {
    if (locking_) state_ = unbiased;
    Registry& all = registry();
    [[maybe_unused]] static const int installed =
        pthread_atfork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); }, mark_all_forked);
    const std::lock_guard lock(all.mutex);
    all.locks.push_back(*this);
}

DomainLock::~DomainLock() {
    const std::lock_guard lock(registry().mutex);
    unlink();
}

void DomainLock::mark_all_forked() {
    while (DomainLock* inherited = registry().locks.pop_front()) inherited->disable();
    registry().mutex.unlock();
}

void DomainLock::wait_for_turn() {
    queued_.fetch_add(1, std::memory_order_relaxed);
    mutex_.lock();
    queued_.fetch_sub(1, std::memory_order_relaxed);
    turns_.fetch_add(1, std::memory_order_relaxed);
}

void DomainLock::give_way() const {
    constexpr int max_yields = 256;
    const std::uint32_t turns = turns_.load(std::memory_order_relaxed);
    for (int i = 0; i < max_yields && is_wanted() && turns_.load(std::memory_order_relaxed) == turns; ++i) {
        sched_yield();
    }
}

std::uint8_t DomainLock::finish_entering(std::uint8_t kept) {
    std::uint8_t state = state_.load(std::memory_order_acquire);
    while ((state & forked) == 0) {
        if ((state & thread_inside) != 0) {
            sched_yield();  // Its visits are short, and it may need this very CPU.
            state = state_.load(std::memory_order_acquire);
        } else if (state_.compare_exchange_weak(state, state & (kept | unbiased | fenced),
                                                std::memory_order_acq_rel)) {
            break;
        }
    }
    return state;
}

bool DomainLock::try_take_over() {
    if (locking_) return !is_wanted() && mutex_.try_lock();
    const std::uint8_t state = state_.fetch_or(thread_inside, std::memory_order_acq_rel);
    // While either bit is set, the program can only come in by the exchange above, which needs no fence.
    const bool is_ordered = (state & (thread_asleep | fenced)) != 0 || membarrier();
    if (is_ordered && !inside_.load(std::memory_order_acquire)) return true;
    state_.fetch_and(~thread_inside, std::memory_order_release);
    return false;
}

void DomainLock::hand_back() {
    state_.store((state_.load(std::memory_order_relaxed) & (watched | unbiased)) | thread_asleep,
                 std::memory_order_release);
    if (locking_) mutex_.unlock();
}

void DomainLock::hand_back_awake() {
    if (locking_) return mutex_.unlock();
    state_.store((state_.load(std::memory_order_relaxed) & ~thread_inside) | fenced,
                 std::memory_order_release);
}

}  // namespace braid::progress
