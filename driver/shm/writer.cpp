#include "driver/shm/writer.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "driver/copy.hpp"
#include "driver/shm/peer.hpp"

namespace braid::driver::shm {
namespace {

// What one channel may have unread.
constexpr std::uint32_t max_slots_unread = ring_slots - 1;
constexpr std::uint32_t max_buffers_unread = 16;
constexpr std::uint32_t max_chunks_unread = 12;

// While a transport uses more than this, each of its channels gets only enough to keep moving. So stopped
// readers hold up no others, and memory grows little with the number of peers.
constexpr std::uint32_t buffer_budget = 80;
// Chunks can go by attach instead, so they leave half of the budget to frames.
constexpr std::uint32_t chunk_budget = buffer_budget / 2;
constexpr std::uint32_t old_cell_budget = 1024;
// Above the budget, a peer gets a buffer only while more than this many are free for each that it holds. So a
// stopped peer with many endpoints leaves most of them to the others.
constexpr std::uint32_t free_buffers_per_held = 4;

constexpr std::uint32_t cells_before_ring = 4;
// A ring that carried less than this between two trims is idle.
constexpr std::uint32_t busy_ring_slots = cells_before_ring * cell_slots;

constexpr std::uint32_t slot_lead = 8;
constexpr std::uint32_t buffer_lead = 1024;

std::uint32_t first_slot_of(bool is_ring, std::uint32_t block) {
    return is_ring ? block * ring_slots : ring_count * ring_slots + block * cell_slots;
}

}  // namespace

bool SendPools::needs_trim() const {
    return is_ring_wanted || buffers.resident() > buffer_budget ||
           cells.in_use() >= channels.in_use() + old_cell_budget;
}

void SendPools::discard_spare_buffers() {
    // Discarding visits every process that maps the segment, so buffers that are still needed stay.
    const std::uint32_t needed = std::max(buffer_budget, buffers.take_peak());
    while (buffers.resident() > needed) {
        const std::optional<std::uint32_t> block = buffers.discard_one();
        if (!block) return;
        madvise(&segment.buffers[std::size_t{*block} * buffer_size], buffer_size, MADV_REMOVE);
    }
}

ChannelWriter::ChannelWriter(SendPools& pools, std::shared_ptr<Peer> peer)
    : pools_(pools), peer_(std::move(peer)), generation_(++pools.generations) {
    const std::optional<std::uint32_t> index = pools.channels.take();
    if (!index) throw std::bad_alloc();
    const std::optional<std::uint32_t> cell = pools.cells.take();
    if (!cell) {
        pools.channels.give_back(*index);
        throw std::bad_alloc();
    }
    index_ = *index;
    clear_run(false, *cell, 0);
    start_run(false, *cell);

    // The generation first and the attention last: a reader with an old request checks them in reverse.
    channel_ = &pools.segment.channels[index_];
    channel_->state.store({.generation = generation_});
    channel_->first_slot.store(first_slot_of(false, *cell), std::memory_order_relaxed);
    channel_->wants_progress.store(0, std::memory_order_relaxed);
    channel_->has_doorbell.store(0, std::memory_order_relaxed);
    channel_->pushbacks.store(0, std::memory_order_relaxed);
    channel_->handled.store(0, std::memory_order_relaxed);
    channel_->attention.store(Attention::unmet);
}

ChannelWriter::~ChannelWriter() {
    unlink();
    peer_->buffers_held -= buffers_.size();
    pools_.buffers.release_all(buffers_);
    pools_.cells.release_all(old_cells_);
    pools_.rings.release_all(old_rings_);
    (is_in_ring_ ? pools_.rings : pools_.cells).give_back(run_block_);
    pools_.channels.give_back(index_);
}

template <class Content>
void ChannelWriter::publish(SlotKind kind, const Content& content) {
    std::memcpy(slot_->bytes.data(), &content, sizeof content);
    if (kind != SlotKind::buffered) ++control_slots_;
    publish(slot_, static_cast<std::size_t>(kind));
}

bool ChannelWriter::push(const Frame& frame) {
    if (position() == limit_ && !find_slot()) return false;
    return try_push(frame) || push_buffered(frame);
}

bool ChannelWriter::push(const Return& returned) {
    if (position() == limit_ && !find_slot()) return false;
    publish(SlotKind::returned, returned);
    return true;
}

bool ChannelWriter::push_chunk(std::uint64_t key, std::uint32_t first_unit, ConstBytes bytes) {
    if (position() == limit_ && !find_slot()) return false;
    const auto has_room = [&] {
        return buffers_.size() < max_chunks_unread && pools_.buffers.in_use() < chunk_budget;
    };
    if (!has_room()) reclaim();
    if (pools_.buffers.in_use() >= chunk_budget) reclaim_from_others();
    if (!has_room() || !find_buffer()) return false;

    std::memcpy(&pools_.segment.buffers[buffers_.last() * buffer_size + chunk_offset], bytes.data(),
                bytes.size());
    buffer_fill_ = buffer_size;
    publish(SlotKind::chunk, BufferedChunk{key, first_unit, buffers_.last()});
    return true;
}

bool ChannelWriter::push_buffered(const Frame& frame) {
    if (frame.size() > max_frame) return false;
    const std::uint32_t size = frame.size();
    const bool fits = buffers_.size() != 0 && buffer_fill_ + size <= buffer_size;
    if (!fits && !find_buffer()) return false;

    const std::uint32_t offset = buffers_.last() * buffer_size + buffer_fill_;
    std::byte* const bytes = &pools_.segment.buffers[offset];
    copy_bytes(bytes, {frame.head.data(), frame.head_size}, frame.body);
    bytes_written_ += size;
    publish(SlotKind::buffered, BufferedFrame{offset, size});
    pools_.buffers.hold(buffers_, buffers_.last(), position());

    // A longer copy gets the processor's own prefetcher going.
    const std::uint32_t taken = (size + cache_line - 1) / cache_line * cache_line;
    buffer_fill_ += taken;
    if (size <= buffer_lead && buffer_fill_ + buffer_lead + size <= buffer_size) {
        for (std::uint32_t at = 0; at < size; at += cache_line)
            prefetch_for_writing(bytes + taken + buffer_lead + at);
    }
    return true;
}

bool ChannelWriter::find_buffer() {
    BlockPool& pool = pools_.buffers;
    // A busy writer puts off reading the reader's position, which is a cache miss.
    const bool is_short = buffers_.size() == max_buffers_unread || pool.in_use() >= buffer_budget;
    if (is_short || !is_in_ring_) {
        reclaim();
        if (buffers_.size() == max_buffers_unread) return false;
        if (pool.in_use() == pool.resident() || pool.in_use() >= buffer_budget) reclaim_from_others();
        if (buffers_.size() != 0 && pool.in_use() >= buffer_budget) return false;
        if (is_peer_at_quota()) reclaim_from_peer();
        if (is_peer_at_quota()) return false;
    }
    const std::optional<std::uint32_t> block = pool.take();
    if (!block) return false;
    pool.hold(buffers_, *block, position() + 1);
    ++peer_->buffers_held;
    buffer_fill_ = 0;
    if (!linked()) pools_.buffer_holders.push_back(*this);
    return true;
}

bool ChannelWriter::is_peer_at_quota() const {
    const std::uint32_t in_use = pools_.buffers.in_use();
    return in_use >= buffer_budget && peer_->buffers_held * free_buffers_per_held >= buffer_count - in_use;
}

// The peer may have read its buffers long before reclaim_from_others() gets to them.
void ChannelWriter::reclaim_from_peer() {
    for (ChannelWriter& holder : pools_.buffer_holders) {
        if (holder.peer_ == peer_ && holder.buffers_.size() != 0) holder.reclaim();
    }
}

// An idle writer does not read its reader's position, so other writers reclaim its buffers, round robin.
void ChannelWriter::reclaim_from_others() {
    for (int turn = 0; turn < 4; ++turn) {
        ChannelWriter* holder = pools_.buffer_holders.pop_front();
        if (holder == nullptr) return;
        if (holder != this) holder->reclaim();
        if (holder->buffers_.size() != 0) pools_.buffer_holders.push_back(*holder);
    }
}

void ChannelWriter::reclaim() {
    const Position handled = channel_->handled.load(std::memory_order_acquire);
    if (handled - handled_ > position() - handled_) {
        is_corrupt_ = true;
        return;
    }
    handled_ = handled;
    const std::uint32_t held = buffers_.size();
    pools_.buffers.release(buffers_, handled);
    peer_->buffers_held -= held - buffers_.size();
    pools_.cells.release(old_cells_, handled);
    pools_.rings.release(old_rings_, handled);
}

bool ChannelWriter::find_slot() {
    reclaim();
    // Room for a jump and a frame. The slot at limit_ is always free too, so that trim() can put a jump
    // there.
    if (is_corrupt_ || position() - handled_ + 2 > max_slots_unread) return false;
    if (position() == run_last_ && !enter_next_run()) return false;
    limit_ = position() + std::min(run_last_ - position(), handled_ + max_slots_unread - position());
    return true;
}

bool ChannelWriter::enter_next_run() {
    if (is_in_ring_) {
        publish(SlotKind::jump, first_slot_of(true, run_block_));
        start_run(true, run_block_);
        return true;
    }
    if (cells_filled_ >= cells_before_ring) {
        cells_filled_ = 0;
        if (const std::optional<std::uint32_t> ring = pools_.rings.take()) {
            move_to(pools_.rings, *ring);
            return true;
        }
        pools_.is_ring_wanted = true;
    }
    const bool is_over_budget = pools_.cells.in_use() >= pools_.channels.in_use() + old_cell_budget;
    if (is_over_budget && old_cells_.size() != 0) return false;
    const std::optional<std::uint32_t> cell = pools_.cells.take();
    if (!cell) return false;
    ++cells_filled_;
    move_to(pools_.cells, *cell);
    return true;
}

void ChannelWriter::move_to(BlockPool& pool, std::uint32_t block) {
    const bool is_ring = &pool == &pools_.rings;
    clear_run(is_ring, block, position() + 1);
    publish(SlotKind::jump, first_slot_of(is_ring, block));
    if (is_in_ring_) {
        pools_.rings.hold(old_rings_, run_block_, position());
    } else {
        pools_.cells.hold(old_cells_, run_block_, position());
    }
    start_run(is_ring, block);
}

// The sequence numbers that an earlier user left could be mistaken for new ones.
void ChannelWriter::clear_run(bool is_ring, std::uint32_t block, Position first) {
    Slot* const slots = &pools_.segment.slots[first_slot_of(is_ring, block)];
    for (std::uint32_t i = 0; i < (is_ring ? ring_slots : cell_slots); ++i) {
        slots[i].sequence.store(static_cast<std::uint16_t>(first + i - ring_slots),
                                std::memory_order_relaxed);
    }
}

void ChannelWriter::start_run(bool is_ring, std::uint32_t block) {
    is_in_ring_ = is_ring;
    run_block_ = block;
    run_last_ = position() + (is_ring ? ring_slots : cell_slots) - 1;
    slot_ = &pools_.segment.slots[first_slot_of(is_ring, block)];
    limit_ = position();
    prefetch_lead_ = is_ring ? slot_lead * cache_line : 0;  // The slots behind a cell are another channel's.
}

bool ChannelWriter::trim(bool may_write) {
    reclaim();
    const bool is_idle = position() - std::exchange(position_at_trim_, position()) < busy_ring_slots;
    if (!may_write || !is_in_ring_ || !is_idle || !pools_.is_ring_wanted) return false;
    const std::optional<std::uint32_t> cell = pools_.cells.take();
    if (!cell) return false;
    move_to(pools_.cells, *cell);
    return true;
}

void ChannelWriter::close(Status cause) {
    pause();
    ChannelState seen = channel_->state.load();
    ChannelState closed{};
    do {
        closed = seen;
        closed.cause = cause;
    } while (!channel_->state.compare_exchange_weak(seen, closed));
}

}  // namespace braid::driver::shm
