// An endpoint's address and device: the answer to fi_getinfo's node, service, addresses and domain name.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <braid/address.hpp>
#include <braid/device.hpp>

#include "ofi-shim/address_format.hpp"
#include "ofi-shim/survey.hpp"

namespace braid::ofi {

/// The name of the domain that uses every device that Braid chooses, where others use one NIC each.
inline constexpr std::string_view all_rails = "all-rails";

struct Location {
    /// The bare address to listen on. Unset: peers learn the full address from fi_getname.
    std::optional<Address> source{};
    std::optional<Address> destination{};
    /// An interface or device, such as "eth0" or "efa_0".
    std::string domain{};
    Device device{};
    /// Whether there must be a source, whatever the format of addresses.
    bool needs_source = false;
};

/// Fills in what `wanted` leaves open. Throws Refusal if this host has no such address or device.
Location locate(Location wanted, AddressFormat format, const Survey& survey);

/// Its IP address as Device::address spells it. Empty if it has none, or the wildcard.
std::string ip_of(const Address& address);

/// The same IP address, with port 0.
Address without_port(const Address& address);

/// Settings::devices for a domain with this name and source address. Under the name of a provider that has
/// a domain for each NIC, a NIC's name leaves the other NICs out.
std::string devices_for(const Location& place, std::string_view provider, const Settings& settings);

}  // namespace braid::ofi
