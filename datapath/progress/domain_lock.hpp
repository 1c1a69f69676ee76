// Every call into a domain takes its lock, which keeps the program and the progress thread apart.
//
// In single-threaded mode the lock is biased to the program. It is Dekker's protocol with the fence on one
// side only: the program stores `inside` and loads `state`; the progress thread stores `state`, makes every
// CPU fence (membarrier), and loads `inside`. The same load tells the program when somebody is asleep and
// must be woken, so the usual call pays two stores and one load in all.
#pragma once

#include <atomic>
#include <mutex>

#include "driver/list.hpp"

namespace braid::progress {

class DomainLock : public Hook<DomainLock> {
public:
    // The bits of the state, which every call reads.
    static constexpr std::uint8_t thread_inside = 1;
    static constexpr std::uint8_t thread_asleep = 2;  ///< No call has come since the thread slept.
    static constexpr std::uint8_t watched = 4;        ///< Threads or descriptors wait for the domain.
    static constexpr std::uint8_t forked = 8;         ///< This is a child's copy, and must not be used.
    static constexpr std::uint8_t asked = 16;         ///< The next holder answers `braid stat`.
    static constexpr std::uint8_t unbiased = 32;      ///< Every call takes the mutex. It never changes.
    /// Every call fences for itself, so that the progress thread can come in often without a membarrier.
    static constexpr std::uint8_t fenced = 64;

    DomainLock(bool thread_safe, bool has_thread);
    ~DomainLock();

    /// The usual way in. If it fails, the caller must go on with enter().
    bool try_enter_biased() {
        inside_.store(true, std::memory_order_relaxed);
        std::atomic_signal_fence(std::memory_order_seq_cst);
        return state_.load(std::memory_order_acquire) == 0;
    }
    void leave_biased() { inside_.store(false, std::memory_order_release); }

    /// Returns zero, or else the caller must call finish_entering().
    std::uint8_t enter() {
        if (try_enter_biased()) return 0;
        if (locking_) {
            if (is_forked()) return forked;
            if (!mutex_.try_lock()) wait_for_turn();
        }
        return state_.load(std::memory_order_acquire) & ~unbiased;
    }

    /// Waits for the progress thread to leave, and returns what it then found. `kept` bits stay set.
    std::uint8_t finish_entering(std::uint8_t kept);

    void leave() {
        if (locking_) return mutex_.unlock();
        leave_biased();
    }

    /// Whether a thread waits for the lock. A mutex is not fair: whoever leaves and comes straight back, as
    /// a poller or a busy progress thread does, would get it again before that thread has woken.
    bool is_wanted() const { return queued_.load(std::memory_order_relaxed) != 0; }
    /// Call outside the domain lock. Returns when one such thread has got in, or after a while.
    void give_way() const;

    void set_watched() { state_.fetch_or(watched, std::memory_order_relaxed); }
    /// Makes every later call fail, as in a forked child.
    void disable() { state_.store(forked, std::memory_order_relaxed); }
    bool is_forked() const { return (state_.load(std::memory_order_relaxed) & forked) != 0; }

    // The progress thread's side.
    bool is_taken_over() const { return (state_.load(std::memory_order_relaxed) & thread_asleep) != 0; }
    /// Has the next holder answer `braid stat`, since the progress thread may rarely get the lock.
    void ask() { state_.fetch_or(asked, std::memory_order_relaxed); }
    bool is_asked() const { return (state_.load(std::memory_order_relaxed) & asked) != 0; }
    /// False if the program is inside, or wants to be. Never blocks.
    bool try_take_over();
    /// The program's next call wakes the thread.
    void hand_back();
    /// For a thread that will soon return without being woken. Calls are fenced until restore_bias().
    void hand_back_awake();
    void restore_bias() {
        if ((state_.load(std::memory_order_relaxed) & fenced) != 0) state_.fetch_and(~fenced);
    }

private:
    static void mark_all_forked();
    void wait_for_turn();

    std::atomic<bool> inside_{false};
    std::atomic<std::uint8_t> state_{0};
    bool locking_;
    std::atomic<std::uint32_t> queued_{0};
    std::atomic<std::uint32_t> turns_{0};  ///< Entries that had to wait.
    std::mutex mutex_;
};

}  // namespace braid::progress
