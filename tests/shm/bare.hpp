// Bare shm links, below the datapath.
#pragma once

#include "driver/rdma.hpp"
#include "tests/link/rig.hpp"
#include "tests/shm/probes.hpp"
#include "tests/support/hosts.hpp"

namespace braid::driver::rig {

using test::Host;
using test::run_hosts;

/// A link that can sleep, and that checks what it is asked to do.
struct Bare : Side {
    Bare();
    /// Both hosts make one, and each gets a route to the other.
    explicit Bare(Host& host);

    Route connect(const Locator& to) const;
    Rdma& rdma() const { return *link->rdma(); }

    /// Whether the link took it.
    bool offer(const Payload& payload) const;
    void poll(int times = 1);
    /// Polls, sleeping in between as the contract allows, until the condition holds. A wake that never comes
    /// fails the test.
    void until(const std::function<bool()>& done, test::Where where = test::Where::current());
    /// Polls for some milliseconds.
    void settle();

    /// Returns where the window starts.
    RemoteSpot expose(Bytes buffer, Access access, Window& window) const;
    Status copy(Access access, Bytes local, RemoteSpot remote, std::uint64_t cookie = 1) const;
};

}  // namespace braid::driver::rig
