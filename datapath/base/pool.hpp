#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "driver/grow.hpp"
#include "driver/poison.hpp"

namespace braid {

/// Objects with stable addresses, and with indices and ids that are safe to look up even if a peer sent them.
/// It grows to its peak use, and then never allocates.
///
/// If T has a member `stays_constructed`, free objects stay constructed, as in a slab allocator: create()
/// hands one out as it is, and recycle() takes it back as it is. A free one must own nothing.
template <class T>
class Pool {
public:
    Pool() = default;
    Pool(const Pool&) = delete;
    Pool& operator=(const Pool&) = delete;
    ~Pool() {
        for_each([](T& object) { object.~T(); });
    }

    bool has_free() const { return free_ != nullptr; }

    /// Makes sure that the next create() succeeds. False if memory ran out.
    bool reserve() { return has_free() || grow(); }

    /// Null if memory ran out.
    template <class... Arguments>
    [[gnu::always_inline]] T* create(Arguments&&... arguments) {
        return reserve() ? &create_reserved(std::forward<Arguments>(arguments)...) : nullptr;
    }

    /// Needs reserve().
    template <class... Arguments>
    [[gnu::always_inline]] T& create_reserved(Arguments&&... arguments) {
        Slot* slot = free_;
        free_ = slot->next_free;
        ++slot->generation;
        ++size_;
        unpoison(slot->storage, sizeof(T));
        if constexpr (keeps_objects) {
            return *std::launder(reinterpret_cast<T*>(slot->storage));
        } else if constexpr (sizeof...(Arguments) == 0) {
            return *new (slot->storage) T;  // `T()` would clear the arrays that T leaves uninitialised.
        } else {
            return *new (slot->storage) T(std::forward<Arguments>(arguments)...);
        }
    }

    [[gnu::always_inline]] void destroy(T& object) {
        object.~T();
        if constexpr (keeps_objects) new (&object) T;
        recycle(object);
    }

    [[gnu::always_inline]] void recycle(T& object) {
        Slot& slot = slot_of(object);
        poison(slot.storage, sizeof(T));
        ++slot.generation;
        --size_;
        slot.next_free = free_;
        free_ = &slot;
    }

    std::size_t size() const { return size_; }

    /// An index is reused by later objects.
    static std::uint32_t index_of(T& object) { return slot_of(object).index; }
    T* at(std::uint32_t index) const {
        if (index >= capacity_) return nullptr;
        return (*chunks_[index / chunk_size])[index % chunk_size].object();
    }

    /// An id is never reused: once its object is gone, it finds nothing.
    static std::uint64_t id_of(T& object) {
        return std::uint64_t{slot_of(object).generation} << 32 | index_of(object);
    }
    T* find(std::uint64_t id) const {
        T* object = at(static_cast<std::uint32_t>(id));
        return object != nullptr && id_of(*object) == id ? object : nullptr;
    }

    /// The visitor may create and destroy objects.
    template <class Visitor>
    void for_each(Visitor&& visit) const {
        for (std::uint32_t index = 0; index < capacity_; ++index) {
            if (T* object = at(index)) visit(*object);
        }
    }

private:
    static constexpr std::uint32_t chunk_size = 32;
    static constexpr bool keeps_objects = requires { T::stays_constructed; };

    /// Its own fields share a cache line with the start of the object, where the busiest members are.
    struct alignas(keeps_objects ? 64 : 8) alignas(T) Slot {
        Slot* next_free;
        std::uint32_t index;
        std::uint32_t generation = 0;  ///< Odd while the slot is in use.
        alignas(T) std::byte storage[sizeof(T)];

        T* object() { return generation % 2 == 1 ? std::launder(reinterpret_cast<T*>(storage)) : nullptr; }
    };
    using Chunk = std::array<Slot, chunk_size>;

    static Slot& slot_of(T& object) {
        return *reinterpret_cast<Slot*>(reinterpret_cast<std::byte*>(&object) - offsetof(Slot, storage));
    }

    [[gnu::noinline]] bool grow() {
        if (!try_to_grow([&] { chunks_.push_back(std::make_unique<Chunk>()); })) return false;
        for (std::uint32_t i = chunk_size; i-- > 0;) {
            Slot& slot = (*chunks_.back())[i];
            if constexpr (keeps_objects) new (slot.storage) T;
            slot.index = capacity_ + i;
            slot.next_free = free_;
            free_ = &slot;
        }
        capacity_ += chunk_size;
        return true;
    }

    Slot* free_ = nullptr;
    std::size_t size_ = 0;
    std::uint32_t capacity_ = 0;
    std::vector<std::unique_ptr<Chunk>> chunks_;
};

}  // namespace braid
