// The registrations of the caller's memory behind driver::Rdma and driver::Outgoing::memory.
//
// A buffer with a memory handle uses a registration of the handle's whole range, which the handle keeps for
// all links on the NIC. Any other buffer, and one whose handle the NIC refuses, is registered for one copy
// or window, and for just its bytes.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "driver/rdma.hpp"
#include "driver/registration.hpp"
#include "driver/slots.hpp"
#include "verbs/context.hpp"

namespace braid::verbs {

/// Whether the caller's memory may be registered. Before Linux 5.12 copy-on-write after a fork can give the
/// process other pages than the NIC uses. ibv_fork_init() prevents that, but hides those pages and their
/// neighbours from the child, so only the program may ask for it. If false, offer no RDMA.
bool registration_survives_fork();

/// One link's use of registered memory. Name a registered byte to the NIC by Keys::address_of().
class Registrations final : driver::Registrar {
public:
    /// With `relaxed_ordering`, the NIC's writes to memory may pass each other on the PCIe bus.
    explicit Registrations(std::shared_ptr<const Context> context, bool relaxed_ordering = false)
        : context_(std::move(context)), relaxed_ordering_(relaxed_ordering) {}
    Registrations(const Registrations&) = delete;
    Registrations& operator=(const Registrations&) = delete;
    /// Invalidates every remote key that this link gave out, which the shared protection domain would
    /// otherwise go on honouring through other links.
    ~Registrations();

    /// For the local end of a copy; `access` is what this NIC does to the buffer. Null if it is refused.
    /// Drop the lease before reporting the copy's end.
    driver::Lease lease(driver::LocalBuffer buffer, driver::Access access) noexcept;
    /// For sending a datagram's body in place. Null if it has to be copied.
    driver::Lease lease_body(const driver::Outgoing& datagram) noexcept;

    /// Window::key is the 32-bit remote key.
    std::optional<driver::Window> expose(driver::LocalBuffer buffer, driver::Access access) noexcept;
    /// As Rdma::revoke(). An abort changes the remote key of the handle's range, which fails the copies of
    /// its other open windows too, on any link. It has to wait while requests of this domain use the range.
    bool revoke(const driver::Window& window, driver::Revocation why, std::uint64_t cookie) noexcept;
    /// Whether a revoke is pending. No descriptor signals its end, so the link must not sleep long.
    bool is_revoking() const { return !revoking_.empty(); }
    /// The result of one that has ended, for the link's poll().
    std::optional<driver::RdmaResult> take_revoked() noexcept;

    /// Adds registrations_single, _pinned, _reused and _refused, and windows_open.
    void add_counters(std::map<std::string, std::uint64_t>& counters) const;

private:
    using Exposure = driver::RegistrationSet::Exposure;

    struct OpenWindow {
        Exposure exposure{};
        driver::Lease own{};  ///< If the registration is for this window alone.
        /// A serial number in the high 32 bits and the slot in the low ones, so that a stale handle matches
        /// no window.
        std::uint64_t handle = 0;
    };
    struct Revoking {
        Exposure exposure;
        std::uint64_t cookie = 0;
    };

    std::uintptr_t id() const override;
    driver::Lease make(ConstBytes bytes, const driver::DeviceMemory* device, driver::Rights rights,
                       std::uint64_t offset) override;
    driver::Lease make_single(driver::LocalBuffer buffer, driver::Rights rights);
    bool expose_singly(driver::LocalBuffer buffer, driver::Rights rights, OpenWindow& window);
    static driver::RegistrationSet* set_of(ConstBytes bytes, const driver::MemoryHandle* memory);
    void note_exposed(const Exposure& exposure);

    std::shared_ptr<const Context> context_;
    bool relaxed_ordering_;
    driver::Slots<OpenWindow> windows_;
    std::uint64_t windows_opened_ = 0;
    std::vector<Revoking> revoking_;  ///< It has room for every window.
    /// The registrations of handles whose remote keys this link has given out.
    std::map<std::weak_ptr<const driver::Keys>, Exposure, std::owner_less<>> exposed_;
    std::size_t prune_at_ = 0;  ///< The size at which `exposed_` drops its expired entries.
    bool has_warned_ = false;
    bool has_warned_of_device_ = false;
    std::uint64_t made_ = 0;
    std::uint64_t made_single_ = 0;
    std::uint64_t handle_uses_ = 0;
    std::uint64_t refused_ = 0;
};

}  // namespace braid::verbs
