// A check that runs in a forked child.
#pragma once

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <functional>

namespace braid::test {

/// Whether `check` returns true in a forked child, which then ends without running exit handlers.
inline testing::AssertionResult holds_in_child(const std::function<bool()>& check) {
    const pid_t child = fork();
    if (child == 0) {
        try {
            _exit(check() ? 0 : 1);
        } catch (...) {
            _exit(2);  // Otherwise the child would go on to run the remaining tests.
        }
    }
    int status = -1;
    if (child > 0 && waitpid(child, &status, 0) == child && status == 0) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the child's wait status is " << status;
}

}  // namespace braid::test
