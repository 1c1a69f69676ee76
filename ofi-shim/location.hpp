// An endpoint's address and device: the answer to fi_getinfo's node, service, addresses and domain name.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <braid/address.hpp>
#include <braid/device.hpp>

#include "ofi-shim/address_format.hpp"

namespace braid::ofi {

struct Location {
    /// The bare address to listen on. Unset: peers learn the full address from fi_getname.
    std::optional<Address> source{};
    std::optional<Address> destination{};
    /// An interface or device, such as "eth0" or "efa_0".
    std::string domain{};
    Device device{};
};

/// Fills in what `wanted` leaves open. Throws Refusal if this host has no such address or device, and
/// Error if a variable of the provider that Braid stands in for is wrong.
Location locate(Location wanted, AddressFormat format, std::string_view provider, const Settings& settings);

/// The same IP address, with port 0.
Address without_port(const Address& address);

/// Settings::devices for a domain with this name and source address.
std::string devices_for(const Location& place, std::string_view provider, const Settings& settings);

}  // namespace braid::ofi
