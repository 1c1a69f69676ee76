#pragma once

#include <cstdint>
#include <vector>

#include "driver/time.hpp"

namespace braid {

class Timer {
public:
    /// It may be called before the owner's real deadline, and must then set the timer again.
    virtual void on_timer(Time now) noexcept = 0;

protected:
    ~Timer() = default;

private:
    friend class Timers;
    static constexpr std::uint32_t unset = UINT32_MAX;

    Time deadline_ = never;
    std::uint32_t position_ = unset;
};

/// A binary heap. A timer only ever moves earlier: deadlines mostly move later, and it is cheaper to fire
/// early and set the timer again than to reorder the heap for every packet.
class Timers {
public:
    /// Makes room for one more timer, so that setting it cannot fail. False if memory ran out.
    bool enroll();

    /// Cancels a timer that is about to be destroyed, and gives its room back.
    void retire(Timer& timer) {
        cancel(timer);
        --enrolled_;
    }

    void fire_by(Timer& timer, Time deadline) {
        if (deadline < timer.deadline_) advance(timer, deadline);
    }

    void cancel(Timer& timer);

    Time earliest() const { return heap_.empty() ? never : heap_.front().deadline; }

    Timer* pop_expired(Time now);

private:
    /// It holds a copy of the deadline. Otherwise each step through a large heap would miss the cache.
    struct Entry {
        Time deadline;
        Timer* timer;
    };

    void advance(Timer& timer, Time deadline);
    void place(Entry entry, std::size_t position);
    void sift(Entry entry, std::size_t position);

    std::vector<Entry> heap_;
    std::size_t enrolled_ = 0;
};

}  // namespace braid
