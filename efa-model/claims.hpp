#pragma once

#include <cstdint>
#include <optional>

#include "efa-model/device_id.hpp"
#include "efa-model/system.hpp"

namespace efa_model {

/// The process that has claimed a number, and a descriptor of its own that others may reopen.
struct Owner {
    int pid;
    int fd;
    /// Tells this file from what the same pid had under the same descriptor before.
    std::uint32_t stamp;

    auto operator<=>(const Owner&) const = default;
    /// This process, with that file.
    static Owner of(const File& file);
};

/// Numbers that each device gives out to processes. A claim is a record lock on a file, so the kernel frees
/// the number when its process dies, and a child of fork does not inherit it. Closing any descriptor for
/// that file would drop all of a process's claims.
class Claims {
public:
    void open(const std::string& path);

    /// Takes the lowest free number, so numbers are reused as early as they can be.
    std::optional<std::uint32_t> claim_lowest(DeviceId port, std::uint32_t limit, const Owner& owner);
    bool claim(DeviceId port, std::uint32_t number, const Owner& owner);
    void release(DeviceId port, std::uint32_t number);
    std::optional<Owner> find(DeviceId port, std::uint32_t number) const;

private:
    File file_;
};

}  // namespace efa_model
