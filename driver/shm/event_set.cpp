#include "driver/shm/event_set.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <array>

#include "driver/clock.hpp"
#include "driver/shm/errors.hpp"

namespace braid::driver::shm {

EventSet::EventSet()
    : epoll_([] { return epoll_create1(EPOLL_CLOEXEC); }),
      requests_([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); }),
      timer_([] { return timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK); }) {
    const bool are_open = epoll_ && requests_ && timer_;
    if (!are_open || !add(requests_.get(), Event::none) || !add(timer_.get(), Event::timer)) {
        throw_system_error("make a descriptor to sleep on");
    }
    watcher_.watch(epoll_.get());
}

bool EventSet::add(int fd, Event event) {
    epoll_event entry{.events = EPOLLIN | EPOLLET, .data = {.u32 = static_cast<unsigned>(event)}};
    return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &entry) == 0;
}

// Without AIO: around each sleep, and otherwise once for each tick of the kernel's clock.
bool EventSet::is_check_due() {
    if (forced_checks_ > 0) {
        --forced_checks_;
        return true;
    }
    const Time now = read_coarse_clock();
    return std::exchange(last_check_, now) != now;
}

void EventSet::collect() {
    const bool has_news = watcher_.works() ? watcher_.has_fired() : is_check_due();
    if (!has_news) return;

    std::array<epoll_event, 32> entries;  // More than the set ever holds.
    const int count = epoll_wait(epoll_.get(), entries.data(), entries.size(), 0);
    for (int i = 0; i < count; ++i) pending_ |= entries[i].data.u32;
    if ((pending_ & static_cast<unsigned>(Event::timer)) != 0) timer_time_ = never;
    if (watcher_.works()) watcher_.watch(epoll_.get());
}

bool EventSet::take(Event event) {
    const auto bit = static_cast<unsigned>(event);
    return (std::exchange(pending_, pending_ & ~bit) & bit) != 0;
}

void EventSet::repeat(Event event) {
    pending_ |= static_cast<unsigned>(event);
    request_poll();
}

void EventSet::set_timer(Time time) {
    if (std::exchange(timer_time_, time) == time) return;
    itimerspec setting{};
    if (time != never) {
        time = std::max(time, Time(Duration(1)));  // Zero would stop the timer.
        const auto seconds = std::chrono::floor<std::chrono::seconds>(time.time_since_epoch());
        setting.it_value = {.tv_sec = seconds.count(),
                            .tv_nsec = (time.time_since_epoch() - seconds).count()};
    }
    timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

void EventSet::request_poll() {
    polls_left_ = 1;
    if (armed_) eventfd_write(requests_.get(), 1);
}

void EventSet::arm() {
    collect();
    armed_ = true;
    polls_left_ = 1;
    forced_checks_ = 2;  // The last poll before the sleep, and the first one after it.
}

}  // namespace braid::driver::shm
