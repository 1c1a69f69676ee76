// The kernel's network interfaces, in the calling thread's namespace.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <braid/device.hpp>

#include "driver/ip/address.hpp"

namespace braid::driver::ip {

/// Enough source ports to cover the uplinks of most switches.
inline constexpr std::uint32_t default_paths = 8;

using Mac = std::array<std::uint8_t, 6>;

struct Interface {
    std::string name{};
    unsigned index = 0;
    bool up = false;
    bool carrier = false;
    bool loopback = false;
    std::optional<Mac> mac{};  ///< Empty unless it is Ethernet.
    std::uint32_t mtu = 0;
    std::vector<Subnet> addresses{};  ///< Best first: routable before link-local, then IPv4 before IPv6.
    std::optional<Host> gateway{};    ///< Of its IPv4 default route.
    std::string pci_address{};
    std::uint64_t bits_per_second = 0;

    std::optional<Subnet> address_of_version(std::uint8_t version) const;
};

/// Best first, loopback last.
std::vector<Interface> interfaces();

/// Case matters only between two names that differ in nothing else.
std::optional<Interface> interface_named(std::string_view name);
std::optional<Interface> interface_with(const Host& address);

/// Every address of the host, for error messages.
std::string list_addresses();

/// Fills in what the interface tells, and whether it is down. The name and the addressing are the caller's.
Device device_of(const Interface& interface);

/// Throws Error, with the reason, unless the device is usable.
void require_usable(const Device& device);

/// -1 if unknown.
int numa_node_of(const std::string& pci_address);

}  // namespace braid::driver::ip
