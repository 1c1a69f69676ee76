#pragma once

#include <sched.h>

#include <atomic>

#include "driver/membarrier.hpp"

namespace braid::driver::dpdk {

/// A spinlock that can be biased to one link, which then locks and unlocks with plain stores. Any other
/// caller needs a membarrier, so it is biased only while the port has a single link.
class PortLock {
public:
    /// Holds the lock for one call of a link. That link's calls must not overlap.
    class Guard {
    public:
        Guard(PortLock& lock, const void* link) noexcept : lock_(lock), is_biased_(lock.try_enter(link)) {
            if (!is_biased_) [[unlikely]]
                lock.lock();
        }
        Guard(const Guard&) = delete;
        Guard& operator=(const Guard&) = delete;
        ~Guard() {
            (is_biased_ ? lock_.is_inside_ : lock_.is_taken_).store(false, std::memory_order_release);
        }

    private:
        PortLock& lock_;
        bool is_biased_;
    };

    void lock() noexcept {
        while (is_taken_.exchange(true, std::memory_order_acquire)) sched_yield();
        if (owner_.load(std::memory_order_relaxed) == nullptr) return;
        while (!membarrier() || is_inside_.load(std::memory_order_acquire)) sched_yield();
    }
    void unlock() noexcept { is_taken_.store(false, std::memory_order_release); }

    /// Needs the lock, and that no link but this one can make a call. Null ends the bias.
    void bias_to(const void* link) noexcept {
        owner_.store(link != nullptr && enable_membarrier() ? link : nullptr, std::memory_order_relaxed);
    }

private:
    bool try_enter(const void* link) noexcept {
        const auto is_owner = [&] { return owner_.load(std::memory_order_relaxed) == link; };
        if (!is_owner()) return false;
        is_inside_.store(true, std::memory_order_relaxed);
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (!is_taken_.load(std::memory_order_acquire) && is_owner()) return true;
        is_inside_.store(false, std::memory_order_relaxed);
        return false;
    }

    std::atomic<bool> is_taken_ = false;
    std::atomic<bool> is_inside_ = false;  ///< The owner holds the lock through its bias.
    std::atomic<const void*> owner_ = nullptr;
};

}  // namespace braid::driver::dpdk
