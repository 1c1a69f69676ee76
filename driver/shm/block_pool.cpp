#include "driver/shm/block_pool.hpp"

#include <algorithm>
#include <bit>

#include "driver/grow.hpp"

namespace braid::driver::shm {

BlockPool::BlockPool(std::uint32_t capacity) : capacity_(capacity) {
    // Enough that a few busy connections never allocate.
    entries_.reserve(std::min(capacity, 512U));
    free_.reserve(entries_.capacity());
}

bool BlockPool::grow() noexcept {
    if (entries_.size() == capacity_) return false;
    return try_to_grow([this] {
        free_.reserve(std::bit_ceil(entries_.size() + 1));  // So that give_back() cannot fail.
        entries_.emplace_back();
        free_.push_back(entries_.size() - 1);
    });
}

std::optional<std::uint32_t> BlockPool::take() noexcept {
    if (free_.empty() && !grow()) return std::nullopt;
    const std::uint32_t block = free_.back();
    free_.pop_back();
    discarded_ = std::min<std::uint32_t>(discarded_, free_.size());
    peak_ = std::max(peak_, ++in_use_);
    return block;
}

void BlockPool::give_back(std::uint32_t block) {
    free_.push_back(block);
    --in_use_;
}

void BlockPool::hold(Queue& queue, std::uint32_t block, Position end) {
    entries_[block].end = end;
    if (queue.size_ == 0) {
        queue.first_ = block;
    } else if (queue.last_ != block) {
        entries_[queue.last_].next = block;
    } else {
        return;
    }
    queue.last_ = block;
    ++queue.size_;
}

void BlockPool::release_first(Queue& queue) {
    give_back(queue.first_);
    queue.first_ = entries_[queue.first_].next;
    --queue.size_;
}

void BlockPool::release(Queue& queue, Position handled) {
    while (queue.size_ != 0 && has_reached(handled, entries_[queue.first_].end)) release_first(queue);
}

void BlockPool::release_all(Queue& queue) {
    while (queue.size_ != 0) release_first(queue);
}

std::optional<std::uint32_t> BlockPool::discard_one() {
    if (discarded_ == free_.size()) return std::nullopt;
    return free_[discarded_++];
}

}  // namespace braid::driver::shm
