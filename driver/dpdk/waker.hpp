#pragma once

#include "driver/descriptor.hpp"
#include "driver/time.hpp"

namespace braid::driver::dpdk {

/// How one link of a port sleeps. If the port is backed by a socket, the link waits for that and for a
/// wake-up descriptor, which another link signals when it has fetched this one's frames. Otherwise the link
/// sleeps on a timer.
class Waker {
public:
    /// `socket` is the port's, or -1. Throws Error.
    explicit Waker(int socket);

    /// Both are -1 without a socket.
    int descriptor() const { return epoll_.get(); }
    int wakeup() const { return wakeup_.get(); }

    /// Clears the socket's pending error, which keeps it readable after its interface went down.
    void clear_error() const noexcept;

    /// How long to sleep: a fraction of the time since the link was last busy.
    Duration sleep_time(bool busy) noexcept;

private:
    int socket_;
    Descriptor wakeup_;
    Descriptor epoll_;
    Time idle_since_{};
};

}  // namespace braid::driver::dpdk
