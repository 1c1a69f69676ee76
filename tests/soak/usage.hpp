// What a process holds, and whether that stays flat.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <span>

namespace braid::test::soak {

struct Usage {
    /// Of this process.
    static Usage now();

    std::int64_t heap = 0;      ///< Bytes that malloc has handed out.
    std::int64_t resident = 0;  ///< Bytes of private and of shared memory.
    std::int64_t descriptors = 0;
    std::int64_t mappings = 0;
};

/// Judges the usage of an idle process after each of several rounds of the same work.
///
/// A pool grows whenever a queue is deeper than ever before, so memory may rise a little, in some rounds.
/// A leak shows in all of them.
testing::AssertionResult is_flat(std::span<const Usage> rounds);

}  // namespace braid::test::soak
