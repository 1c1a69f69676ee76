#include "datapath/progress/watch.hpp"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <system_error>

#include "datapath/progress/endpoint.hpp"

namespace braid::progress {

void throw_descriptor_error() {
    throw Error(Status::out_of_memory, "cannot make a wait descriptor (" +
                                           std::generic_category().message(errno) + "); raise ulimit -n");
}

Watch::Watch(Domain& domain)
    : domain_(domain),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      timer_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) {
    if (!epoll_ || !timer_ || !sleeper_.bell) throw_descriptor_error();
    include(timer_.get());
    include(sleeper_.bell.descriptor());
    for (const Endpoint* endpoint : domain.endpoints()) add(*endpoint);
    domain.watches().push_back(*this);
    wake();
}

Watch::~Watch() {
    unlink();
    sleeper_.unlink();
}

void Watch::include(int descriptor) {
    epoll_event event{.events = EPOLLIN};
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) throw_descriptor_error();
}

void Watch::add(const Endpoint& endpoint) {
    for (const session::Port& port : endpoint.ports()) {
        if (port.link->descriptor() >= 0) include(port.link->descriptor());
    }
}

// Closing a descriptor is not enough: a forked child's copy would keep it in the set.
void Watch::remove(const Endpoint& endpoint) {
    for (const session::Port& port : endpoint.ports()) {
        epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, port.link->descriptor(), nullptr);
    }
}

void Watch::sleep_until(Time deadline) {
    if (std::exchange(timer_set_for_, deadline) != deadline) {
        // Setting the timer also clears an expiry. Zero disarms it.
        const std::int64_t at = deadline == never ? 0 : deadline.time_since_epoch().count();
        const itimerspec setting{.it_value = {at / 1'000'000'000, at % 1'000'000'000}};
        timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
    }
    sleeper_.silence();
    domain_.add_sleeper(sleeper_);
}

}  // namespace braid::progress
