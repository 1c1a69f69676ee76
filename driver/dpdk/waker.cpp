#include "driver/dpdk/waker.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>

#include <braid/status.hpp>

namespace braid::driver::dpdk {

using namespace std::chrono_literals;

Waker::Waker(int socket) : socket_(socket) {
    if (socket < 0) return;
    wakeup_ = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    epoll_ = Descriptor(epoll_create1(EPOLL_CLOEXEC));
    for (const int source : {socket, wakeup_.get()}) {
        epoll_event readable{.events = EPOLLIN};
        if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, source, &readable) != 0) {
            throw Error(Status::device_error, "cannot make a dpdk link's descriptor; raise ulimit -n");
        }
    }
}

void Waker::clear_error() const noexcept {
    int error = 0;
    socklen_t length = sizeof error;
    getsockopt(socket_, SOL_SOCKET, SO_ERROR, &error, &length);
}

Duration Waker::sleep_time(bool busy) noexcept {
    const Time now = std::chrono::steady_clock::now();
    if (busy) idle_since_ = now;
    return std::clamp<Duration>((now - idle_since_) / 8, 25us, 5ms);
}

}  // namespace braid::driver::dpdk
