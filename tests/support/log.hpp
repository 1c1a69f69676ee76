// Captures standard error, where Braid logs.
#pragma once

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <functional>
#include <sstream>
#include <string>

namespace braid::test {

/// Holds what this process writes to standard error, for as long as it lives.
class LogCapture {
public:
    LogCapture() { EXPECT_TRUE(saved_ >= 0 && dup2(file_, STDERR_FILENO) >= 0) << "cannot capture the log"; }
    LogCapture(const LogCapture&) = delete;
    LogCapture& operator=(const LogCapture&) = delete;
    ~LogCapture() {
        dup2(saved_, STDERR_FILENO);
        ::close(file_);
        ::close(saved_);
    }

    std::string text() const {
        struct stat status{};
        fstat(file_, &status);
        std::string bytes(status.st_size, '\0');
        EXPECT_EQ(pread(file_, bytes.data(), bytes.size(), 0), std::ssize(bytes));
        return bytes;
    }

    /// How many lines contain this.
    std::size_t count(const std::string& part) const {
        std::size_t found = 0;
        std::istringstream lines(text());
        for (std::string line; std::getline(lines, line);) found += line.find(part) != std::string::npos;
        return found;
    }

private:
    int saved_ = dup(STDERR_FILENO);
    int file_ = memfd_create("log", 0);
};

/// What this process writes to standard error while `action` runs.
inline std::string log_of(const std::function<void()>& action) {
    const LogCapture log;
    action();
    return log.text();
}

}  // namespace braid::test
