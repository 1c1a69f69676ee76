// All that two processes share. Zeroed memory is the valid first state of everything here. A peer can
// write anything anywhere at any time, so readers take each value once and check it.
// A change here needs a new shm_version.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "driver/rdma.hpp"

namespace braid::driver::shm {

inline constexpr std::size_t cache_line = 64;
/// Processors fetch lines in pairs, so what different processes write lies this far apart.
inline constexpr std::size_t line_pair = 2 * cache_line;

/// A message of 16 KiB and its headers.
inline constexpr std::uint32_t mtu = (16 << 10) + 128;
inline constexpr std::uint32_t slot_count = 2048;
inline constexpr std::uint32_t inline_size = 56;
inline constexpr std::uint32_t bulk_size = 256 << 10;
inline constexpr std::uint32_t command_count = 1 << 16;

/// One datagram. A longer one than `inline_size` lies in Segment::bulk, right after the previous one.
struct alignas(cache_line) Slot {
    /// How often the slot has been filled. Written last: the receiver polls it, and never writes here.
    std::atomic<std::uint32_t> lap;
    std::atomic<std::uint32_t> length;
    std::array<std::byte, inline_size> bytes;
};
static_assert(sizeof(Slot) == cache_line);

/// As a slot's length: it holds a Return, not a datagram.
inline constexpr std::uint32_t return_mark = 1 << 30;

/// A command on its way back to its owner: the holder has begun to copy, and the owner may join in.
struct Return {
    RemoteSpot owner;   ///< In the command that comes back.
    RemoteSpot holder;  ///< The other end of the copy: a command of the holder's, which counts the chunks.
    std::uint64_t size = 0;
    std::uint64_t holder_writes = 0;
};
static_assert(sizeof(Return) <= inline_size);

/// A place in a ring, in slots and in bytes of bulk. Both wrap.
struct alignas(8) Position {
    std::uint32_t slots;
    std::uint32_t bulk;
};

/// Copies are shared out in whole units.
inline constexpr std::uint64_t copy_unit = 4096;
inline constexpr std::uint64_t max_copy_size = 1 << 30;
inline constexpr unsigned generation_bits = 24;

/// Who may do what with a command. It is one word, so that a claim and a withdrawal cannot cross.
struct Claims {
    std::uint64_t front : 19;  ///< Units below this are claimed by the owner,
    std::uint64_t back : 19;   ///< and from this one on by the peer.
    std::uint64_t open : 1;
    std::uint64_t busy : 1;  ///< The peer is copying a chunk that it has claimed.
    std::uint64_t generation : generation_bits;
};

/// A buffer of the sender's that the receiver may access, for as long as it stays open.
struct alignas(cache_line) Command {
    std::atomic<Claims> claims;
    std::atomic<std::uint64_t> address;
    std::atomic<std::uint64_t> size;
    std::atomic<Access> access;
};
static_assert(std::atomic<Claims>::is_always_lock_free && std::atomic<Position>::is_always_lock_free);

/// How the receiver finds out that a ring holds something.
enum class Attention : std::uint32_t {
    unmet,     ///< It has yet to accept the connection, and will look then.
    doorbell,  ///< It has to be told.
    watched,   ///< It polls the ring.
};

/// One direction between two links. The sender makes it; pages that are never used cost nothing.
struct Segment {
    alignas(line_pair) std::atomic<Attention> attention;  ///< Written by the receiver,
    alignas(line_pair) std::atomic<Position> released;    ///< and so is this.
    alignas(line_pair) std::array<Slot, slot_count> slots;
    /// A datagram that starts near the end runs on into the spare bytes, and so stays in one piece.
    std::array<std::byte, bulk_size + mtu> bulk;
    std::array<Command, command_count> commands;
};

inline constexpr unsigned doorbell_bits = 64;

/// One for each receiver, shared with all its senders.
struct Doorbell {
    /// A sender sets the bit that it was given. With many senders, several have the same.
    std::atomic<std::uint64_t> rung;
    /// Zero while the receiver is awake; else a new number for each sleep. Senders never clear it: one
    /// that was stopped between clearing and waking would leave the receiver deaf to all the others.
    std::atomic<std::uint64_t> sleep;
};

}  // namespace braid::driver::shm
