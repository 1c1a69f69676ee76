#pragma once

#include <map>
#include <unordered_map>

#include <braid/completion.hpp>
#include <braid/memory.hpp>

#include "driver/memory.hpp"

namespace braid::memory {

struct Region {
    Bytes bytes() const { return handle.range(); }

    driver::MemoryHandle handle;  ///< Buffers get it only if the region is pinned.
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

/// The outcome of checking a remote access. With Status::ok, the bytes that it may touch.
struct Access {
    Status status = Status::ok;
    Region* region = nullptr;
    Bytes bytes{};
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

    Access check(RemoteMemory at, std::uint64_t length, bool reads, bool writes) const;

    /// The handle of a pinned region that holds the buffer, or null.
    driver::MemoryHandle* find_pinned(ConstBytes buffer) const;

private:
    std::unordered_map<std::uint64_t, Region*> by_key_;
    std::multimap<std::uintptr_t, Region*> pinned_;  ///< By first address. They may overlap.
    std::size_t longest_pinned_ = 0;
};

}  // namespace braid::memory
