// The rule: what succeeded arrived, once, and all else ended with an error.
#pragma once

#include <optional>

#include "tests/chaos/journal.hpp"

namespace braid::test::chaos {

/// Throws an error that describes the operation and how it broke the rule.
[[noreturn]] void report_breach(const Journal& journal, std::uint32_t index, std::string_view what);

struct Unfinished {
    std::uint32_t index = 0;
    const char* what = "";
};

/// An operation, from `first` on, that has not ended, or has not arrived although its target is alive.
std::optional<Unfinished> find_unfinished(const Journal& journal, std::uint32_t first);

/// Throws if an operation, from `first` on, has arrived more often than it may.
void check_arrivals(const Journal& journal, std::uint32_t first);

using Pair = std::pair<WorkerId, WorkerId>;

/// Two present workers, or one twice, of which the first has had no success with the second from `first` on.
std::optional<Pair> find_pair_out_of_touch(const Journal& journal, std::uint32_t first);

}  // namespace braid::test::chaos
