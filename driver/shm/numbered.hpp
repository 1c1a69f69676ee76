#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

namespace braid::driver::shm {

/// Owns objects that never move, each under the lowest free number, which it writes into their `id`.
template <class T>
class Numbered {
public:
    T& add(std::unique_ptr<T> item) {
        auto place = std::find(items_.begin(), items_.end(), nullptr);
        if (place == items_.end()) place = items_.emplace(place);
        item->id = place - items_.begin();
        *place = std::move(item);
        ++count_;
        return **place;
    }

    void remove(const T& item) {
        items_[item.id].reset();
        --count_;
    }

    T* find(std::size_t id) const { return id < items_.size() ? items_[id].get() : nullptr; }

    /// Above every number in use.
    std::size_t bound() const { return items_.size(); }
    std::size_t count() const { return count_; }

private:
    std::vector<std::unique_ptr<T>> items_;
    std::size_t count_ = 0;
};

}  // namespace braid::driver::shm
