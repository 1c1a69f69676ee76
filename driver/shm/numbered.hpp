#pragma once

#include <memory>

#include "driver/slots.hpp"

namespace braid::driver::shm {

/// Owns objects that never move, each under a small number, which it writes into their `id`.
template <class T>
class Numbered {
public:
    /// Throws std::bad_alloc.
    T& add(std::unique_ptr<T> item) {
        T& added = *item;
        if (items_.add(std::move(item), added.id) != Status::ok) throw std::bad_alloc();
        return added;
    }

    void remove(const T& item) { items_.remove(item.id); }

    T* find(std::size_t id) const { return id < bound() ? items_[id].get() : nullptr; }
    std::size_t bound() const { return items_.bound(); }
    std::size_t count() const { return items_.size(); }

private:
    Slots<std::unique_ptr<T>> items_;
};

}  // namespace braid::driver::shm
