// Descriptors, threads and errors. The stand-in keeps its own, to share nothing with the code it checks.
#pragma once

#include <functional>
#include <string>
#include <utility>

#include "gpu-model/abi.hpp"

namespace gpu_model {

/// Ends a driver call with this result.
struct Refusal {
    Result result;
};

inline void require(bool condition, Result result = Result::invalid_value) {
    if (!condition) throw Refusal{result};
}

/// The stand-in itself cannot go on: throws std::system_error from errno.
[[noreturn]] void fail(const std::string& action);

/// Writes one line to standard error.
void complain(const std::string& message);

class File {
public:
    explicit File(int fd = -1) : fd_(fd) {}
    File(File&& other) noexcept : fd_(other.release()) {}
    File& operator=(File&& other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~File();

    int fd() const { return fd_; }
    int release() { return std::exchange(fd_, -1); }
    explicit operator bool() const { return fd_ >= 0; }

private:
    int fd_;
};

/// A new open file description of what this process holds as `fd`. Empty, with errno, on failure.
File reopen(int fd);

/// Starts a detached thread that takes none of the program's signals.
void start_thread(const char* name, std::function<void()> body);

std::uint64_t random_number();
std::size_t page_size();

inline std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) {
    return (value + unit - 1) / unit * unit;
}

inline std::byte* pointer_to(Address address) {
    return reinterpret_cast<std::byte*>(address);
}

std::string to_hex(Address address);

}  // namespace gpu_model
