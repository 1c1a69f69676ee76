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

    Time earliest() const { return heap_.empty() ? never : heap_.front().deadline; }
    Timer* pop_expired(Time now);

private:
    /// With a copy of the deadline, or each step through a large heap would wait for some cold session.
    struct Entry {
        Time deadline;
        Timer* timer;
    };

    void advance(Timer& timer, Time deadline);
    void place(Entry entry, std::size_t position);
    void sift(Entry entry, std::size_t position);

    std::vector<Entry> heap_;
};

}  // namespace braid
