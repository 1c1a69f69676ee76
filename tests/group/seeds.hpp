// GROUP_FIRST_SEED and GROUP_SEEDS choose the seeds that each test tries.
#pragma once

#include <gtest/gtest.h>

#include <functional>

namespace braid::group::test {

inline std::uint64_t setting(const char* name, std::uint64_t otherwise) {
    const char* value = std::getenv(name);
    return value != nullptr ? std::stoull(value) : otherwise;
}

inline void for_each_seed(const std::function<void(std::uint64_t)>& test) {
    const std::uint64_t first = setting("GROUP_FIRST_SEED", 0);
    const std::uint64_t end = first + setting("GROUP_SEEDS", 200);
    for (std::uint64_t seed = first; seed < end && !testing::Test::HasFailure(); ++seed) {
        SCOPED_TRACE("seed " + std::to_string(seed));
        test(seed);
    }
}

}  // namespace braid::group::test
