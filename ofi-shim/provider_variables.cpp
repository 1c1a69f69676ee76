// The names and meanings are libfabric 2.6's: ofi_get_list_of_addr in src/common.c, and xnet_init.c,
// verbs_info.c and efa_env.h in the providers.
#include "ofi-shim/provider_variables.hpp"

#include <algorithm>
#include <cctype>
#include <fstream>
#include <optional>

#include <braid/status.hpp>

#include "ofi-shim/device_list.hpp"
#include "ofi-shim/names.hpp"

namespace braid::ofi {
namespace {

[[noreturn]] void reject(const Restriction& restriction, const std::string& problem) {
    throw Error(Status::invalid_argument, restriction.variables + ": " + problem);
}

/// The items of a variable's value. Notes the variable if it is set.
std::vector<std::string> read_list(Restriction& restriction, const std::string& name) {
    std::vector<std::string> items;
    const std::string_view value = variable(name.c_str());
    std::string_view rest = value;
    constexpr std::string_view separators = ", \t\r\n";
    for (auto item = take_item(rest, separators); !item.empty(); item = take_item(rest, separators)) {
        items.emplace_back(item);
    }
    if (items.empty()) return items;
    restriction.variables +=
        (restriction.variables.empty() ? "" : ", ") + name + "='" + std::string(value) + "'";
    return items;
}

/// In C's notation, as libfabric reads it.
std::optional<unsigned long> read_number(Restriction& restriction, const std::string& name) {
    const std::vector<std::string> items = read_list(restriction, name);
    if (items.empty()) return std::nullopt;
    char* end = nullptr;
    const unsigned long number = std::strtoul(items.front().c_str(), &end, 0);
    if (items.size() > 1 || *end != '\0' || items.front().starts_with('-')) {
        reject(restriction, name + " must be a whole number, zero or more");
    }
    return number;
}

void read_ports(Restriction& restriction, const std::string& prefix) {
    constexpr unsigned long first_unprivileged = 1024;
    const unsigned long low = read_number(restriction, prefix + "PORT_LOW_RANGE").value_or(0);
    const unsigned long high =
        std::min<unsigned long>(read_number(restriction, prefix + "PORT_HIGH_RANGE").value_or(0), UINT16_MAX);
    if (low == 0 && high == 0) return;
    const unsigned long first = low != 0 ? low : first_unprivileged;
    if (first > high) {
        reject(restriction, prefix + "PORT_HIGH_RANGE must be a port from " + std::to_string(first) +
                                " to 65535, since it ends the range that " + prefix +
                                "PORT_LOW_RANGE starts");
    }
    restriction.udp_options = "+ports=" + std::to_string(first) + "-" + std::to_string(high);
}

void read_interfaces(Restriction& restriction, const std::string& prefix) {
    for (const std::string& name : read_list(restriction, prefix + "IFACE")) {
        // It would start an option in Braid's list of devices.
        if (name.find('+') != std::string::npos) reject(restriction, "an interface's name has no '+'");
        restriction.interfaces.push_back("udp:" + (same_name(name, "loopback") ? "lo" : name));
    }
    restriction.devices = restriction.interfaces;
}

bool has_prefix(const Device& device, std::string_view prefix) {
    return same_name(short_name(device).substr(0, prefix.size()), prefix);
}

std::vector<Device> of_kind(const std::vector<Device>& devices, std::string_view kind) {
    std::vector<Device> found;
    for (const Device& device : devices) {
        if (device.usable && kind_of(device) == kind) found.push_back(device);
    }
    return found;
}

[[noreturn]] void reject_unmatched(const Restriction& restriction, const std::string& what,
                                   const std::vector<Device>& candidates) {
    std::string names;
    for (const Device& device : candidates) names += (names.empty() ? "" : ", ") + short_name(device);
    reject(restriction, "no usable " + what + " matches; this host has " + (names.empty() ? "none" : names));
}

/// A NIC that the variables allow, and the options with which they do.
struct Allowed {
    Device nic;
    std::string options{};

