// The rule: what succeeded arrived, once, and all else ended with an error.
#pragma once

#include <optional>

#include "tests/chaos/journal.hpp"

namespace braid::test::chaos {

struct Debt {
    std::uint32_t index = 0;
    const char* what = "";
};

/// An operation, from `first` on, that has not ended, or has not arrived although its target is alive.
std::optional<Debt> find_debt(const Journal& journal, std::uint32_t first);

/// Throws if an operation, from `first` on, has arrived more often than it may.
void check_arrivals(const Journal& journal, std::uint32_t first);

/// Whether each of the present workers has succeeded with each, itself included, from `first` on.
bool are_all_in_touch(const Journal& journal, std::uint32_t first);

}  // namespace braid::test::chaos
