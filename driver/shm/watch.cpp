#include "driver/shm/watch.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <bit>
#include <ctime>

#include "driver/shm/errors.hpp"

namespace braid::driver::shm {

Watch::Watch()
    : epoll_([] { return epoll_create1(EPOLL_CLOEXEC); }),
      requests_([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); }) {
    if (!epoll_ || !requests_ || !add(requests_.get(), {}))
        throw_system_error("make a descriptor to sleep on");
    tripwire_.set(epoll_.get());
}

Watch::~Watch() {
    if (birthplace_.is_here()) eventfd_write(requests_.get(), 1);  // Trips the wire, which ends its request.
}

bool Watch::add(int fd, Source source) {
    epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.u64 = std::bit_cast<std::uint64_t>(source)}};
    return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0;
}

// Without a tripwire: around each sleep, and otherwise once for each tick of the kernel's clock.
bool Watch::is_time_to_look() {
    if (looks_owed_ > 0) {
        --looks_owed_;
        return true;
    }
    timespec coarse{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &coarse);
    const Duration now = std::chrono::seconds(coarse.tv_sec) + Duration(coarse.tv_nsec);
    return std::exchange(last_look_, now) != now;
}

std::span<const Source> Watch::take_ready() {
    const bool has_news = tripwire_.works() ? tripwire_.is_tripped() : is_time_to_look();
    if (!has_news) return {};

    std::array<epoll_event, batch> events;
    const int count = std::max(0, epoll_wait(epoll_.get(), events.data(), events.size(), 0));
    for (int i = 0; i < count; ++i) ready_[i] = std::bit_cast<Source>(std::uint64_t{events[i].data.u64});
    if (tripwire_.works()) tripwire_.set(epoll_.get());
    return std::span(ready_).first(count);
}

void Watch::request_poll() {
    alert_ = true;
    if (armed_) eventfd_write(requests_.get(), 1);
}

void Watch::arm() {
    armed_ = true;
    alert_ = true;
    looks_owed_ = 2;  // The last poll before the sleep, and the first one after it.
}

}  // namespace braid::driver::shm
