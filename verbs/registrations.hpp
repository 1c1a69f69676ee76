// The registrations of the caller's memory behind driver::Rdma.
//
// A buffer with a memory handle uses a registration of the handle's whole range, which the handle keeps for
// all links on the NIC. Any other buffer is registered for one operation, and for just its bytes. Nothing
// else is cached, so no registration can go stale after munmap.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "driver/rdma.hpp"
#include "driver/slots.hpp"
#include "verbs/context.hpp"

namespace braid::verbs {

/// Whether the caller's memory may be registered. Before Linux 5.12 a fork moves registered pages from
/// under the NIC. ibv_fork_init() prevents that, but hides those pages and their neighbours from the child,
/// so only the program may ask for it. If false, offer no RDMA.
bool registration_survives_fork();

/// One link's use of registered memory.
class Registrations {
public:
    /// Keeps a local buffer registered. Null if it could not be. It must not outlive the Registrations.
    using Lease = std::shared_ptr<const ibv_mr>;

    explicit Registrations(std::shared_ptr<const Context> context) : context_(std::move(context)) {}
    Registrations(const Registrations&) = delete;
    Registrations& operator=(const Registrations&) = delete;
    /// Invalidates every remote key that this link gave out, which the shared protection domain would
    /// otherwise go on honouring through other links.
    ~Registrations();

    /// For the local end of a copy; `access` is what this NIC does to the buffer. Drop the lease before
    /// reporting the copy's end.
    Lease lease(driver::LocalBuffer buffer, driver::Access access) noexcept;

    /// Window::key is the 32-bit remote key. For a pinned buffer it allocates only the first time.
    std::optional<driver::Window> expose(driver::LocalBuffer buffer, driver::Access access) noexcept;

    /// Ends at once. An abort in a pinned range changes its remote key, which fails the copies of its other
    /// open windows too, on any link; local leases are not touched.
    void revoke(const driver::Window& window, driver::Revocation why) noexcept;

    /// Adds registrations_single, _pinned, _reused and _refused, and windows_open.
    void add_counters(std::map<std::string, std::uint64_t>& counters) const;

private:
    /// A pinned range has a registration for each of the last three, so that a key grants one right only.
    enum class Use : std::uint8_t { local_read, local_write, remote_read, remote_write };
    /// Shared by its users, any of whom may end it early by emptying it.
    using Shared = std::shared_ptr<Registration>;

    /// What a MemoryHandle keeps for one NIC.
    struct PinnedRange {
        std::shared_ptr<const Context> context;  ///< The handle may outlive every link.
        std::array<Shared, 4> registrations{};
        std::array<bool, 4> refused{};  ///< Too large or read-only: not worth another try.
    };

    struct OpenWindow {
        Shared registration{};
        /// A serial number above its slot's, so that an old handle closes nothing.
        std::uint64_t handle = 0;
    };

    Shared obtain(driver::LocalBuffer buffer, Use use);
    Shared from_pinned(driver::MemoryHandle& memory, Use use);
    Shared make(ConstBytes bytes, Use use);
    void note_exposed(const Shared& registration);

    std::shared_ptr<const Context> context_;
    driver::Slots<OpenWindow> windows_;
    std::uint64_t windows_opened_ = 0;
    /// The registrations of pinned ranges whose remote keys this link has given out.
    std::set<std::weak_ptr<Registration>, std::owner_less<>> exposed_;
    std::size_t prune_at_ = 0;  ///< The size at which `exposed_` drops its expired entries.
    bool warned_ = false;

    std::uint64_t made_single_ = 0;
    std::uint64_t made_pinned_ = 0;
    std::uint64_t reused_ = 0;
    std::uint64_t refused_ = 0;
};

}  // namespace braid::verbs
