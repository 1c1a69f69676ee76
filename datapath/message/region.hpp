#pragma once

#include <unordered_map>

#include <braid/memory.hpp>

#include "datapath/message/completions.hpp"

namespace braid::message {

struct Region {
    Bytes memory;
    std::uint64_t base = 0;
    bool readable = false;
    bool writable = false;
    bool pinned = false;
    Tally* writes = nullptr;
};

/// A domain's regions, by key.
using Regions = std::unordered_map<std::uint64_t, Region*>;

/// The outcome of checking a remote access. With Status::ok, the bytes that it may touch.
struct Checked {
    Status status = Status::ok;
    Region* region = nullptr;
    Bytes bytes{};
};

inline Checked check_access(const Regions& regions, RemoteMemory at, std::uint64_t length, bool reads,
                            bool writes) {
    const auto found = regions.find(at.key);
    if (found == regions.end()) return {Status::bad_key};
    Region& region = *found->second;
    if ((reads && !region.readable) || (writes && !region.writable)) return {Status::access_denied};

    // Subtractions only, so that nothing can overflow.
    const std::uint64_t start = at.offset - region.base;
    if (at.offset < region.base || start > region.memory.size() || length > region.memory.size() - start) {
        return {Status::out_of_bounds};
    }
    // A region may span the whole address space from null, which pointer arithmetic does not allow.
    auto* first =
        reinterpret_cast<std::byte*>(reinterpret_cast<std::uintptr_t>(region.memory.data()) + start);
    return {Status::ok, &region, {first, length}};
}

}  // namespace braid::message
