#pragma once

#include <linux/aio_abi.h>

#include <atomic>
#include <cstdint>

#include "driver/fork.hpp"

namespace braid::driver {

/// Shows in memory that a descriptor has become readable, so that a polling loop needs no system call and
/// no thread to notice. It is a poll request of Linux AIO, whose completion ring is mapped into the process.
class SocketWatcher {
public:
    SocketWatcher() = default;
    SocketWatcher(const SocketWatcher&) = delete;
    SocketWatcher& operator=(const SocketWatcher&) = delete;
    ~SocketWatcher();

    /// Submits the request, at first or after it has fired. If the kernel refuses, has_fired() stays true.
    void watch(int fd);

    /// False where AIO is missing, forbidden or used up.
    bool works() const { return works_; }
    bool has_fired() const { return tail_->load(std::memory_order_relaxed) != head_; }

    struct Context;

private:
    static inline const std::atomic<std::uint32_t> always_fired{1};

    const std::atomic<std::uint32_t>* tail_ = &always_fired;
    std::uint32_t head_ = 0;
    bool works_ = false;
    Context* context_ = nullptr;
    iocb request_{};  ///< Its address names the request to the kernel.
    Birthplace birthplace_;
};

}  // namespace braid::driver
