#include "driver/ip/interfaces.hpp"

#include <fmt/core.h>

#include <algorithm>

#include <braid/status.hpp>

#include "driver/text.hpp"

namespace braid::driver::ip {
namespace {

std::optional<Subnet> address_within(const Interface& interface, const Subnet& subnet) {
    for (const Subnet& own : interface.addresses) {
        if (subnet.contains(own.host)) return own;
        // Loopback has every address of its subnet.
        const bool is_inside = interface.loopback && own.contains(subnet.host) && !subnet.host.is_any();
        if (is_inside && subnet.prefix >= own.prefix) return Subnet{subnet.host, own.prefix};
    }
    return std::nullopt;
}

}  // namespace

std::optional<Subnet> Interface::address_of_version(std::uint8_t version) const {
    const auto found =
        std::ranges::find(addresses, version, [](const Subnet& own) { return own.host.version; });
    return found == addresses.end() ? std::nullopt : std::optional<Subnet>(*found);
}

std::optional<Interface> interface_named(std::string_view name) {
    std::optional<Interface> similar;
    for (Interface& interface : interfaces()) {
        if (interface.name == name) return std::move(interface);
        if (!similar && fold(interface.name) == fold(name)) similar = std::move(interface);
    }
    return similar;
}

std::optional<Interface> interface_with(const Host& address) {
    for (Interface& interface : interfaces()) {
        const bool has_it = std::ranges::any_of(interface.addresses, [&](const Subnet& own) {
            return interface.loopback ? own.contains(address) : own.host == address;
        });
        if (has_it) return std::move(interface);
    }
    return std::nullopt;
}

std::optional<Attachment> attachment_named(std::string_view name) {
    if (const std::optional<Subnet> subnet = subnet_named(name)) {
        for (Interface& interface : interfaces()) {
            const std::optional<Subnet> own = address_within(interface, *subnet);
            if (own) return Attachment{std::move(interface), *own};
        }
        throw Error(Status::device_error,
                    fmt::format("BRAID_DEVICES: no interface has an address in {}; this host has {}", name,
                                list_addresses()));
    }
    if (name.find(':') == std::string_view::npos) return std::nullopt;
    for (const Interface& interface : interfaces()) {
        for (const OwnAddress& own : interface.addresses) {
            if (fold(own.label) == fold(name)) return Attachment{interface, own};
        }
    }
    return std::nullopt;
}

std::optional<Subnet> subnet_named(std::string_view name) {
    if (name.find('/') == std::string_view::npos) return std::nullopt;
    if (const std::optional<Subnet> subnet = parse_subnet(name)) return subnet;
    throw Error(
        Status::invalid_argument,
        fmt::format("BRAID_DEVICES: '{}' is no subnet; write one such as 10.1.0.0/16 or fd00::/64", name));
}

std::string list_addresses() {
    std::string text;
    for (const Interface& interface : interfaces()) {
        for (const Subnet& own : interface.addresses) {
            text += fmt::format("{}{} ({})", text.empty() ? "" : ", ", to_string(own.host), interface.name);
        }
        for (const TentativeAddress& own : interface.tentative) {
            text += fmt::format("{}{} ({}, but {})", text.empty() ? "" : ", ", to_string(own.host),
                                interface.name, own.is_duplicate ? "a duplicate" : "tentative");
        }
    }
    return text.empty() ? "none" : text;
}

Device device_of(const Interface& interface) {
    Device device{.pci_address = interface.nic_pci_address,
                  .bits_per_second = interface.bits_per_second,
                  .numa_node = numa_node_of(interface.nic_pci_address),
                  .usable = interface.carrier};
    if (!interface.up) {
        device.reason = fmt::format("it is down; run `ip link set {} up`", interface.name);
    } else if (!interface.carrier) {
        device.reason = "it has no carrier; check its cable or its other end";
    }
    return device;
}

void require_usable(const Device& device) {
    if (device.usable) return;
    throw Error(Status::device_error, fmt::format("{} cannot be used: {}", device.name, device.reason));
}

}  // namespace braid::driver::ip
