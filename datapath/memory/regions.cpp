#include "datapath/memory/regions.hpp"

namespace braid::memory {
namespace {

std::uintptr_t start_of(ConstBytes bytes) {
    return reinterpret_cast<std::uintptr_t>(bytes.data());
}

}  // namespace

bool Regions::add(Region& region) {
    if (!by_key_.emplace(region.key, &region).second) return false;
    if (!region.pinned) return true;
    try {
        pinned_.emplace(start_of(region.bytes()), &region);
    } catch (...) {
        by_key_.erase(region.key);
        throw;
    }
    longest_pinned_ = std::max(longest_pinned_, region.bytes().size());
    return true;
}

void Regions::remove(Region& region) {
    by_key_.erase(region.key);
    if (!region.pinned) return;
    auto entry = pinned_.lower_bound(start_of(region.bytes()));
    while (entry->second != &region) ++entry;
    pinned_.erase(entry);
    if (pinned_.empty()) longest_pinned_ = 0;
}

Access Regions::check(RemoteMemory at, std::uint64_t length, bool reads, bool writes) const {
    const auto found = by_key_.find(at.key);
    if (found == by_key_.end()) return {Status::bad_key};
    Region& region = *found->second;
    if ((reads && !region.readable) || (writes && !region.writable)) return {Status::access_denied};
    const std::uint64_t offset = at.offset - region.base;
    if (at.offset < region.base || !fits(offset, length, region.bytes().size()))
        return {Status::out_of_bounds};
    // A region may span the whole address space from null, which pointer arithmetic does not allow.
    auto* first = reinterpret_cast<std::byte*>(start_of(region.bytes()) + offset);
    return {Status::ok, &region, {first, length}};
}

driver::MemoryHandle* Regions::find_pinned(ConstBytes buffer) const {
    const std::uintptr_t start = start_of(buffer);
    for (auto entry = std::make_reverse_iterator(pinned_.upper_bound(start)); entry != pinned_.rend();
         ++entry) {
        const std::uint64_t offset = start - entry->first;
        if (offset > longest_pinned_) break;
        if (fits(offset, buffer.size(), entry->second->bytes().size())) return &entry->second->handle;
    }
    return nullptr;
}

}  // namespace braid::memory
