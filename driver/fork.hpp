// Peers take a process's open sockets as a sign that it is alive, so a forked child must not keep them open.
#pragma once

#include <functional>
#include <utility>

namespace braid::driver {

/// Tells the process that made an object from a forked child that holds a copy.
class Birthplace {
public:
    Birthplace();
    bool is_here() const;

private:
    unsigned forks_;
};

/// Owns a descriptor that a forked child closes at once.
class PrivateDescriptor {
public:
    PrivateDescriptor() = default;
    /// Runs `open` under a lock that fork also takes, so that no child misses the descriptor. Keeps errno.
    /// Without memory, it does not run `open`, and errno is ENOMEM.
    explicit PrivateDescriptor(const std::function<int()>& open);
    PrivateDescriptor(PrivateDescriptor&& other) noexcept { *this = std::move(other); }
    PrivateDescriptor& operator=(PrivateDescriptor&& other) noexcept {
        std::swap(fd_, other.fd_);
        std::swap(birthplace_, other.birthplace_);
        return *this;
    }
    ~PrivateDescriptor();

    int get() const { return fd_; }
    explicit operator bool() const { return fd_ >= 0; }

private:
    int fd_ = -1;
    Birthplace birthplace_;
};

}  // namespace braid::driver
