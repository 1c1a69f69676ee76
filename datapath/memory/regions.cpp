#include "datapath/memory/regions.hpp"

namespace braid::memory {
namespace {

std::uintptr_t start_of(ConstBytes bytes) {
    return reinterpret_cast<std::uintptr_t>(bytes.data());
}

}  // namespace

void RegionIndex::add(Region& region) {
    const Bytes bytes = region.bytes();
    by_start_.emplace(start_of(bytes), &region);
    start_ = std::min(start_, start_of(bytes));
    end_ = std::max(end_, start_of(bytes) + bytes.size());
    longest_ = std::max(longest_, bytes.size());
}

void RegionIndex::remove(Region& region) {
    auto entry = by_start_.lower_bound(start_of(region.bytes()));
    while (entry->second != &region) ++entry;
    by_start_.erase(entry);
    if (by_start_.empty()) *this = {};
}

Region* RegionIndex::find(ConstBytes buffer) const {
    return find_reaching(start_of(buffer), start_of(buffer) + buffer.size());
}

bool RegionIndex::overlaps(ConstBytes buffer) const {
    return !buffer.empty() &&
           find_reaching(start_of(buffer) + buffer.size() - 1, start_of(buffer) + 1) != nullptr;
}

/// One that starts no later than the first address, and ends no sooner than the second.
Region* RegionIndex::find_reaching(std::uintptr_t latest_start, std::uintptr_t end) const {
    for (auto entry = std::make_reverse_iterator(by_start_.upper_bound(latest_start));
         entry != by_start_.rend(); ++entry) {
        const std::uint64_t needed = end - std::min(end, entry->first);
        if (needed > longest_) break;
        if (needed <= entry->second->bytes().size()) return entry->second;
    }
    return nullptr;
}

/// Null if no buffer is looked up in it.
RegionIndex* Regions::index_of(const Region& region) {
    if (region.handle->device() != nullptr) return &on_devices_;
    return region.pinned ? &pinned_ : nullptr;
}

bool Regions::add(Region& region) {
    if (!by_key_.emplace(region.key, &region).second) return false;
    try {
        if (RegionIndex* index = index_of(region)) index->add(region);
    } catch (...) {
        by_key_.erase(region.key);
        throw;
    }
    if (region.writable) ++writable_;
    return true;
}

void Regions::remove(Region& region) {
    by_key_.erase(region.key);
    if (region.writable) --writable_;
    if (RegionIndex* index = index_of(region)) index->remove(region);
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
    const Region* region = pinned_.find(buffer);
    return region != nullptr ? region->handle.get() : nullptr;
}

}  // namespace braid::memory
