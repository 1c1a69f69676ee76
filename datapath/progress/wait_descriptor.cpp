#include "datapath/progress/wait_descriptor.hpp"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <system_error>

namespace braid::progress {

void throw_descriptor_error() {
    throw Error(Status::out_of_memory, "cannot make a wait descriptor (" +
                                           std::generic_category().message(errno) + "); raise ulimit -n");
}

WaitDescriptor::WaitDescriptor(Domain& domain)
    : domain_(domain),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      timer_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) {
    if (!epoll_ || !timer_ || !sleeper_.wakeup) throw_descriptor_error();
    add(timer_.get());
    add(sleeper_.wakeup.descriptor());
    for (const int descriptor : domain.descriptors()) add(descriptor);
    domain.wait_descriptors().push_back(*this);
    wake();
}

WaitDescriptor::~WaitDescriptor() {
    unlink();
    sleeper_.unlink();
}

void WaitDescriptor::add(int descriptor) {
    epoll_event event{.events = EPOLLIN};
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) throw_descriptor_error();
}

// Closing a descriptor is not enough: a forked child's copy would keep it in the set.
void WaitDescriptor::remove(int descriptor) {
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, descriptor, nullptr);
}

void WaitDescriptor::sleep_until(Time deadline) {
    if (std::exchange(timer_set_for_, deadline) != deadline) {
        // Setting the timer also clears an expiry. Zero disarms it.
        const std::int64_t at = deadline == never ? 0 : deadline.time_since_epoch().count();
        const itimerspec setting{.it_value = {at / 1'000'000'000, at % 1'000'000'000}};
        timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
    }
    sleeper_.clear();
    domain_.add_sleeper(sleeper_);
}

}  // namespace braid::progress
