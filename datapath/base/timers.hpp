#pragma once

#include <cstdint>
#include <vector>

#include "driver/time.hpp"

namespace braid {

class Timer {
    friend class Timers;
    static constexpr std::uint32_t unset = UINT32_MAX;

    Time deadline_ = never;
    std::uint32_t position_ = unset;
};

/// A binary heap. A timer only ever moves earlier: deadlines mostly recede, and it is cheaper to fire early
/// and look again than to reorder the heap for every packet.
class Timers {
public:
    /// Makes room for so many timers, so that setting one cannot fail. False if memory ran out.
    bool reserve(std::size_t count);

    void fire_by(Timer& timer, Time deadline) {
        if (deadline < timer.deadline_) advance(timer, deadline);
    }
    void cancel(Timer& timer);

    Time earliest() const { return heap_.empty() ? never : heap_.front()->deadline_; }
    Timer* pop_expired(Time now);

private:
    void advance(Timer& timer, Time deadline);
    void place(Timer& timer, std::size_t position);
    void sift(Timer& timer, std::size_t position);

    std::vector<Timer*> heap_;
};

}  // namespace braid
