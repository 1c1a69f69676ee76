#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "driver/grow.hpp"
#include "driver/list.hpp"

namespace braid {

/// A first-in, first-out queue for each key, in a hash table with linear probing. Every operation is O(1),
/// however many keys there are and however many items share one. A key has `hash()`, good in its high bits.
template <class Key, class T, class Tag>
class KeyedQueues {
public:
    bool empty() const { return keys_ == 0; }

    /// Makes room for one more key. False if memory ran out.
    bool reserve() { return 2 * keys_ < mask_ || grow(); }

    /// Needs reserve().
    void push(const Key& key, Hook<Tag>& item) {
        Slot& slot = slots_[locate(key)];
        if (slot.front != nullptr) return item.link_before(*slot.front);
        item.link_to_self();
        slot = {key, &item};
        ++keys_;
    }

    T* front(const Key& key) const { return empty() ? nullptr : static_cast<T*>(slots_[locate(key)].front); }

    /// The first item of the key that satisfies the predicate.
    template <class Predicate>
    T* find(const Key& key, Predicate&& wanted) const {
        Hook<Tag>* const first = front(key);
        for (Hook<Tag>* item = first; item != nullptr;
             item = item->next() == first ? nullptr : item->next()) {
            if (wanted(static_cast<T&>(*item))) return static_cast<T*>(item);
        }
        return nullptr;
    }

    void remove(const Key& key, Hook<Tag>& item) {
        const std::size_t position = locate(key);
        if (item.next() == &item) {
            erase(position);
        } else if (slots_[position].front == &item) {
            slots_[position].front = item.next();
        }
        item.unlink();
    }

private:
    struct Slot {
        Key key{};
        Hook<Tag>* front = nullptr;
    };

    std::size_t home(const Key& key) const { return key.hash() >> shift_; }

    std::size_t locate(const Key& key) const {
        std::size_t position = home(key);
        while (slots_[position].front != nullptr && slots_[position].key != key)
            position = (position + 1) & mask_;
        return position;
    }

    // Later keys of the same probe sequence move up, so that no tombstones are needed.
    void erase(std::size_t hole) {
        for (std::size_t at = (hole + 1) & mask_; slots_[at].front != nullptr; at = (at + 1) & mask_) {
            if (((at - home(slots_[at].key)) & mask_) < ((at - hole) & mask_)) continue;
            slots_[hole] = slots_[at];
            hole = at;
        }
        slots_[hole].front = nullptr;
        --keys_;
    }

    [[gnu::noinline]] bool grow() {
        std::vector<Slot> other;
        if (!try_to_grow([&] { other.resize(slots_.empty() ? 16 : 2 * slots_.size()); })) return false;
        other.swap(slots_);
        mask_ = slots_.size() - 1;
        shift_ = std::countl_zero(mask_);
        for (const Slot& slot : other) {
            if (slot.front != nullptr) slots_[locate(slot.key)] = slot;
        }
        return true;
    }

    std::vector<Slot> slots_;
    std::size_t keys_ = 0;
    std::size_t mask_ = 0;
    int shift_ = 0;
};

/// Fibonacci hashing: spreads any bits of the value over the high bits of the result.
constexpr std::uint64_t spread(std::uint64_t value) {
    return (value ^ value >> 32) * 0x9e37'79b9'7f4a'7c15;
}

}  // namespace braid
