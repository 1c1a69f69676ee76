// Learns from userfaultfd(2) when pages are unmapped, moved or discarded.
//
// The kernel holds the thread that makes such a change until its event is read. That thread may be inside
// the allocator, or hold any lock. So the monitor's thread takes no lock, and never allocates or frees.
#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <thread>

#include "driver/descriptor.hpp"
#include "driver/fork.hpp"

namespace braid::driver {

struct AddressRange {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;

    std::size_t size() const { return end - begin; }
};

class MemoryMonitor {
public:
    /// Throws std::system_error.
    MemoryMonitor();
    MemoryMonitor(const MemoryMonitor&) = delete;
    MemoryMonitor& operator=(const MemoryMonitor&) = delete;
    ~MemoryMonitor();

    /// Reports changes to these pages from now on. False unless they are all private and anonymous: the
    /// pages of a file can be taken away with no event. Throws std::bad_alloc.
    bool watch(AddressRange pages);

    /// Whether take_change() has every change that has begun. An address is free for reuse before its event
    /// is sent, so another thread can come with a new buffer first. Costs a system call.
    bool is_up_to_date() const;
    /// For one thread at a time. If changes were too many to keep, the result is all of memory.
    std::optional<AddressRange> take_change();

    /// Rises with each change and each nudge().
    const std::atomic<std::uint32_t>& activity() const { return activity_; }
    void nudge();

private:
    void run();
    void record(AddressRange change);

    PrivateDescriptor events_;
    Descriptor stop_;
    bool has_logged_rival_ = false;
    std::atomic<bool> is_reading_{false};
    std::atomic<bool> has_overflowed_{false};
    std::atomic<std::uint32_t> activity_{0};
    std::atomic<std::uint32_t> recorded_{0};
    std::atomic<std::uint32_t> taken_{0};
    std::array<AddressRange, 1024> changes_{};
    std::thread thread_;
};

}  // namespace braid::driver
