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

/// Best first. A temporary IPv6 address expires within days, and a deprecated one is about to.
enum class Lifetime : std::uint8_t { stable, temporary, deprecated };

struct OwnAddress : Subnet {
    Lifetime lifetime = Lifetime::stable;
    std::string label{};  ///< Of an IPv4 address: the interface's name, or an alias such as "eth0:1".
};

/// An IPv6 address that has not passed duplicate address detection. No socket can be bound to it.
struct TentativeAddress {
    Host host{};
    bool is_duplicate = false;
};

/// How an interface is joined to others, which are given by index. Zero is none.
struct Stacking {
    std::string kind{};  ///< As `ip link add` names it: "bond", "vlan", "bridge". Empty for a NIC.
    unsigned parent = 0;
    bool is_parent_elsewhere = false;  ///< In another namespace.
    unsigned master = 0;               ///< The bond or bridge of which it is a port.
    bool is_standby = false;           ///< A port that its bond does not use now.
};

struct Interface {
    std::string name{};
    unsigned index = 0;
    bool up = false;
    bool carrier = false;
    bool loopback = false;
    std::optional<Mac> mac{};  ///< Empty unless it is Ethernet.
    std::uint32_t mtu = 0;
    /// Best first: routable before link-local, then by lifetime, then IPv4 before IPv6.
    std::vector<OwnAddress> addresses{};
    std::vector<TentativeAddress> tentative{};
    std::optional<Host> gateway{};                  ///< Of its IPv4 default route.
    std::optional<std::uint32_t> default_metric{};  ///< Empty unless it has a default route, IPv4 or IPv6.
    std::string pci_address{};                      ///< Empty unless it is a PCI device itself.
    std::uint64_t bits_per_second = 0;
    Stacking stacking{};
    bool has_nic = false;           ///< It is a NIC, or is stacked on one.
    std::string nic_pci_address{};  ///< Of that NIC; of the fastest active one if there are several.

    std::optional<Subnet> address_of_version(std::uint8_t version) const;
};

/// Best first, loopback last.
std::vector<Interface> interfaces();

/// Case matters only between two names that differ in nothing else.
std::optional<Interface> interface_named(std::string_view name);
std::optional<Interface> interface_with(const Host& address);

/// An address of this host, and its interface.
struct Attachment {
    Interface interface;
    Subnet address;
};

/// What a subnet such as "10.1.0.0/16" or an alias such as "eth0:1" stands for: the best interface with such
/// an address. Empty if the name is neither. Throws Error for a subnet that is malformed or has no address
/// here.
std::optional<Attachment> attachment_named(std::string_view name);

/// Empty unless the name has a '/', which no device's name has. Throws Error if it is then no subnet.
std::optional<Subnet> subnet_named(std::string_view name);

/// Every address of the host, for error messages.
std::string list_addresses();

/// Fills in what the interface tells, and whether it is down. The name and the addressing are the caller's.
Device device_of(const Interface& interface);

/// Throws Error, with the reason, unless the device is usable.
void require_usable(const Device& device);

/// -1 if unknown.
int numa_node_of(const std::string& pci_address);

}  // namespace braid::driver::ip
