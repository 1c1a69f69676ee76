// DPDK does not tell which file descriptors it opens, so they are found by looking before and after.
#pragma once

#include <sys/types.h>

#include <functional>
#include <vector>

namespace braid::driver::dpdk {

/// Runs `work` and returns the descriptors that are new. It marks them close-on-exec, which DPDK neglects:
/// a program that the host starts should not inherit a raw socket.
std::vector<int> opened_by(const std::function<void()>& work);

/// The socket under an af_packet or af_xdp port, which a sleeper can wait on.
class DriverSocket {
public:
    DriverSocket() = default;
    DriverSocket(const DriverSocket&) = delete;
    DriverSocket& operator=(const DriverSocket&) = delete;
    /// Closes it if the driver has not. DPDK 22.11.11's af_xdp miscounts its references and never does, which
    /// would leave the interface's queue taken until the process ends.
    ~DriverSocket();

    /// Takes the one socket of that domain. If another thread has opened a second, it takes neither.
    void find(int domain, const std::vector<int>& candidates);

    /// -1 if there is none.
    int get() const { return fd_; }

private:
    int fd_ = -1;
    ino_t inode_ = 0;
};

}  // namespace braid::driver::dpdk
