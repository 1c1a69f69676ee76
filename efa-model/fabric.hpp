// A fabric is a directory in /dev/shm, through which processes find each other's queue pairs.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "efa-model/settings.hpp"
#include "efa-model/system.hpp"

namespace efa_model {

using Gid = std::array<std::uint8_t, 16>;

/// One device of one host.
struct DeviceId {
    std::uint16_t host;
    std::uint16_t device;

    bool operator==(const DeviceId&) const = default;
    Gid gid() const;
    /// Empty for an address that no device of the model has.
    static std::optional<DeviceId> from_gid(const Gid& gid);
};

/// The process that has a queue pair, and its descriptor for that device's memory.
struct Owner {
    int pid;
    int memory_fd;
    /// Tells this memory from what the same pid had under the same descriptor before.
    std::uint32_t stamp;

    auto operator<=>(const Owner&) const = default;
    static std::uint32_t stamp_of(const File& memory);
};

/// A queue pair's number is a record lock on the fabric's index file, so the kernel frees the number when
/// its process dies, and a child of fork does not inherit it. Closing any descriptor for that file would
/// drop a process's locks: it joins each fabric once and stays until it ends.
class Fabric {
public:
    explicit Fabric(const std::string& name);

    /// Builds the sysfs tree that libibverbs reads, and returns its root.
    const std::string& sysfs(const Settings& settings);

    /// Takes the lowest free number, so numbers are reused as early as they can be.
    std::optional<std::uint32_t> claim(DeviceId port, std::uint32_t limit, const Owner& owner);
    void release(DeviceId port, std::uint32_t queue_pair);
    std::optional<Owner> find(DeviceId port, std::uint32_t queue_pair) const;

    /// A host answers from the first time that it is switched on, though its processes may end.
    void switch_on(DeviceId port);
    bool is_on(DeviceId port) const;

    /// For a process that is ending: lets sweep() take the directory if nobody else uses it.
    void leave() { directory_.reset(); }

    /// Removes this user's fabrics that no process has joined, those of killed processes among them.
    static void sweep();

private:
    std::string path_;
    File directory_;
    File index_;
    /// Callers keep pointers to these.
    std::set<std::string> sysfs_roots_;
};

}  // namespace efa_model
