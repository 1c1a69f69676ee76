// This host's devices, under the variables of the provider that Braid stands in for.
#pragma once

#include <string_view>
#include <vector>

#include <braid/device.hpp>

#include "ofi-shim/provider_traits.hpp"
#include "ofi-shim/provider_variables.hpp"

namespace braid::ofi {

/// The first network device that is chosen, or else shm. Throws Refusal if there is none.
const Device& best_of(const std::vector<Device>& devices);

struct Survey {
    /// `found` is list_devices(given). Throws Error if a variable of the provider is wrong.
    Survey(std::string_view provider, const Settings& given, std::vector<Device> found);

    /// Whether the provider's variables leave the device in.
    bool allows(const Device& device) const;
    /// The usable device that a domain's name stands for, or null.
    const Device* find(std::string_view domain) const;
    const Device& best() const { return best_of(devices); }
    /// The IP interface of an RDMA NIC, if it has one with a routable address. Otherwise null.
    const Device* interface_of(const Device& nic) const;

    ProviderTraits traits;
    Restriction restriction;
    /// BRAID_DEVICES is set.
    bool has_users_list;
    /// With the devices that the variables leave.
    Settings settings;
    std::vector<Device> devices;
};

}  // namespace braid::ofi
