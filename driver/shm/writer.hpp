// The sending end of a channel. A small frame moves one cache line to the reader and nothing else: the
// writer reads the reader's position only when it runs out of known room, and needs no fence.
//
// All that a writer fills is its own transport's memory. So one that is stopped in mid-write holds up nobody,
// and what it has written outlives its process.
#pragma once

#include <cstring>
#include <memory>

#include "driver/list.hpp"
#include "driver/shm/block_pool.hpp"
#include "driver/shm/layout.hpp"

namespace braid::driver::shm {

/// Takes a line from the reader now. Otherwise the store to it misses, and every store behind that one
/// waits. Any address will do, mapped or not.
inline void prefetch_for_writing(const void* line) {
#ifdef __x86_64__
    asm volatile("prefetchw (%0)" : : "r"(line));  // The builtin needs a compiler flag to ask for ownership.
#else
    __builtin_prefetch(line, 1);
#endif
}

class ChannelWriter;
struct Peer;

/// The parts of a transport's segment that its writers share.
struct SendPools {
    explicit SendPools(Segment& own) : segment(own) {}

    /// Whether ChannelWriter::trim() or discard_spare_buffers() would help.
    bool needs_trim() const;
    void discard_spare_buffers();

    Segment& segment;
    BlockPool channels{channel_count};
    BlockPool cells{cell_count};
    BlockPool rings{ring_count};
    BlockPool buffers{buffer_count};
    List<ChannelWriter, SendPools> buffer_holders;
    bool is_ring_wanted = false;  ///< A busy writer found none free.
    std::uint32_t generations = 0;
};

class ChannelWriter : public Hook<SendPools> {
public:
    /// Throws std::bad_alloc, also if the segment has no channel left.
    ChannelWriter(SendPools& pools, std::shared_ptr<Peer> peer);
    /// The reader must be done with the channel, or gone.
    ~ChannelWriter();

    Channel& channel() const { return *channel_; }
    std::uint32_t index() const { return index_; }
    std::uint32_t generation() const { return generation_; }
    Position position() const { return static_cast<Position>(slots_written_); }
    bool has_written() const { return slots_written_ != 0; }
    std::uint64_t frames_written() const { return slots_written_ - control_slots_; }
    std::uint64_t bytes_written() const { return bytes_written_; }
    bool is_corrupt() const { return is_corrupt_; }

    /// Takes a frame that fits a slot, if a slot is known to be free. It calls nothing.
    [[gnu::always_inline]] bool try_push(const Frame& frame) {
        const std::size_t size = frame.size();
        if (position() == limit_ || size > inline_size) return false;
        Slot* const slot = slot_;
        std::byte* const bytes = slot->bytes.data();
        const std::size_t head_size = frame.head_size;
        const ConstBytes body = frame.body;
        // Whole words, since a wider load than the caller's stores could not be forwarded from them.
        copy_word(bytes, frame.head.data());
        copy_word(bytes + word, frame.head.data() + word);
        copy_word(bytes + 2 * word, frame.head.data() + 2 * word);
        if (head_size > 3 * word) [[unlikely]]
            copy_short(bytes, {frame.head.data(), head_size});
        copy_short(bytes + head_size, body);
        bytes_written_ += size;
        publish(slot, size);
        return true;
    }

    /// False if there is no room until the reader moves on, or until another writer gives memory back.
    bool push(const Frame& frame);
    bool push(const Return& returned);
    /// The bytes of a BufferedChunk. It leaves some buffers for frames.
    bool push_chunk(std::uint64_t key, std::uint32_t first_unit, ConstBytes bytes);

    const Slot* next_slot() const { return slot_; }
    /// For a stream: gets a slot ready that the reader does not poll yet.
    void prefetch_ahead() const { prefetch_for_writing(slot_->bytes.data() + prefetch_lead_); }

    /// Makes try_push() fail until the next push().
    void pause() { limit_ = position(); }
    /// Tells the reader that nothing follows, and why.
    void close(Status cause);

    /// Gives back what the reader has finished with.
    void reclaim();
    /// Likewise, and gives up a ring that has been idle since the last call, if another writer wants one.
    /// True if it wrote a slot for that.
    bool trim(bool may_write);

private:
    static constexpr std::size_t word = 8;

    [[gnu::always_inline]] static void copy_word(std::byte* to, const std::byte* from) {
        std::uint64_t value = 0;
        std::memcpy(&value, from, word);
        asm("" : "+r"(value));  // Keeps the compiler from joining words into vectors or a call of memcpy.
        std::memcpy(to, &value, word);
    }

    [[gnu::always_inline]] static void copy_short(std::byte* to, ConstBytes from) {
        const std::size_t size = from.size();
        if (size > word) [[unlikely]] {
            for (std::size_t at = 0; at < size - word; at += word) copy_word(to + at, from.data() + at);
            copy_word(to + size - word, from.data() + size - word);
        } else if (size >= 4) [[likely]] {  // The program may just have stored 8 bytes as two halves.
            std::memcpy(to, from.data(), 4);
            std::memcpy(to + size - 4, from.data() + size - 4, 4);
        } else if (size != 0) {
            to[0] = from[0];
            to[size / 2] = from[size / 2];
            to[size - 1] = from[size - 1];
        }
    }

    void publish(Slot* slot, std::size_t kind) {
        const std::uint64_t count = slots_written_;
        slot->kind.store(static_cast<std::uint8_t>(kind), std::memory_order_relaxed);
        slot->sequence.store(static_cast<std::uint16_t>(count), std::memory_order_release);
        slot_ = slot + 1;
        slots_written_ = count + 1;
    }

    template <class Content>
    void publish(SlotKind kind, const Content& content);

    void clear_run(bool is_ring, std::uint32_t block, Position first);
    bool find_slot();
    bool enter_next_run();
    void move_to(BlockPool& pool, std::uint32_t block);
    void start_run(bool is_ring, std::uint32_t block);
    bool find_buffer();
    bool is_peer_at_quota() const;
    void reclaim_from_peer();
    void reclaim_from_others();
    bool push_buffered(const Frame& frame);

    Slot* slot_ = nullptr;
    std::uint64_t slots_written_ = 0;
    Position limit_ = 0;             ///< Slots before this are known to be free.
    std::size_t prefetch_lead_ = 0;  ///< In bytes.
    Channel* channel_ = nullptr;

    std::uint64_t bytes_written_ = 0;

    SendPools& pools_;
    std::shared_ptr<Peer> peer_;
    std::uint64_t control_slots_ = 0;  ///< Those that hold no frame.
    std::uint32_t index_ = 0;
    std::uint32_t generation_ = 0;
    Position handled_ = 0;
    bool is_corrupt_ = false;

    // The run of slots that is being filled: a cell or a ring. Its last slot is for the jump.
    bool is_in_ring_ = false;
    std::uint32_t run_block_ = 0;
    Position run_last_ = 0;
    std::uint32_t cells_filled_ = 0;  ///< Since it last had or asked for a ring.
    Position position_at_trim_ = 0;

    BlockPool::Queue old_cells_;
    BlockPool::Queue old_rings_;
    BlockPool::Queue buffers_;  ///< The last one is being filled.
    std::uint32_t buffer_fill_ = 0;
};

}  // namespace braid::driver::shm
