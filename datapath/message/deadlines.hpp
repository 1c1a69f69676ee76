#pragma once

#include <vector>

#include <braid/status.hpp>

#include "datapath/base/clock.hpp"
#include "datapath/base/timers.hpp"

namespace braid::message {

/// The deadlines of a pool's operations, by id. An operation that ends in time leaves its entry behind, so
/// that ending costs nothing. Such entries are swept out when the heap is full.
class Deadlines final : Timer {
public:
    class Listener {
    public:
        virtual bool is_under_way(std::uint64_t id) const = 0;
        /// From a timer, for an operation that is under way. There is room to add it again.
        virtual void on_deadline(std::uint64_t id, Status cause) = 0;

    protected:
        ~Listener() = default;
    };

    /// Throws std::bad_alloc.
    Deadlines(BatchClock& clock, Timers& timers, Listener& listener);
    Deadlines(const Deadlines&) = delete;
    Deadlines& operator=(const Deadlines&) = delete;
    ~Deadlines() { timers_.retire(*this); }

    bool has_passed(Time deadline) const {
        return deadline != never && deadline <= clock_.upper_bound() && deadline <= clock_.now();
    }

    /// Makes room for one more. False if memory ran out.
    bool reserve() { return heap_.size() < heap_.capacity() || make_room(); }

    // These need reserve().
    void add(std::uint64_t id, Time deadline, Status cause = Status::expired);
    /// For an operation that cannot be ended yet.
    void retry_soon(std::uint64_t id, Status cause);

private:
    struct Entry {
        Time deadline;
        std::uint64_t id = 0;
        Status cause{};
    };

    bool make_room();
    Entry pop();
    void on_timer(Time now) noexcept override;

    std::vector<Entry> heap_;  ///< Earliest first.
    BatchClock& clock_;
    Timers& timers_;
    Listener& listener_;
};

}  // namespace braid::message
