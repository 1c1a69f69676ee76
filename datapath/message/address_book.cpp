#include "datapath/message/address_book.hpp"

#include <algorithm>
#include <utility>

#include "driver/grow.hpp"

namespace braid::message {

PeerId AddressBook::insert(const driver::Address& address) {
    if (entries_.size() >= buckets_.size()) {
        buckets_ = std::vector<std::uint32_t>(std::max<std::size_t>(16, 2 * buckets_.size()), none);
        for (std::uint32_t index = 0; index < entries_.size(); ++index) {
            if (entries_[index].used) link(index);
        }
    }
    std::uint32_t index = entries_.size();
    if (free_.empty()) {
        entries_.emplace_back();
    } else {
        std::ranges::pop_heap(free_, std::greater{});
        index = free_.back();
        free_.pop_back();
        if (entries_[index].address != address) on_reuse_(PeerId{index});
    }
    entries_[index] = {.address = address, .used = true};
    link(index);
    return PeerId{index};
}

void AddressBook::remove(PeerId id) noexcept {
    const auto index = static_cast<std::uint32_t>(id);
    Entry& entry = entries_[index];
    std::uint32_t* place = &buckets_[bucket_of(entry.address)];
    while (*place != index) place = &entries_[*place].next;
    *place = entry.next;
    entry.used = false;
    // Without memory, the index is just never reused.
    if (try_to_grow([&] { free_.push_back(index); })) std::ranges::push_heap(free_, std::greater{});
}

const driver::Address* AddressBook::at(PeerId id) const {
    const auto index = static_cast<std::uint32_t>(id);
    return index < entries_.size() && entries_[index].used ? &entries_[index].address : nullptr;
}

PeerId AddressBook::find(const driver::Address& address) const {
    if (buckets_.empty()) return any_peer;
    PeerId equal = any_peer;
    PeerId overlapping = any_peer;
    for (std::uint32_t index = buckets_[bucket_of(address)]; index != none; index = entries_[index].next) {
        const driver::Address& entry = entries_[index].address;
        if (!entry.overlaps(address)) continue;
        PeerId& best = entry.incarnation == address.incarnation ? equal : overlapping;
        best = std::min(best, PeerId{index});
    }
    return equal != any_peer ? equal : overlapping;
}

std::size_t AddressBook::bucket_of(const driver::Address& address) const {
    return lookup_hash(address) & (buckets_.size() - 1);
}

void AddressBook::link(std::uint32_t index) {
    entries_[index].next = std::exchange(buckets_[bucket_of(entries_[index].address)], index);
}

}  // namespace braid::message
