// A fabric is a directory in /dev/shm, through which processes find each other's queue pairs.
#pragma once

#include <array>
#include <set>
#include <string>

#include "efa-model/adapter.hpp"
#include "efa-model/claims.hpp"

namespace efa_model {

/// A process joins each fabric once and stays until it ends, to keep its claims.
class Fabric {
public:
    explicit Fabric(const std::string& name);

    /// Builds the sysfs tree that libibverbs reads, and returns its root.
    const std::string& sysfs(const Settings& settings);
    /// Likewise, the tree that hwloc reads in place of the root directory.
    const std::string& hwloc_root(const Settings& settings);

    Adapter& adapter(DeviceId port) { return (*adapters_)[port.index()]; }
    /// Wakes the device thread of each process that has the device open.
    void wake_users(DeviceId port) const;

    /// For a process that is ending: lets sweep() take the directory if nobody else uses it.
    void leave() { directory_.reset(); }

    /// Removes this user's fabrics that no process has joined, those of killed processes among them.
    static void sweep();

    /// An owner's file is its DeviceMemory.
    Claims queue_pairs;
    /// One for each open device node. An owner's file is the pipe on which its device thread sleeps.
    Claims users;

private:
    using Adapters = std::array<Adapter, std::size_t{max_hosts} * max_devices>;

    std::string path_;
    File directory_;
    Mapped<Adapters> adapters_;
    /// Callers keep pointers to these.
    std::set<std::string> sysfs_roots_;
};

}  // namespace efa_model
