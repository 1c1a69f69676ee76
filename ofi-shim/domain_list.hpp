// The domains that fi_getinfo lists: one over all rails, then one for each NIC, as other providers have.
#pragma once

#include <vector>

#include "ofi-shim/location.hpp"

namespace braid::ofi {

/// Never empty. If `wanted` names a domain, only that one is listed. Otherwise the first uses every device
/// that Braid chooses. Throws Refusal as locate() does.
std::vector<Location> list_domains(const Location& wanted, AddressFormat format, fi_ep_type type,
                                   const Survey& survey);

}  // namespace braid::ofi
