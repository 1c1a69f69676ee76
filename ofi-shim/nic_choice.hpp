// Which NICs have a domain of their own, and the list of devices with which such a domain opens.
#pragma once

#include <string>

#include "ofi-shim/survey.hpp"

namespace braid::ofi {

/// Whether the user's settings let a domain use the device, though Braid may have chosen another.
bool is_selectable(const Device& device, const Survey& survey);

/// Whether a domain for `nic` alone leaves `other` out. An interface excludes only other interfaces, since
/// RDMA NICs are reached through it; an RDMA NIC excludes all but interfaces and shm.
bool excludes(const Device& nic, const Device& other);

/// Settings::devices with `nic` in place of those that it excludes, and with the options that the user
/// gave it. Empty if the list needs no change, or the user's settings rule the NIC out.
std::string without_other_nics(const Device& nic, const Survey& survey);

}  // namespace braid::ofi
