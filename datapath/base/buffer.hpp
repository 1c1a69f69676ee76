#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include <braid/types.hpp>

#include "driver/copy.hpp"

namespace braid {

class Buffer;

/// Blocks in powers of two, up to 64 KiB. It keeps freed ones for reuse, up to a limit for each size, so
/// steady traffic never allocates and a burst does not hold its memory for good.
class BufferPool {
public:
    static constexpr std::size_t max_size = 64 << 10;

    /// What a buffer of this size occupies.
    static constexpr std::size_t footprint(std::size_t size) { return std::size_t{1} << order_of(size); }

    BufferPool() = default;
    BufferPool(const BufferPool&) = delete;
    BufferPool& operator=(const BufferPool&) = delete;
    ~BufferPool();

    /// The buffer is empty, and converts to false, if memory ran out.
    Buffer take(std::size_t size);
    Buffer copy_of(ConstBytes bytes);

    std::size_t bytes_in_use() const { return bytes_in_use_; }

private:
    friend class Buffer;

    static constexpr std::size_t spare_bytes = 8 << 20;

    struct Spare {
        Spare* next;
    };
    struct FreeList {
        Spare* top = nullptr;
        std::size_t bytes = 0;
    };

    static constexpr unsigned order_of(std::size_t size) {
        return std::bit_width(std::max<std::size_t>(size, 64) - 1);
    }

    void give_back(Bytes block);

    std::array<FreeList, std::bit_width(max_size)> free_lists_{};
    std::size_t bytes_in_use_ = 0;
};

/// Owns a block of a BufferPool.
class Buffer {
public:
    Buffer() = default;
    Buffer(BufferPool& pool, Bytes bytes) : pool_(&pool), bytes_(bytes) {}
    Buffer(Buffer&& other) noexcept { *this = std::move(other); }
    Buffer& operator=(Buffer&& other) noexcept {
        std::swap(pool_, other.pool_);
        std::swap(bytes_, other.bytes_);
        return *this;
    }
    ~Buffer() {
        if (pool_ != nullptr) pool_->give_back(bytes_);
    }

    explicit operator bool() const { return pool_ != nullptr; }
    Bytes bytes() const { return bytes_; }
    std::byte* data() const { return bytes_.data(); }
    std::size_t size() const { return bytes_.size(); }

private:
    BufferPool* pool_ = nullptr;
    Bytes bytes_;
};

}  // namespace braid
