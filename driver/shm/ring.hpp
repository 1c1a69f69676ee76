// The two ends of a ring. A small datagram moves one cache line between them and nothing else: the writer
// reads the reader's position only when the ring seems full, and neither end needs a fence.
#pragma once

#include "driver/link.hpp"
#include "driver/shm/layout.hpp"

namespace braid::driver::shm {

constexpr std::uint32_t bulk_taken_by(std::uint32_t size) {
    return (size + cache_line - 1) / cache_line * cache_line;
}

/// Takes a line from the reader now. Otherwise the store to it misses, and every store behind that one
/// waits. Any address will do, mapped or not.
inline void prefetch_for_writing(const void* line) {
#ifdef __x86_64__
    asm volatile("prefetchw (%0)" : : "r"(line));  // The builtin needs a compiler flag to ask for ownership.
#else
    __builtin_prefetch(line, 1);
#endif
}

/// A place among the slots.
class Cursor {
public:
    Cursor() = default;
    explicit Cursor(Segment& segment) : slot_(segment.slots.data()) {}

    Slot& slot() const { return *slot_; }
    /// What the slot's `lap` holds until it is filled.
    std::uint32_t laps_done() const { return laps_done_; }
    std::uint32_t passed() const { return passed_; }

    const Slot* ahead(std::uint32_t slots) const {
        return slot_ - passed_ % slot_count + (passed_ + slots) % slot_count;
    }

    void advance() {
        ++slot_;
        if (++passed_ % slot_count != 0) [[likely]]
            return;
        slot_ -= slot_count;
        ++laps_done_;
    }

private:
    Slot* slot_ = nullptr;
    std::uint32_t laps_done_ = 0;
    std::uint32_t passed_ = 0;
};

class RingWriter {
public:
    /// One that takes nothing.
    RingWriter() = default;
    explicit RingWriter(Segment& segment) : cursor_(segment), limit_(slot_count), segment_(&segment) {}

    /// Where a datagram of this size goes, if the room that is already known will do. Else null.
    std::byte* reserve(std::size_t size) const {
        if (cursor_.passed() == limit_) return nullptr;
        if (size <= inline_size) return cursor_.slot().bytes.data();
        return size <= mtu && has_bulk_for(size) ? &segment_->bulk[bulk_written_ % bulk_size] : nullptr;
    }

    void commit(std::uint32_t size) {
        publish(size);
        if (size <= inline_size) return;
        bulk_written_ += bulk_taken_by(size);
        // A longer copy gets the processor's own prefetcher going.
        for (std::uint32_t at = 0; size <= bulk_lead && at < size; at += cache_line)
            prefetch_for_writing(&segment_->bulk[(bulk_written_ + bulk_lead + at) % bulk_size]);
    }

    /// False if the ring is full, closed or corrupt, or the datagram is above the MTU.
    bool push(const Outgoing& datagram);
    bool push(const Return& returned);

    const Slot* next_slot() const { return &cursor_.slot(); }
    /// For a stream: gets a slot ready that the reader does not poll yet.
    void prefetch_ahead() const { prefetch_for_writing(cursor_.ahead(8)); }

    bool is_corrupt() const { return corrupt_; }

    void close() {
        segment_ = nullptr;
        limit_ = cursor_.passed();
    }

private:
    static constexpr std::uint32_t bulk_lead = 1024;

    bool has_bulk_for(std::uint32_t size) const {
        return bulk_written_ - bulk_released_ + bulk_taken_by(size) <= bulk_size;
    }

    void publish(std::uint32_t length) {
        const Cursor cursor = cursor_;
        cursor.slot().length.store(length, std::memory_order_relaxed);
        cursor.slot().lap.store(cursor.laps_done() + 1, std::memory_order_release);
        cursor_.advance();
    }

    std::byte* find_room(std::size_t size);

    Cursor cursor_;
    std::uint32_t limit_ = 0;  ///< The cursor may go this far on what is known of the reader.
    std::uint32_t bulk_written_ = 0;
    std::uint32_t bulk_released_ = 0;
    bool corrupt_ = false;
    Segment* segment_ = nullptr;
};

class RingReader {
public:
    RingReader() = default;
    explicit RingReader(Segment& segment) : cursor_(segment), segment_(&segment) {}

    bool is_empty() const {
        return cursor_.slot().lap.load(std::memory_order_acquire) == cursor_.laps_done();
    }

    /// Takes the next slot if it holds an inline datagram.
    bool pop_inline(Incoming& datagram) {
        const Slot& slot = cursor_.slot();
        if (slot.lap.load(std::memory_order_acquire) != cursor_.laps_done() + 1) return false;
        const std::uint32_t length = slot.length.load(std::memory_order_relaxed);
        if (length > inline_size) return false;
        datagram.bytes = {slot.bytes.data(), length};
        cursor_.advance();
        return true;
    }

    enum class Found : std::uint8_t { nothing, datagram, returned_command, garbage };

    /// Takes the next slot. Its bytes stay valid until release().
    Found pop(ConstBytes& bytes);

    /// How much has been taken since release().
    Position held() const { return {cursor_.passed() - released_.slots, bulk_read_ - released_.bulk}; }
    std::uint32_t taken() const { return cursor_.passed(); }

    void release() {
        if (released_.slots == cursor_.passed()) return;
        released_ = {cursor_.passed(), bulk_read_};
        segment_->released.store(released_, std::memory_order_release);
    }

private:
    Cursor cursor_;
    Position released_{};
    std::uint32_t bulk_read_ = 0;
    Segment* segment_ = nullptr;
};

}  // namespace braid::driver::shm
