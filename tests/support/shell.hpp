// Shell commands that must succeed.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

namespace braid::test {

inline void shell(const std::string& command) {
    ASSERT_EQ(std::system(command.c_str()), 0) << command;
}

/// Runs the rig's control script, which adds and removes network faults.
inline void control(const std::string& arguments) {
    shell("\"$RIG_CONTROL\" " + arguments);
}

}  // namespace braid::test
