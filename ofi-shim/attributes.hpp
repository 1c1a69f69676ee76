// The attributes in an fi_info: what Braid offers on each type of endpoint, checked against the hints.
#pragma once

#include <cstdlib>
#include <new>
#include <string_view>

#include "ofi-shim/info.hpp"

namespace braid::ofi {

/// All but the addresses, the domain's name and the NIC. Throws Refusal, naming the hint that cannot be met.
Info describe_attributes(const Request& request, fi_ep_type type);

/// Lowers a datagram endpoint's sizes to one packet. Throws Refusal if the hints ask for more.
void bound_by_mtu(const fi_info& hints, std::size_t mtu, fi_info& out);

/// A copy for fi_freeinfo to free. Text gets its terminator.
template <class T>
T* duplicate(std::string_view bytes) {
    void* copy = std::calloc(bytes.size() + 1, 1);
    if (copy == nullptr) throw std::bad_alloc();
    bytes.copy(static_cast<char*>(copy), bytes.size());
    return static_cast<T*>(copy);
}

/// The hint, or all zeros if it is null. Both mean that any value will do.
template <class Attributes>
const Attributes& or_open(const Attributes* hint) {
    static const Attributes open{};
    return hint != nullptr ? *hint : open;
}

}  // namespace braid::ofi
