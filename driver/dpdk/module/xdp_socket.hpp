#pragma once

#include <sys/types.h>

#include <functional>

namespace braid::driver::dpdk {

/// DPDK 22.11.11 miscounts its references and never closes af_xdp's socket. The interface's queue then stays
/// taken, and the packet buffers pinned, until the process ends. This closes the socket if the driver has
/// not.
class XdpSocket {
public:
    XdpSocket() = default;
    XdpSocket(const XdpSocket&) = delete;
    XdpSocket& operator=(const XdpSocket&) = delete;
    ~XdpSocket();

    /// Notes which XDP socket the call opens.
    void watch(const std::function<void()>& open);

private:
    int fd_ = -1;
    ino_t inode_ = 0;
};

}  // namespace braid::driver::dpdk
