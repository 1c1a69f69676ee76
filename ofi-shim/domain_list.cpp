#include "ofi-shim/domain_list.hpp"

#include <algorithm>

#include "ofi-shim/device_list.hpp"
#include "ofi-shim/nic_choice.hpp"

namespace braid::ofi {
namespace {

std::string domain_name(const Device& nic, fi_ep_type type, const ProviderTraits& traits) {
    if (kind_of(nic) != traits.nic_kind) return short_name(nic);
    return short_name(nic).append(type == FI_EP_DGRAM ? traits.datagram_suffix : traits.reliable_suffix);
}

Location locate_on(const Device& nic, Location wanted, AddressFormat format, const Survey& survey) {
    wanted.domain = short_name(nic);
    return locate(std::move(wanted), format, survey);
}

/// Whether the program's own addresses decide the interface.
bool has_fixed_interface(const Location& wanted) {
    return (wanted.source && !ip_of(*wanted.source).empty()) || wanted.destination;
}

/// The interface of `whole` comes first. Programs spread their processes over the entries, so loopback and
/// interfaces with no routable address are listed only if they are that one.
std::vector<Location> interface_domains(const Location& whole, const Location& wanted, AddressFormat format,
                                        const Survey& survey) {
    std::vector<Location> domains{whole};
    if (has_fixed_interface(wanted)) return domains;
    for (const Device& device : survey.devices) {
        const bool is_other = excludes(whole.device, device) && device.name != "udp:lo";
        if (!is_other || is_link_local(device) || !is_selectable(device, survey)) continue;
        Location domain = locate_on(device, wanted, format, survey);
        // An interface with no address of the requested family was given another interface's, so it is
        // skipped.
        const bool has_own_address = ip_of(*domain.source) == domain.device.address;
        if (has_own_address && !is_link_local(domain.device)) domains.push_back(std::move(domain));
    }
    return domains;
}

/// The NICs of the provider's own kind, or else those that Braid uses in their place. They are sorted by
/// name, so that every process lists them in the same order.
std::vector<Device> listed_nics(const Survey& survey) {
    std::vector<Device> nics;
    for (const Device& device : survey.devices) {
        const bool is_own_kind = kind_of(device) == survey.traits.nic_kind && kind_of(device) != "udp";
        if (is_own_kind && is_selectable(device, survey)) nics.push_back(device);
    }
    if (nics.empty()) {
        for (const Device& device : survey.devices) {
            if (device.chosen && kind_of(device) == kind_of(survey.best())) nics.push_back(device);
        }
    }
    // By length first, so that efa_10 follows efa_9.
    std::ranges::sort(nics, {}, [](const Device& nic) { return std::pair(nic.name.size(), nic.name); });
    const auto repeats = std::ranges::unique(nics, {}, &Device::name);
    nics.erase(repeats.begin(), repeats.end());
    return nics;
}

std::vector<Location> nic_domains(std::vector<Device> nics, const Location& whole, const Location& wanted,
                                  AddressFormat format, const Survey& survey) {
    const auto is_elsewhere = [&](const Device& nic) {
        const Device* interface = survey.interface_of(nic);
        return interface == nullptr || interface->name != whole.device.name;
    };
    if (whole.source && has_fixed_interface(wanted) && !std::ranges::all_of(nics, is_elsewhere)) {
        std::erase_if(nics, is_elsewhere);
    }
    std::vector<Location> domains;
    domains.reserve(nics.size());
    for (const Device& nic : nics) domains.push_back(locate_on(nic, wanted, format, survey));
    return domains;
}

}  // namespace

std::vector<Location> list_domains(const Location& wanted, AddressFormat format, fi_ep_type type,
                                   const Survey& survey) {
    Location whole = locate(wanted, format, survey);
    const bool is_named = !wanted.domain.empty();
    if (survey.traits.nic_kind.empty() || (is_named && wanted.domain != all_rails)) return {whole};

    // Without RDMA NICs, the domains of efa and verbs are interfaces too.
    const bool is_by_interface =
        whole.source && (survey.traits.nic_kind == "udp" || kind_of(survey.best()) == "udp");
    std::vector<Location> domains;
    bool has_rails = is_named;
    if (is_by_interface) {
        if (!is_named) domains = interface_domains(whole, wanted, format, survey);
        const auto is_rail = [](const Device& device) { return device.chosen && kind_of(device) == "udp"; };
        has_rails |= std::ranges::count_if(survey.devices, is_rail) > 1;
    } else {
        const std::vector<Device> nics = listed_nics(survey);
        if (!is_named) domains = nic_domains(nics, whole, wanted, format, survey);
        const auto is_rival = [&](const Device& other) {
            return other.chosen && excludes(nics.front(), other);
        };
        has_rails |= nics.size() > 1 || std::ranges::any_of(survey.devices, is_rival);
        whole.device = survey.best();
    }

    for (Location& domain : domains) domain.domain = domain_name(domain.device, type, survey.traits);
    if (has_rails) {
        whole.domain = all_rails;
        domains.insert(domains.begin(), std::move(whole));
    }
    return domains;
}

}  // namespace braid::ofi
