// Finding the other ranks. Only this part of braid perf needs libbraid-group.
#pragma once

#include <vector>

#include <braid/address.hpp>

namespace braid::tools::perf {

struct Ranks {
    std::size_t own = 0;
    std::vector<Address> addresses;
};

/// Whether meet_ranks() is worth a try.
bool is_launched();

/// Trades addresses with every rank, and leaves no thread or endpoint behind to disturb a test. Throws.
Ranks meet_ranks(const Address& own, const Settings& settings);

}  // namespace braid::tools::perf
