// The host's PCI Ethernet controllers, from sysfs alone: nothing here touches a device.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace braid::driver::dpdk {

std::vector<std::string> pci_ethernet_addresses();

/// The full address of such a controller; `name` may leave out the domain.
std::optional<std::string> find_pci_ethernet(std::string_view name);

/// Why DPDK cannot take it, with the remedy; empty if nothing is in the way. `has_interface` says that the
/// caller sees a kernel interface on it.
std::string pci_obstacle(const std::string& address, bool has_interface);

}  // namespace braid::driver::dpdk
