#pragma once

#include <algorithm>
#include <set>

#include <braid/address.hpp>

namespace braid::group {

struct ByBytes {
    bool operator()(const Address& a, const Address& b) const {
        return std::ranges::lexicographical_compare(a.bytes(), b.bytes());
    }
};
using Contacts = std::set<Address, ByBytes>;

/// Whether it is a mere `ip:port`.
bool is_bare(const Address& contact);

/// Its `ip:port` if it has one, and else itself: the same for both ways to name a Process.
Address bare_address_of(const Address& contact);

}  // namespace braid::group
