// How the providers that Braid stands in for describe themselves. The facts are libfabric 2.6's:
// efa_prov_info.c, verbs_info.c and xnet_attr.c.
#pragma once

#include <rdma/fabric.h>

#include <string_view>

#include "ofi-shim/address_format.hpp"
#include "ofi-shim/names.hpp"

namespace braid::ofi {

/// The fabric of libfabric's efa provider that has no protocol of its own over the NIC.
inline constexpr std::string_view efa_direct = "efa-direct";

/// The defaults are those of Braid's own name, and of any name that it knows nothing about.
struct ProviderTraits {
    /// The kind of device for which the provider has a domain each. Empty: there is one domain.
    std::string_view nic_kind{};
    std::uint32_t address_format = AddressFormat::native;
    std::size_t key_size = sizeof(std::uint64_t);
    /// The registration modes that it takes where they are offered.
    int mr_mode = FI_MR_ALLOCATED;
    /// What follows the NIC's name in a domain's name.
    std::string_view reliable_suffix{};
    std::string_view datagram_suffix{};
};

inline constexpr int nic_mr_mode = FI_MR_ALLOCATED | FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
inline constexpr ProviderTraits efa_traits{"efa", FI_ADDR_EFA, 4, nic_mr_mode, "-rdm", "-dgrm"};
inline constexpr ProviderTraits verbs_traits{"verbs", FI_SOCKADDR, 4, nic_mr_mode, "", "-dgram"};
inline constexpr ProviderTraits socket_traits{"udp", FI_SOCKADDR};

inline ProviderTraits traits_of(std::string_view provider) noexcept {
    if (same_name(provider, "efa")) return efa_traits;
    if (same_name(provider, "verbs")) return verbs_traits;
    return mentions("tcp,net,sockets,udp", provider) ? socket_traits : ProviderTraits();
}

}  // namespace braid::ofi
