#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "driver/transport.hpp"

namespace braid::driver::shm {

/// Hands out the indexes of equal blocks of the segment. The block that came back last goes out first, so
/// that few pages are ever touched. Its lists are in private memory, out of the peers' reach.
class BlockPool {
public:
    /// Blocks that a reader may still need, oldest first.
    class Queue {
    public:
        std::uint32_t size() const { return size_; }
        std::uint32_t last() const { return last_; }

    private:
        friend BlockPool;
        std::uint32_t first_ = 0;
        std::uint32_t last_ = 0;
        std::uint32_t size_ = 0;
    };

    /// Throws std::bad_alloc.
    explicit BlockPool(std::uint32_t capacity);

    std::optional<std::uint32_t> take() noexcept;
    void give_back(std::uint32_t block);

    /// The block comes back when the reader has reached `end`. It may be the queue's last one already.
    void hold(Queue& queue, std::uint32_t block, Position end);
    void release(Queue& queue, Position handled);
    void release_all(Queue& queue);

    std::uint32_t in_use() const { return in_use_; }
    /// How many blocks have pages behind them.
    std::uint32_t resident() const { return in_use_ + free_.size() - discarded_; }
    /// The most that were in use at once since the last call.
    std::uint32_t take_peak() { return std::exchange(peak_, in_use_); }
    /// Picks a free block whose pages the caller then discards.
    std::optional<std::uint32_t> discard_one();

private:
    struct Entry {
        std::uint32_t next = 0;
        Position end = 0;
    };

    bool grow() noexcept;
    void release_first(Queue& queue);

    std::uint32_t capacity_;
    std::uint32_t in_use_ = 0;
    std::uint32_t peak_ = 0;
    std::uint32_t discarded_ = 0;  ///< This many blocks at the front of `free_` have no pages.
    std::vector<Entry> entries_;
    std::vector<std::uint32_t> free_;
};

}  // namespace braid::driver::shm
