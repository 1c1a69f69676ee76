#pragma once

#include <atomic>
#include <map>
#include <unordered_map>
#include <vector>

#include <braid/completion.hpp>
#include <braid/memory.hpp>

#include "driver/memory.hpp"

namespace braid::memory {

struct Region {
    Bytes bytes() const { return handle->range(); }

    /// Buffers use it only if the region is pinned. Operations on device memory share its ownership, so it
    /// may outlive the region.
    std::shared_ptr<driver::MemoryHandle> handle;
    /// In CUDA memory that is not pinned: a handle for each allocation, which its buffer id names.
    std::vector<std::shared_ptr<driver::MemoryHandle>> allocations{};
    std::uint64_t key = 0;
    std::uint64_t base = 0;
    bool readable = false;
    bool writable = false;
    bool pinned = false;
    bool one_sided = false;
    Counter::Value* writes = nullptr;
};

/// Subtractions only, so that nothing can overflow.
inline bool fits(std::uint64_t offset, std::uint64_t length, std::uint64_t size) {
    return offset <= size && length <= size - offset;
}

inline Bytes intersection(Bytes one, Bytes other) {
    std::byte* start = std::max(one.data(), other.data());
    std::byte* end = std::min(one.data() + one.size(), other.data() + other.size());
    return start < end ? Bytes(start, end) : Bytes();
}

/// The outcome of checking a remote access. With Status::ok, the bytes that it may touch.
struct Access {
    Status status = Status::ok;
    Region* region = nullptr;
    Bytes bytes{};
};

/// Regions by address. They may overlap.
class RegionIndex {
public:
    /// Throws std::bad_alloc.
    void add(Region& region);
    void remove(Region& region);

    /// One that holds the whole buffer, or null.
    Region* find(ConstBytes buffer) const;
    bool overlaps(ConstBytes buffer) const;

    /// Whether the buffer reaches between the lowest byte and the highest that any region has had.
    bool spans(ConstBytes buffer) const {
        const auto start = reinterpret_cast<std::uintptr_t>(buffer.data());
        return start < end_ && start + buffer.size() > start_;
    }

    const std::multimap<std::uintptr_t, Region*>& all() const { return by_start_; }

private:
    Region* find_reaching(std::uintptr_t latest_start, std::uintptr_t end) const;

    std::multimap<std::uintptr_t, Region*> by_start_;
    // These bounds only grow, until the index is empty.
    std::uintptr_t start_ = UINTPTR_MAX;
    std::uintptr_t end_ = 0;
    std::size_t longest_ = 0;
};

/// A domain's regions: by key for peers, and by address for the buffers of local operations.
class Regions {
public:
    /// False if the key is taken. Throws std::bad_alloc.
    bool add(Region& region);
    void remove(Region& region);

    Region* find(std::uint64_t key) const {
        const auto found = by_key_.find(key);
        return found != by_key_.end() ? found->second : nullptr;
    }

    /// Any thread may ask.
    bool has_writable() const { return writable_.load(std::memory_order_relaxed) != 0; }

    Access check(RemoteMemory at, std::uint64_t length, bool reads, bool writes) const;

    /// The handle of a pinned host region that holds the buffer, or null.
    driver::MemoryHandle* find_pinned(ConstBytes buffer) const;
    const RegionIndex& on_devices() const { return on_devices_; }

private:
    RegionIndex* index_of(const Region& region);

    std::unordered_map<std::uint64_t, Region*> by_key_;
    std::atomic<std::size_t> writable_{0};
    RegionIndex pinned_;  ///< In host memory.
    RegionIndex on_devices_;
};

}  // namespace braid::memory
