#pragma once

#include <memory>

#include <braid/memory.hpp>
#include <braid/types.hpp>

namespace braid::driver {

class DeviceMemory;
class RegistrationSet;

using braid::MemoryKind;

/// Why a handle's pages can be trusted to stay.
enum class Tenure : std::uint8_t {
    pinned,     ///< The program has promised it, for a region. One domain uses the handle.
    cached,     ///< The registration cache watches them. Any domain may use the handle.
    operation,  ///< They are the buffer of one operation.
};

/// What NICs may do with registered memory, besides reading it for this process.
using Rights = std::uint8_t;
namespace right {
inline constexpr Rights local_write = 1;
inline constexpr Rights remote_read = 2;
inline constexpr Rights remote_write = 4;
inline constexpr Rights remote = remote_read | remote_write;
}  // namespace right

/// What is known of the memory around a buffer. It travels with the buffer from the API to the link. A null
/// handle means ordinary host memory, which may be unmapped as soon as the operation ends.
///
/// A handle's range stays mapped while the handle is in use, so a NIC keeps its registration.
class MemoryHandle {
public:
    /// `device` is null for host memory. `one_sided` is what every peer may do to the whole range.
    /// Throws std::bad_alloc.
    MemoryHandle(std::shared_ptr<DeviceMemory> device, Bytes range, Tenure tenure = Tenure::pinned,
                 Rights one_sided = 0);
    MemoryHandle(const MemoryHandle&) = delete;
    MemoryHandle& operator=(const MemoryHandle&) = delete;

    MemoryKind kind() const;
    DeviceMemory* device() const { return device_.get(); }
    Tenure tenure() const { return tenure_; }
    Bytes range() const { return range_; }
    bool holds(ConstBytes bytes) const;
    RegistrationSet& registrations() const { return *registrations_; }

private:
    std::shared_ptr<DeviceMemory> device_;
    Tenure tenure_;
    Bytes range_;
    std::shared_ptr<RegistrationSet> registrations_;
};

/// A buffer of the program's, with its handle. The kind of access says whether it may be written.
struct LocalBuffer {
    /// Null for host memory.
    DeviceMemory* device() const { return memory != nullptr ? memory->device() : nullptr; }

    Bytes bytes{};
    MemoryHandle* memory = nullptr;
};

}  // namespace braid::driver
