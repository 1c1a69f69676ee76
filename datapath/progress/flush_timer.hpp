#pragma once

#include <sys/timerfd.h>

#include <atomic>

#include "datapath/base/flush_alarm.hpp"
#include "driver/descriptor.hpp"

namespace braid::progress {

/// Wakes the progress thread to send held packets or staged device memory, unless the program polls first.
class FlushTimer final : public FlushAlarm {
public:
    /// False if the process is out of descriptors. Until it is open, the timer does nothing.
    bool open() {
        timer_ = Descriptor(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
        return static_cast<bool>(timer_);
    }

    void set() noexcept override {
        ++setters_;
        expire_in(delay_ns);
    }
    void cancel() noexcept override {
        if (--setters_ == 0) expire_in(0);
    }

    // For the progress thread.
    int descriptor() const { return timer_.get(); }
    bool is_set() const { return is_set_.load(std::memory_order_relaxed); }
    bool take_expiry() const {
        std::uint64_t count = 0;
        return read(timer_.get(), &count, sizeof count) > 0;
    }

private:
    /// Leaves the thread half of the 100 µs to wake up and send.
    static constexpr long delay_ns = 50'000;

    void expire_in(long nanoseconds) {
        is_set_.store(nanoseconds != 0, std::memory_order_relaxed);
        const itimerspec setting{.it_value = {0, nanoseconds}};
        if (timer_) timerfd_settime(timer_.get(), 0, &setting, nullptr);
    }

    Descriptor timer_;
    int setters_ = 0;
    std::atomic<bool> is_set_{false};
};

}  // namespace braid::progress
