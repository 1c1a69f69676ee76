#pragma once

#include "driver/descriptor.hpp"
#include "driver/time.hpp"

namespace braid::driver::dpdk {

/// How one link of a port sleeps. If the port lies on a socket, it waits for that and for a bell, which rings
/// when another link has fetched its frames. Otherwise it naps.
class Waker {
public:
    /// `socket` is the port's, or -1. Throws Error.
    explicit Waker(int socket);

    /// Both are -1 without a socket.
    int descriptor() const { return either_.get(); }
    int wakeup() const { return wakeup_.get(); }

    /// A socket whose interface went down would stay readable.
    void clear_error() const noexcept;

    /// How long to sleep: a fraction of the time since the link was last busy.
    Duration nap(bool busy) noexcept;

private:
    int socket_;
    Descriptor wakeup_;
    Descriptor either_;
    Time idle_since_{};
};

}  // namespace braid::driver::dpdk
