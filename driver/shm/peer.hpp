#pragma once

#include <sys/types.h>

#include <memory>

#include "driver/fork.hpp"
#include "driver/list.hpp"
#include "driver/shm/backoff.hpp"
#include "driver/shm/copy_costs.hpp"
#include "driver/shm/layout.hpp"

namespace braid::driver::shm {

class ShmConnection;

/// Another transport on this host, or this one itself. All connections to its endpoints share it.
struct Peer : Hook<struct Unwatched>, Hook<struct Changed> {
    explicit Peer(std::uint64_t transport) : id(transport) {}
    ~Peer() {
        braid::unlink<Unwatched>(*this);
        braid::unlink<Changed>(*this);
    }

    bool is_gone() const { return end != Status::ok; }
    bool allows_attach() const { return pid != 0 && !attach_denied; }

    const std::uint64_t id;
    std::shared_ptr<Segment> segment;  ///< Null until its first hello.
    pid_t pid = 0;                     ///< Zero if its process is not known, or cannot be seen from here.
    Status end = Status::ok;           ///< Why it will never touch shared memory again.
    bool is_introduced = false;        ///< It has our segment, or the kernel holds that for it.
    bool attach_denied = false;
    bool ipc_denied = false;
    /// After this time, the peer is probed again before an attach to one of its regions.
    Time pid_trusted_until{};
    std::uint32_t buffers_held = 0;         ///< By all our channels to it.
    List<ShmConnection, Peer> connections;  ///< Oldest first.

    // For Attach alone.
    CopyCosts copy_costs;
    Time buffers_full_since = never;

    // For PeerTable alone.
    PrivateDescriptor process;  ///< A pidfd, for a few peers only.
    Backoff hello_backoff;
    std::uint64_t sleep_woken = 0;
    std::uint64_t sweep_probed = 0;
    bool is_wake_owed = false;
};

}  // namespace braid::driver::shm
