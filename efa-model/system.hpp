// Descriptors, mappings and errors. The model keeps its own, to share nothing with the driver it checks.
#pragma once

#include <pthread.h>

#include <chrono>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>

namespace efa_model {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
inline constexpr Time never = Time::max();

/// A command that the kernel driver would fail, with its errno.
struct Refusal {
    int error;
};

inline void require(bool condition, int error) {
    if (!condition) throw Refusal{error};
}

/// The model itself cannot go on: throws std::system_error from errno.
[[noreturn]] void fail(const std::string& action);

/// Writes one line to standard error.
void complain(const std::string& message);

class File {
public:
    File() = default;
    explicit File(int fd) : fd_(fd) {}
    File(const File&) = delete;
    File& operator=(const File&) = delete;
    ~File() { reset(); }

    void reset(int fd = -1);
    int release() { return std::exchange(fd_, -1); }
    int fd() const { return fd_; }
    explicit operator bool() const { return fd_ >= 0; }

private:
    int fd_ = -1;
};

/// Opens again what a process holds as `fd`.
int reopen(int pid, int fd, int flags);

/// Writes a byte to the pipe that a process holds as `fd`, if it can.
void wake_through(int pid, int fd);

/// One descriptor for both ends of a new pipe, so that reading it never meets the end.
int open_pipe(int flags);

template <class T>
struct Unmap {
    void operator()(T* address) const;
};
template <class T>
using Mapped = std::unique_ptr<T, Unmap<T>>;

void* map_shared(int fd, std::size_t size);
void unmap(void* address, std::size_t size);

/// Empty if the file is not the size of a T.
template <class T>
Mapped<T> map_as(int fd) {
    return Mapped<T>(static_cast<T*>(map_shared(fd, sizeof(T))));
}

template <class T>
void Unmap<T>::operator()(T* address) const {
    unmap(address, sizeof(T));
}

/// As pthread_create, for a thread that takes none of the program's signals.
int start_thread(pthread_t& thread, void* (*body)(void*), void* argument);

bool under_valgrind();

std::size_t page_size();
std::size_t whole_pages(std::size_t bytes);

}  // namespace efa_model