    bool operator==(const Allowed& other) const {
        return nic.name == other.nic.name && options == other.options;
    }
};

/// The ranks of a host share out the NICs as usual, unless the variables pick a few of them.
void use_nics(Restriction& restriction, std::vector<Allowed> allowed, std::size_t nics_of_kind) {
    const bool has_options =
        std::ranges::any_of(allowed, [](const Allowed& one) { return !one.options.empty(); });
    if (allowed.size() == nics_of_kind && !has_options) {
        restriction.devices = {kind_of(allowed.front().nic)};
        return;
    }
    if (allowed.size() > max_links) {
        const auto is_left_to_others = [](const Allowed& one) { return !one.nic.chosen; };
        if (!std::ranges::all_of(allowed, is_left_to_others)) std::erase_if(allowed, is_left_to_others);
        allowed.resize(std::min(allowed.size(), max_links));
    }
    for (const auto& [nic, options] : allowed) restriction.devices.push_back(nic.name + options);
}

void read_efa(Restriction& restriction, const Settings& settings) {
    const std::vector<std::string> names = read_list(restriction, "FI_EFA_IFACE");
    if (names.empty() || same_name(names.front(), "all")) return;
    const std::vector<Device> nics = of_kind(list_devices(settings), "efa");
    std::vector<Allowed> allowed;
    for (const Device& nic : nics) {
        const auto is_its_name = [&](const std::string& name) { return same_name(name, short_name(nic)); };
        if (std::ranges::any_of(names, is_its_name)) allowed.push_back({nic});
    }
    if (allowed.empty()) reject_unmatched(restriction, "EFA device", nics);
    use_nics(restriction, std::move(allowed), nics.size());
}

/// An item is one interface's whole name, or else a prefix, which loopback never matches.
std::vector<Device> interfaces_matching(const std::vector<std::string>& items,
                                        const std::vector<Device>& devices) {
    const auto matches = [&](const Device& interface, const std::string& item) {
        const auto is_named = [&](const Device& device) { return same_name(device.name, "udp:" + item); };
        if (std::ranges::any_of(devices, is_named)) return is_named(interface);
        return has_prefix(interface, item) && interface.name != "udp:lo";
    };
    std::vector<Device> found = of_kind(devices, "udp");
    std::erase_if(found, [&](const Device& interface) {
        return std::ranges::none_of(items, [&](const std::string& item) { return matches(interface, item); });
    });
    return found;
}

/// A RoCE NIC has the interface's address as a GID. An IPoIB interface is a port of the same PCI function.
std::optional<Allowed> nic_beneath(const Device& interface, const std::vector<Device>& nics,
                                   const Settings& settings) {
    const std::string subnet = single_host(interface.address);
    const std::optional<Device> roce = device_for("verbs:" + subnet, settings);
    for (const Device& nic : nics) {
        if (roce && nic.name == roce->name)
            return Allowed{nic, nic.address == roce->address ? "" : "+ip=" + subnet};
        if (roce || nic.pci_address.empty() || nic.pci_address != interface.pci_address) continue;
        unsigned port_index = 0;
        std::ifstream("/sys/class/net/" + short_name(interface) + "/dev_port") >> port_index;
        return Allowed{nic, port_index == 0 ? "" : "+port=" + std::to_string(port_index + 1)};
    }
    return std::nullopt;
}

void read_verbs(Restriction& restriction, const Settings& settings) {
    const std::vector<std::string> prefixes = read_list(restriction, "FI_VERBS_DEVICE_NAME");
    const std::vector<std::string> items = read_list(restriction, "FI_VERBS_IFACE");
    const std::optional<unsigned long> gid = read_number(restriction, "FI_VERBS_GID_IDX");
    if (gid > UINT8_MAX) reject(restriction, "FI_VERBS_GID_IDX must be from 0 to 255");
    if (gid) restriction.verbs_options = "+gid=" + std::to_string(*gid);
    if (prefixes.empty() && items.empty()) return;

    const std::vector<Device> devices = list_devices(settings);
    const std::vector<Device> nics = of_kind(devices, "verbs");
    std::vector<Allowed> allowed;
    if (items.empty()) {
        for (const Device& nic : nics) allowed.push_back({nic});
    }
    for (const Device& interface : interfaces_matching(items, devices)) {
        restriction.interfaces.push_back(interface.name);
        std::optional<Allowed> found = nic_beneath(interface, nics, settings);
        if (found && gid && found->options.starts_with("+ip=")) found->options.clear();
        if (found && std::ranges::count(allowed, *found) == 0) allowed.push_back(std::move(*found));
    }
    if (!items.empty() && restriction.interfaces.empty()) {
        reject_unmatched(restriction, "interface", of_kind(devices, "udp"));
    }
    if (!prefixes.empty()) {
        std::erase_if(allowed, [&](const Allowed& one) {
            return std::ranges::none_of(
                prefixes, [&](const std::string& prefix) { return has_prefix(one.nic, prefix); });
        });
        if (allowed.empty()) reject_unmatched(restriction, "RDMA device", nics);
    }
    if (allowed.empty()) {
        restriction.devices = {
            restriction.interfaces.front()};  // Braid stands in for verbs without RDMA too.
    } else {
        use_nics(restriction, std::move(allowed), nics.size());
    }
}

}  // namespace

Restriction read_restriction(std::string_view provider, const Settings& settings) {
    Restriction restriction;
    if (!settings.devices.empty()) return restriction;
    std::string prefix = "FI_" + std::string(provider) + "_";
    for (char& letter : prefix) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));

    if (mentions("tcp,net,sockets,udp", provider)) read_interfaces(restriction, prefix);
    if (mentions("tcp,net", provider)) read_ports(restriction, prefix);
    if (same_name(provider, "verbs")) read_verbs(restriction, settings);
    if (same_name(provider, "efa")) read_efa(restriction, settings);
    return restriction;
}

std::string restricted_devices(const Restriction& restriction, std::vector<std::string> entries,
                               const Settings& settings) {
    if (entries.empty() && restriction.udp_options.empty() && restriction.verbs_options.empty()) return "";
    const bool is_braids_choice = entries.empty();
    for (const Device& device : list_devices(settings)) {
        const std::string kind = kind_of(device);
        const bool is_wanted = device.chosen && (is_braids_choice || kind == "shm");
        if (is_wanted && std::ranges::count(entries, kind) == 0) entries.push_back(kind);
    }
    // A udp link that a socket address adds later would otherwise lack the options.
    const auto is_udp = [](const std::string& entry) { return entry.starts_with("udp"); };
    if (!restriction.udp_options.empty() && std::ranges::none_of(entries, is_udp))
        entries.emplace_back("udp");

    Settings restricted = settings;
    for (const std::string& entry : entries) {
        restricted.devices += (restricted.devices.empty() ? "" : ",") + entry;
        if (is_udp(entry)) restricted.devices += restriction.udp_options;
        if (entry.starts_with("verbs")) restricted.devices += restriction.verbs_options;
    }
    try {
        list_devices(restricted);
    } catch (const Error& error) {
        if (restriction.variables.empty()) throw;
        throw Error(error.status(), restriction.variables + ": " + cause_of(error));
    }
    return restricted.devices;
}

}  // namespace braid::ofi
