// All that processes share. Each transport makes one Segment and sends from it; its peers map it and read.
// A peer can write anything anywhere at any time, so readers take each value once and check it.
// A change here needs a new shm_version.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "driver/cuda/library.hpp"
#include "driver/transport.hpp"

namespace braid::driver::shm {

inline constexpr std::size_t cache_line = 64;
/// Processors fetch lines in pairs, so what different processes write lies this far apart.
inline constexpr std::size_t line_pair = 2 * cache_line;

/// Orders earlier stores before later loads.
inline void full_fence() {
#ifdef __SANITIZE_THREAD__  // It supports no fences.
    std::atomic<int> local;
    local.exchange(0);
#else
    std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

/// A message of 16 KiB and its headers.
inline constexpr std::uint32_t max_frame = (16 << 10) + 160;
inline constexpr std::uint32_t inline_size = 60;

inline constexpr std::uint32_t channel_count = 16 << 10;
/// A cell is a short run of slots. Any channel takes cells from the pool, and links them with jumps.
inline constexpr std::uint32_t cell_slots = 16;
inline constexpr std::uint32_t cell_count = channel_count + 2048;
/// A ring is a long run of slots that jumps to its own start. Only the busiest channels have one.
inline constexpr std::uint32_t ring_slots = 2048;
inline constexpr std::uint32_t ring_count = 8;
/// A buffer holds frames that are too long for a slot. It is whole pages, so that it can be discarded.
inline constexpr std::uint32_t buffer_size = 20 << 10;
inline constexpr std::uint32_t buffer_count = 512;
inline constexpr std::uint32_t command_count = 1 << 16;

/// What a slot holds. The values from 1 to inline_size mean a frame of that size.
enum class SlotKind : std::uint8_t {
    chunk = 0xfc,     ///< A BufferedChunk.
    buffered = 0xfd,  ///< A BufferedFrame.
    jump = 0xfe,      ///< The index in Segment::slots of the channel's next slot.
    returned = 0xff,  ///< A Return.
};

struct alignas(cache_line) Slot {
    std::array<std::byte, inline_size> bytes;
    std::atomic<std::uint8_t> kind;
    /// The low bits of the slot's Position. Written last: the reader polls it. In a slot that is not yet
    /// filled it is that value minus ring_slots, in rings and cells alike.
    std::atomic<std::uint16_t> sequence;
};
static_assert(sizeof(Slot) == cache_line);

struct BufferedFrame {
    std::uint32_t offset = 0;  ///< In Segment::buffers.
    std::uint32_t size = 0;
};

/// A command on its way back to its owner: the holder has begun to copy, and the owner may join in.
struct Return {
    RemoteSpot owner;   ///< In the command that comes back.
    RemoteSpot holder;  ///< The other end of the copy: a command of the holder's, which counts the chunks.
    std::uint64_t size = 0;
    std::uint64_t holder_writes = 0;
    std::uint64_t wants_buffers = 0;  ///< The owner is to send BufferedChunks, as long as they are read.
};
static_assert(sizeof(Return) <= inline_size);

/// Copies are shared out in whole units.
inline constexpr std::uint64_t copy_unit = 4096;
inline constexpr std::uint64_t max_copy_size = 1 << 30;
inline constexpr unsigned generation_bits = 24;

/// Where a BufferedChunk lies in its buffer. Large buffers start near a page's start, and on AMD's processors
/// memcpy is much slower if its target lies slightly further into a page than its source.
inline constexpr std::uint32_t chunk_offset = 2048;
inline constexpr std::uint32_t units_per_buffer = (buffer_size - chunk_offset) / copy_unit;

/// A part of a copy that the reader began: units_per_buffer, unless the copy ends first.
struct BufferedChunk {
    std::uint64_t key = 0;  ///< As in Return::holder.
    std::uint32_t first_unit = 0;
    std::uint32_t buffer = 0;
};

/// Who may do what with a command. It is one word, so that a claim and a withdrawal cannot race.
struct Claims {
    std::uint64_t front : 19;  ///< Units below this are claimed by the owner,
    std::uint64_t back : 19;   ///< and from this one on by the peer.
    std::uint64_t open : 1;
    std::uint64_t busy : 1;  ///< The peer is copying a chunk that it has claimed.
    std::uint64_t generation : generation_bits;
};

/// A buffer of the segment's owner that one peer may access, for as long as the command stays open.
struct alignas(cache_line) Command {
    std::atomic<Claims> claims;
    std::atomic<std::uint64_t> address;
    std::atomic<std::uint64_t> size;
    std::atomic<std::uint64_t> holder;  ///< The id of that peer's transport.
    std::atomic<Access> access;
    std::atomic<std::uint8_t> is_on_gpu;  ///< It has a GpuLoan.
};

/// The CUDA allocation that holds a command's buffer.
struct GpuLoan {
    std::uint64_t buffer_id;
    std::uint64_t start;
    std::uint64_t size;
    cuda::IpcHandle handle;
};

/// What the reader of a channel does, and so what the writer must do after it fills a slot.
enum class Attention : std::uint8_t {
    unmet,     ///< It has yet to find the channel, and will look at it then.
    doorbell,  ///< It has to be told.
    watched,   ///< It polls the channel.
    closed,    ///< It reads what is there now, and may miss anything later.
    done,      ///< It will not touch the channel again.
};

/// One word, so that the reader's pairing and the writer's closing cannot race.
struct alignas(8) ChannelState {
    std::uint32_t generation;
    /// One more than the index of the reverse channel in the reader's segment. Zero until the reader pairs.
    std::uint16_t partner;
    Status cause;  ///< Not ok once the writer has closed: what the reader is to report.
    std::uint8_t unused;
};

/// One direction of a connection. It lies in the writer's segment. A Position counts its slots.
struct Channel {
    alignas(line_pair) std::atomic<ChannelState> state;

    // The writer sets these.
    std::atomic<std::uint32_t> first_slot;
    std::atomic<std::uint8_t> wants_progress;  ///< Ring when `handled` moves. The reader clears it.
    /// Set once the writer has mapped the reader's doorbell. Until then it sends a wake-up for every frame.
    std::atomic<std::uint8_t> has_doorbell;

    // The reader sets these.
    std::atomic<Attention> attention;
    std::atomic<Status> refusal;  ///< With Attention::closed or done: what the writer is to report.
    std::atomic<std::uint8_t> doorbell_bit;
    std::atomic<std::uint32_t> pushbacks;  ///< Rises each time it cannot take frames.
    alignas(line_pair) std::atomic<Position> handled;
};
static_assert(std::atomic<Claims>::is_always_lock_free && std::atomic<ChannelState>::is_always_lock_free);

/// A connection has the doorbell bit of its own channel's index, modulo this.
inline constexpr unsigned connection_bits = 62;
/// A peer has ended a chunk of a copy.
inline constexpr unsigned rdma_bit = 62;
/// Some peer has set Segment::closed.
inline constexpr unsigned peer_closed_bit = 63;

/// How peers get the attention of the segment's owner.
struct alignas(line_pair) Doorbell {
    std::atomic<std::uint64_t> rung;
    /// Zero while the owner is awake; else a new number for each sleep. Peers never clear it: one that was
    /// stopped between clearing it and sending the wake-up would keep all the others from sending theirs.
    std::atomic<std::uint64_t> sleep;
};

/// Zeroed memory is its valid first state. Pages that are never used cost nothing.
struct Segment {
    Doorbell doorbell;
    /// The id of its transport, once that has closed in good order. It is not a flag, so that a stray write
    /// is unlikely to set it.
    std::atomic<std::uint64_t> closed;
    std::array<Channel, channel_count> channels;
    /// The rings, then the cells.
    alignas(4096) std::array<Slot, ring_count * ring_slots + cell_count * cell_slots> slots;
    alignas(4096) std::array<std::byte, std::size_t{buffer_count} * buffer_size> buffers;
    std::array<Command, command_count> commands;
    std::array<GpuLoan, command_count> gpu_loans;
};

}  // namespace braid::driver::shm
