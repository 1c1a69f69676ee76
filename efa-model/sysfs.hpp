#pragma once

#include <string>

#include "efa-model/settings.hpp"

namespace efa_model {

/// Makes, unless it is there, what libibverbs and libfabric read from /sys about one host's EFA devices.
/// The tree is beneath `directory`; returns its root.
std::string build_sysfs(const std::string& directory, const Settings& settings);

/// Makes, unless it is there, a root directory with this machine's /proc and /sys, in which the PCI devices
/// include the NICs of the tree at `sysfs`. MPI looks its NIC up in hwloc, and MPICH crashes if it is
/// missing. On a host with GPUs, the PCI devices are those of the tree alone.
std::string build_hwloc_root(const std::string& sysfs, const Settings& settings);

}  // namespace efa_model
