// The registrations that NICs hold for one MemoryHandle.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "driver/memory.hpp"

namespace braid::driver {

struct Keys {
    std::uint32_t local = 0;
    std::uint32_t remote = 0;
    std::uint64_t offset = 0;  ///< From a virtual address to the NIC's name for it.

    std::uint64_t address_of(const std::byte* byte) const {
        return reinterpret_cast<std::uintptr_t>(byte) + offset;
    }
};

namespace right {
/// Marks the registration of a one-sided region, whose writes must reach memory in order.
inline constexpr Rights one_sided = 8;
}  // namespace right

/// Memory stays registered until the last copy of its lease is gone.
using Lease = std::shared_ptr<const Keys>;

/// A link's way to register memory with its NIC.
class Registrar {
public:
    /// Registrars that have equal ids can use each other's registrations.
    virtual std::uintptr_t id() const = 0;
    /// Null, with errno set, if the NIC refuses. `device` is null for host memory. Throws std::bad_alloc.
    virtual Lease make(ConstBytes bytes, const DeviceMemory* device, Rights rights, std::uint64_t offset) = 0;

protected:
    ~Registrar() = default;
};

/// Mostly one registration for each NIC, made at first use. There is a second only where a key would
/// otherwise give a peer a right that it was not meant to have. Thread-safe.
class RegistrationSet : public std::enable_shared_from_this<RegistrationSet> {
public:
    /// A remote key that is given out. It does not keep the memory registered.
    struct Exposure {
        Keys keys{};
        std::weak_ptr<const Keys> registration{};
        std::weak_ptr<RegistrationSet> set{};

        /// Ends peers' access to the range on every NIC, as soon as no lease is left. Later uses get new
        /// keys.
        void retire() const;
        bool is_valid() const { return !registration.expired(); }
    };

    RegistrationSet(Bytes range, const DeviceMemory* device, Tenure tenure, Rights one_sided);

    // These fail if the NIC refuses the range, and throw std::bad_alloc.
    Lease lease(Registrar& nic, Rights needed);
    std::optional<Exposure> expose(Registrar& nic, Rights needed);

    /// For a window on a part of the range, which this registration serves alone.
    std::optional<Exposure> expose_part(Registrar& nic, ConstBytes part, Rights needed, Lease& registration);

    /// Retires every registration, and makes no more of the whole range. True once they are gone, which may
    /// have to wait for leases.
    bool close();
    /// Likewise for those that serve one-sided access. New ones give peers only what each use needs.
    bool end_one_sided_access();

private:
    struct Entry {
        std::uintptr_t nic = 0;
        Rights rights = 0;
        Lease held{};  ///< Null once retired.
        std::weak_ptr<const Keys> registration{};
    };
    struct Refusal {
        std::uintptr_t nic = 0;
        Rights rights = 0;
        std::uint32_t uses_to_skip = 0;
    };

    bool suits(const Entry& entry, Rights needed) const;
    const Entry* obtain(Registrar& nic, Rights needed);
    bool may_lease(Rights rights) const;
    const Entry* add(Registrar& nic, Rights needed);
    void retire_remote();
    bool is_refused(std::uintptr_t nic, Rights needed);

    const Bytes range_;
    const DeviceMemory* const device_;  ///< The handle's. Nothing is registered once that is gone.
    const Tenure tenure_;
    std::mutex mutex_;
    bool is_closed_ = false;
    Rights one_sided_;
    std::uint64_t offset_;  ///< Of all registrations that have remote rights, since a window has one address.
    std::vector<Entry> entries_;
    std::vector<Refusal> refusals_;
};

/// What this process has registered of the program's memory, summed over its NICs.
std::atomic<std::uint64_t>& registered_bytes();

}  // namespace braid::driver
