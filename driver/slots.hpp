#pragma once

#include <cstdint>
#include <new>
#include <utility>
#include <vector>

#include <braid/status.hpp>

namespace braid::driver {

/// Items under small numbers, such as a link's routes. Numbers are reused, so it allocates only while it
/// grows.
template <class Item>
class Slots {
public:
    /// Invalidates references to the items.
    Status add(Item item, std::uint32_t& number) noexcept {
        if (unused_.empty()) {
            try {
                items_.emplace_back();
                unused_.reserve(items_.capacity());  // So that remove() cannot fail.
            } catch (const std::bad_alloc&) {
                items_.resize(size_);
                return Status::out_of_memory;
            }
            unused_.push_back(size_);
        }
        number = unused_.back();
        unused_.pop_back();
        items_[number] = std::move(item);
        ++size_;
        return Status::ok;
    }

    /// Leaves an Item{} in its place.
    void remove(std::uint32_t number) noexcept {
        items_[number] = {};
        unused_.push_back(number);
        --size_;
    }

    Item& operator[](std::uint32_t number) noexcept { return items_[number]; }
    const Item& operator[](std::uint32_t number) const noexcept { return items_[number]; }

    /// How many are in use.
    std::uint32_t size() const noexcept { return size_; }
    /// Above every number in use.
    std::uint32_t bound() const noexcept { return items_.size(); }

private:
    std::vector<Item> items_;
    std::vector<std::uint32_t> unused_;
    std::uint32_t size_ = 0;
};

}  // namespace braid::driver
