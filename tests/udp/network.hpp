// For tests of whole endpoints that run under `netns`.
#pragma once

#include <cstdlib>
#include <string>

#include "tests/support/node.hpp"

namespace braid::test {

inline void shell(const std::string& command) {
    ASSERT_EQ(std::system(command.c_str()), 0) << command;
}

/// Runs netns-control.
inline void control(const std::string& arguments) {
    shell("\"$RIG_CONTROL\" " + arguments);
}

}  // namespace braid::test
