// Reading sysfs. What is missing or unreadable comes back empty.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace braid::driver::sysfs {

/// Under /sys, or under SYSFS_PATH: libibverbs honours that variable, and the two views must agree.
std::string path(std::string_view name);

/// The names in a folder, sorted.
std::vector<std::string> entries(const std::string& folder);

std::string read_attribute(const std::string& path);

/// The last part of a symbolic link's target.
std::string link_target_name(const std::string& path);

/// As Device::pci_bridges.
std::vector<std::string> pci_bridges(const std::string& pci_address);

}  // namespace braid::driver::sysfs
