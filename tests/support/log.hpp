// Captures standard error, where Braid logs.
#pragma once

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <functional>
#include <string>

namespace braid::test {

/// What this process writes to standard error while `action` runs.
inline std::string log_of(const std::function<void()>& action) {
    const int saved = dup(STDERR_FILENO);
    const int file = memfd_create("log", 0);
    dup2(file, STDERR_FILENO);
    action();
    dup2(saved, STDERR_FILENO);
    std::string text(lseek(file, 0, SEEK_END), '\0');
    EXPECT_EQ(pread(file, text.data(), text.size(), 0), std::ssize(text));
    ::close(file);
    ::close(saved);
    return text;
}

}  // namespace braid::test
