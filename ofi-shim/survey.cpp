#include "ofi-shim/survey.hpp"

#include <algorithm>

#include "ofi-shim/device_list.hpp"
#include "ofi-shim/errors.hpp"

namespace braid::ofi {

Survey::Survey(std::string_view provider, const Settings& given, std::vector<Device> found)
    : traits(traits_of(provider)),
      restriction(read_restriction(provider, given)),
      has_users_list(!given.devices.empty()),
      settings(given),
      devices(std::move(found)) {
    if (has_users_list) return;
    settings.devices = restricted_devices(restriction, restriction.devices, given);
    if (!settings.devices.empty()) devices = list_devices(settings);
}

bool Survey::allows(const Device& device) const {
    return restriction.devices.empty() || device.chosen ||
           std::ranges::count(restriction.interfaces, device.name) > 0 ||
           std::ranges::count(restriction.devices, kind_of(device)) > 0;
}

const Device* Survey::find(std::string_view domain) const {
    for (const std::string_view suffix : {std::string_view(), efa_traits.reliable_suffix,
                                          efa_traits.datagram_suffix, verbs_traits.datagram_suffix}) {
        for (const Device& device : devices) {
            if (device.usable && short_name(device).append(suffix) == domain) return &device;
        }
    }
    return nullptr;
}

const Device& best_of(const std::vector<Device>& devices) {
    require(!devices.empty() && devices.front().chosen, FI_ENODATA, "no device is usable; see `braid info`");
    const auto network = std::ranges::find_if(
        devices, [](const Device& device) { return device.chosen && device.name != "shm"; });
    return network != devices.end() ? *network : devices.front();
}

const Device* Survey::interface_of(const Device& nic) const {
    const auto first_interface = [&](const auto& matches) -> const Device* {
        for (const Device& device : devices) {
            if (device.usable && kind_of(device) == "udp" && !is_link_local(device) && matches(device)) {
                return &device;
            }
        }
        return nullptr;
    };
    // A RoCE NIC has the interface's address as its GID. An IPoIB interface is of the same PCI function.
    const Device* by_gid = first_interface([&](const Device& interface) {
        return nic.address == interface.address || nic.address == "::ffff:" + interface.address;
    });
    if (by_gid != nullptr || nic.pci_address.empty()) return by_gid;
    return first_interface([&](const Device& interface) { return interface.pci_address == nic.pci_address; });
}

}  // namespace braid::ofi
