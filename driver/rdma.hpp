// Moving bytes straight between two processes' buffers: RDMA on a NIC, cross-memory attach on one host.
//
// One end exposes a window, for an operation or a one-sided region, and sends its key in a packet; the other
// end reads or writes it. Anything here may be refused or fail, and the datapath then sends the bytes as
// segments. So a driver never retries, and never has to tell why.
#pragma once

#include <cstdint>
#include <optional>

#include <braid/types.hpp>

#include "driver/link.hpp"

namespace braid::driver {

struct RdmaTraits {
    bool can_read = false;
    bool can_write = false;
    std::uint64_t threshold = 64 << 10;  ///< Up to this size, copying is cheaper.
    std::uint64_t max_size = 1 << 30;    ///< Of one read or write.
    std::uint32_t max_ranges = 1;        ///< Of one copy_ranges().
    bool reaches_gpus = false;           ///< It may be given device memory.
};

enum class Access : std::uint8_t { read, write };

/// A buffer that the peer on one route may access.
struct Window {
    std::uint64_t key = 0;     ///< For the peer.
    std::uint64_t handle = 0;  ///< For revoke().
    std::uint64_t address =
        0;  ///< The peer's name for the first byte. The same on all rails of a connection.
};

/// A place inside a peer's window. It comes from the network: check it.
struct RemoteSpot {
    std::uint64_t key = 0;
    std::uint64_t address = 0;  ///< Counted from Window::address.
};

/// Why a window closes.
enum class Revocation : std::uint8_t {
    finished,  ///< The peer said that it is done with the window.
    aborted,   ///< The peer may still be copying, and must fail from now on, in pinned memory too.
};

class Rdma {
public:
    virtual const RdmaTraits& rdma_traits() const noexcept = 0;

    // A buffer that has a memory handle uses the handle's registration, which is made at first use and may
    // be refused for a range that is too large. One that is in use outlasts its handle.

    /// With Access::read the buffer is never written, and may be read-only memory.
    virtual std::optional<Window> expose(Route route, LocalBuffer buffer, Access access) noexcept = 0;

    /// True: the peer can no longer touch the buffer. False: it is in mid-copy, and an RdmaResult with
    /// this cookie follows when it has stopped. Valid after disconnect() too.
    virtual bool revoke(const Window& window, Revocation why, std::uint64_t cookie) noexcept = 0;

    /// Start a copy. Status::ok: one RdmaResult follows, in bounded time once the route is disconnected,
    /// and success means that the bytes are in place. Status::again: no room until another copy ends.
    /// Anything else: not by RDMA.
    virtual Status read(Route route, LocalBuffer sink, RemoteSpot source, std::uint64_t cookie) noexcept = 0;
    virtual Status write(Route route, LocalBuffer source, RemoteSpot sink, std::uint64_t cookie) noexcept = 0;

    /// As read() or write(), for several ranges with one result. None is empty. Their offsets count from
    /// `local` and `remote`.
    virtual Status copy_ranges(Route /*route*/, Access /*direction*/, LocalBuffer /*local*/,
                               RemoteSpot /*remote*/, std::span<const Range> /*ranges*/,
                               std::uint64_t /*cookie*/) noexcept {
        return Status::unsupported;
    }

    /// Lets the peer on this route use write_with_immediate(), until the route is disconnected. False if
    /// this link could not tell that peer's immediates from another's.
    virtual bool accept_immediates(Route /*route*/) noexcept { return false; }
    /// As write(), and once the bytes are in place the peer's link receives an Immediate, at most once. That
    /// link must have accepted them. The caller has one such write under way on a route at most.
    virtual Status write_with_immediate(Route /*route*/, LocalBuffer /*source*/, RemoteSpot /*sink*/,
                                        std::uint32_t /*data*/, std::uint64_t /*cookie*/) noexcept {
        return Status::unsupported;
    }

protected:
    ~Rdma() = default;
};

}  // namespace braid::driver
