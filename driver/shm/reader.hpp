// The receiving end of a channel. It reads frames where they lie, in the writer's segment.
#pragma once

#include <optional>

#include "driver/shm/layout.hpp"

namespace braid::driver::shm {

class ChannelReader {
public:
    /// False if the channel holds garbage. Before open(), the reader has no input.
    bool open(Segment& segment, std::uint32_t index);

    /// Null before open().
    Channel* channel() const { return channel_; }
    Position position() const { return static_cast<Position>(slots_read_); }
    std::uint64_t frames_read() const { return slots_read_ - control_slots_; }

    /// Whether the next slot is filled. The calls below are about that slot, and need it to be.
    bool has_input() const {
        return slot_->sequence.load(std::memory_order_acquire) == static_cast<std::uint16_t>(slots_read_);
    }
    /// A SlotKind, or the size of an inline frame.
    std::size_t kind() const { return slot_->kind.load(std::memory_order_relaxed); }

    /// Moves past an inline frame, and returns it.
    ConstBytes take_inline(std::size_t size) {
        const ConstBytes frame{slot_->bytes.data(), size};
        advance();
        return frame;
    }
    /// The frame of a slot of that kind. Empty if it has none, or points outside the segment.
    std::optional<ConstBytes> frame(std::size_t kind) const;
    Return take_return();
    BufferedChunk take_chunk();
    /// As many as a chunk can have. Empty if the segment has no such buffer.
    ConstBytes bytes_of(const BufferedChunk& chunk) const;

    /// Moves past the slot. The writer reuses it after the next publish().
    void advance() {
        ++slot_;
        ++slots_read_;
    }
    /// Undoes advance(), and pauses.
    void retreat();
    /// Moves past a jump. False if it points outside the segment.
    bool jump();

    /// Whether the next slot's sequence number is one that no writer would leave there.
    bool sees_garbage() const;

    /// Shows the writer how far it has read. True if the writer has asked to be told.
    bool publish() const {
        channel_->handled.store(position(), std::memory_order_release);
        std::atomic_signal_fence(std::memory_order_seq_cst);  // No real fence: see store_delay in poller.hpp.
        return channel_->wants_progress.load(std::memory_order_relaxed) != 0;
    }

    /// While it is paused it seems empty, so that a poll needs no other test.
    void pause();
    void resume();
    bool is_paused() const { return paused_at_ != nullptr; }

private:
    static const Slot* empty_slot(Position position);

    const Slot* slot_ = empty_slot(0);
    std::uint64_t slots_read_ = 0;
    Channel* channel_ = nullptr;
    Segment* segment_ = nullptr;
    std::uint64_t control_slots_ = 0;  ///< Those that held no frame.
    const Slot* paused_at_ = nullptr;
};

}  // namespace braid::driver::shm
