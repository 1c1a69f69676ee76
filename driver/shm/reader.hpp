// The receiving end of a channel. It reads frames where they lie, in the writer's segment.
#pragma once

#include <optional>

#include "driver/shm/layout.hpp"

namespace braid::driver::shm {

class ChannelReader {
public:
    /// False if the channel holds garbage. Until then it is empty.
    bool open(Segment& segment, std::uint32_t index);

    /// Null before open().
    Channel* channel() const { return channel_; }
    Position position() const { return position_; }

    /// The SlotKind of the next slot, for is_filled() and is_inline().
    std::uint32_t peek() const {
        return slot_->header.load(std::memory_order_acquire) - (position_ << slot_kind_bits);
    }
    static bool is_filled(std::uint32_t kind) { return kind - 1 < (1U << slot_kind_bits) - 1; }
    static bool is_inline(std::uint32_t kind) { return kind - 1 < inline_size; }

    /// Moves past an inline frame, and returns it.
    ConstBytes take_inline(std::uint32_t size) {
        const ConstBytes frame{slot_->bytes.data(), size};
        advance();
        return frame;
    }
    /// The frame of a slot of that kind. Empty if it has none, or points outside the segment.
    std::optional<ConstBytes> frame(std::uint32_t kind) const;
    Return returned_command() const;

    /// Moves past the slot. The writer reuses it after the next publish().
    void advance() {
        ++slot_;
        ++position_;
    }
    /// Undoes advance(), and pauses.
    void retreat();
    /// Moves past a jump. False if it points outside the segment.
    bool jump();

    /// Whether the next slot's header is one that no writer would leave there.
    bool sees_garbage() const;

    /// Shows the writer how far it has read. True if the writer has asked to be told.
    bool publish() const {
        channel_->handled.store(position_, std::memory_order_release);
        std::atomic_signal_fence(std::memory_order_seq_cst);  // No real fence: see store_delay in poller.hpp.
        return channel_->wants_progress.load(std::memory_order_relaxed) != 0;
    }

    /// While it is paused it seems empty, so that a poll needs no other test.
    void pause();
    void resume();
    bool is_paused() const { return paused_at_ != nullptr; }

private:
    static constinit inline const Slot empty_slot{};

    const Slot* slot_ = &empty_slot;
    Position position_ = 0;
    Channel* channel_ = nullptr;
    Segment* segment_ = nullptr;
    const Slot* paused_at_ = nullptr;
};

}  // namespace braid::driver::shm
