// The registrations of the caller's memory behind driver::Rdma.
//
// A buffer is registered for one operation, and for just its bytes, unless it lies in a pinned range.
// Nothing else is cached, so no registration can go stale after munmap.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <string>

#include "driver/rdma.hpp"
#include "driver/slots.hpp"
#include "verbs/context.hpp"

namespace braid::verbs {

/// Whether the caller's memory may be registered. Before Linux 5.12 a fork moves registered pages from
/// under the NIC. The cure, ibv_fork_init(), takes those pages and their neighbours from the child, so it
/// is the program's to ask for, never Braid's. If false, offer no RDMA.
bool registration_survives_fork();

class Registrations {
public:
    /// Keeps a local buffer registered. Null if it could not be.
    using Lease = std::shared_ptr<const ibv_mr>;

    explicit Registrations(const Context& context) : context_(context) {}

    /// As in driver::Rdma.
    void pin(Bytes memory) noexcept;
    void unpin(Bytes memory) noexcept;

    /// For the local end of a copy; `access` is what this NIC does to the buffer. Drop the lease before
    /// reporting the copy's end.
    Lease lease(ConstBytes buffer, driver::Access access) noexcept;

    /// Window::key is the 32-bit remote key. For a pinned buffer it allocates nothing.
    std::optional<driver::Window> expose(Bytes buffer, driver::Access access) noexcept;

    /// Ends at once. An abort in a pinned range changes its remote key, which fails the copies of its other
    /// open windows too; local leases are not touched.
    void revoke(const driver::Window& window, driver::Revocation why) noexcept;

    /// Adds registrations_single, _pinned, _reused and _refused, and windows_open.
    void add_counters(std::map<std::string, std::uint64_t>& counters) const;

private:
    /// A pinned range has a registration for each of the last three, so a key has no right to spare.
    enum class Use : std::uint8_t { local_read, local_write, remote_read, remote_write };
    /// Shared by its users, any of whom may end it early by emptying it.
    using Shared = std::shared_ptr<Registration>;
    using Extent = std::pair<std::uintptr_t, std::size_t>;

    struct PinnedRange {
        std::size_t pins = 0;
        std::array<Shared, 4> registrations{};
        std::array<bool, 4> refused{};  ///< Too large or read-only: not worth another try.
    };

    struct OpenWindow {
        Shared registration{};
        std::uint64_t handle =
            0;  ///< A serial number above its slot's, so that an old handle closes nothing.
    };

    Shared obtain(ConstBytes buffer, Use use);
    Shared from_pinned(Extent buffer, Use use);
    Shared make(Extent extent, Use use);

    const Context& context_;
    std::map<Extent, PinnedRange> pinned_;
    std::size_t longest_pinned_ = 0;
    driver::Slots<OpenWindow> windows_;
    std::uint64_t windows_opened_ = 0;
    bool warned_ = false;

    std::uint64_t made_single_ = 0;
    std::uint64_t made_pinned_ = 0;
    std::uint64_t reused_ = 0;
    std::uint64_t refused_ = 0;
};

}  // namespace braid::verbs
