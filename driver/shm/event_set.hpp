// What a poll has to do besides looking at shared memory, and the descriptor to sleep on.
#pragma once

#include <cstdint>
#include <utility>

#include "driver/fork.hpp"
#include "driver/socket_watcher.hpp"
#include "driver/time.hpp"

namespace braid::driver::shm {

/// What a descriptor in the set stands for.
enum class Event : std::uint8_t { none = 0, timer = 1, hello = 2, datagram = 4, process_exit = 8 };

class EventSet {
public:
    /// Throws Error.
    EventSet();
    EventSet(const EventSet&) = delete;
    EventSet& operator=(const EventSet&) = delete;

    int descriptor() const { return epoll_.get(); }
    bool uses_aio() const { return watcher_.works(); }

    /// Edge-triggered: whoever takes the event reads all there is. Closing the descriptor removes it.
    bool add(int fd, Event event);

    /// Counts a poll, and says whether it must be a full one: a descriptor is readable, one was requested, or
    /// there has been none for a long time.
    bool count_poll() { return --polls_left_ == 0 || watcher_.has_fired(); }

    /// Notes the events that have happened. It makes a system call only if there are some.
    void collect();
    bool has_pending() const { return pending_ != 0; }
    bool take(Event event);
    /// Has the next poll take the event again.
    void repeat(Event event);

    /// Event::timer happens at that time, in place of any earlier setting.
    void set_timer(Time time);

    /// There is work that shared memory does not show: the next poll is a full one, and a sleeper wakes.
    void request_poll();
    /// The next poll is a full one, but need not come soon.
    void request_lazy_poll() { polls_left_ = 1; }

    /// While it is armed, the caller may be asleep on the descriptor, and every poll is a full one.
    void arm();
    bool is_armed() const { return armed_; }

    /// Returns whether it was armed.
    bool disarm() { return std::exchange(armed_, false); }

    /// A full poll has met all requests so far, unless it says that another is needed.
    void end_full_poll(bool needs_another, bool stays_armed) {
        armed_ = stays_armed;
        polls_left_ = needs_another || stays_armed ? 1 : max_quick_polls;
    }

private:
    bool is_check_due();

    static constexpr std::uint32_t max_quick_polls = 1024;

    std::uint32_t polls_left_ = 1;
    bool armed_ = false;
    unsigned pending_ = 0;
    unsigned forced_checks_ = 0;
    Time last_check_{};
    Time timer_time_ = never;
    PrivateDescriptor epoll_;
    PrivateDescriptor requests_;
    PrivateDescriptor timer_;
    SocketWatcher watcher_;
};

}  // namespace braid::driver::shm
