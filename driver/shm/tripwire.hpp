#pragma once

#include <atomic>
#include <cstdint>

#include "driver/fork.hpp"

namespace braid::driver::shm {

/// Shows in memory that a descriptor has become readable, so that a polling loop needs no system call and
/// no thread to notice. It is a poll request of Linux AIO, whose completion ring is mapped into the process.
class Tripwire {
public:
    Tripwire() = default;
    Tripwire(const Tripwire&) = delete;
    Tripwire& operator=(const Tripwire&) = delete;
    /// If the wire is set, the descriptor must be readable by now.
    ~Tripwire();

    /// Sets it, at first or after it has tripped. It stays tripped if the kernel refuses.
    void set(int fd);

    /// False where AIO is missing, forbidden or used up.
    bool works() const { return works_; }
    bool is_tripped() const { return tail_->load(std::memory_order_relaxed) != head_; }

    struct Context;

private:
    static inline const std::atomic<std::uint32_t> always_tripped{1};

    const std::atomic<std::uint32_t>* tail_ = &always_tripped;
    std::uint32_t head_ = 0;
    bool works_ = false;
    Context* context_ = nullptr;
    Birthplace birthplace_;
};

}  // namespace braid::driver::shm
