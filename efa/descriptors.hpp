// What the EFA device reads from and writes to its rings. The offsets and bit positions are those of
// rdma-core's providers/efa/efa_io_defs.h, which is not installed. All fields are little-endian.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace braid::driver::efa {

static_assert(std::endian::native == std::endian::little);

enum class Operation : std::uint8_t { send = 0, read = 1, write = 2 };

/// The device's memory keys have 24 bits.
inline constexpr std::uint32_t local_key_mask = 0x00ff'ffff;

/// Registered bytes, here or at the peer.
struct Segment {
    std::uint32_t length;
    std::uint32_t key;
    std::uint64_t address;
};

/// An entry of the send ring. Only a ring of wide entries takes the second half.
struct alignas(64) SendDescriptor {
    static constexpr std::size_t narrow_size = 64;
    static constexpr std::size_t wide_size = 128;
    static constexpr std::size_t narrow_inline_size = 32;
    static constexpr std::size_t wide_inline_size = 80;

    // In `kind`, above the Operation.
    static constexpr std::uint8_t has_immediate = 1 << 4;
    static constexpr std::uint8_t is_inline = 1 << 5;
    static constexpr std::uint8_t is_header = 1 << 7;
    // In `control`.
    static constexpr std::uint8_t phase = 1 << 0;
    static constexpr std::uint8_t first = 1 << 2;
    static constexpr std::uint8_t last = 1 << 3;
    static constexpr std::uint8_t signalled = 1 << 4;

    std::uint16_t request;
    std::uint8_t kind;
    std::uint8_t control;
    std::uint16_t queue_pair;
    std::uint16_t count;  ///< Of bytes if inline, else of local segments.
    std::uint32_t immediate;
    std::uint16_t address_handle;
    std::uint16_t hints;
    std::uint32_t queue_key;
    std::array<std::uint16_t, 3> reserved;
    std::array<std::uint16_t, 3> request_high;  ///< For devices with 64-bit request ids.
    union {
        std::array<std::byte, wide_size - 32> bytes;
        std::array<Segment, 2> segments;  ///< Of a read or write: the remote one, then the local one.
    };
};

/// An entry of the receive ring.
struct ReceiveDescriptor {
    // In `key`, above the memory key.
    static constexpr std::uint32_t first = 1U << 30;
    static constexpr std::uint32_t last = 1U << 31;

    std::uint64_t address;
    std::uint16_t request;
    std::uint16_t length;
    std::uint32_t key;
};

/// How an entry of the completion ring starts.
struct CompletionDescriptor {
    // In `flags`.
    static constexpr std::uint8_t phase = 1 << 0;
    static constexpr std::uint8_t queue_mask = 3 << 1;
    static constexpr std::uint8_t send_queue = 1 << 1;
    static constexpr std::uint8_t receive_queue = 2 << 1;
    static constexpr std::uint8_t operation_mask = 7 << 4;
    static constexpr std::uint8_t write = static_cast<std::uint8_t>(Operation::write) << 4;

    std::uint16_t request;
    std::uint8_t status;
    std::uint8_t flags;
    std::uint16_t queue_pair;
    std::uint16_t length;  ///< Of a receive.
};

/// The entry for a receive that a peer's write with an immediate has used.
struct WriteArrivalDescriptor {
    CompletionDescriptor start;
    std::uint16_t address_handle;  ///< Of the writer; 0xffff if there is none.
    std::uint16_t queue_pair;
    std::uint32_t immediate;
    std::uint16_t length_high;
};

/// The completion ring's doorbell. `interrupts` counts those taken so far, so that the device can tell a
/// new request for one from a request that it has served.
constexpr std::uint32_t completion_doorbell(std::uint32_t consumed, std::uint32_t interrupts, bool arm) {
    return (consumed & 0xffff) | (interrupts & 3) << 29 | std::uint32_t{arm} << 31;
}

static_assert(sizeof(Segment) == 16 && offsetof(Segment, key) == 4 && offsetof(Segment, address) == 8);

static_assert(sizeof(SendDescriptor) == SendDescriptor::wide_size);
static_assert(offsetof(SendDescriptor, kind) == 2);
static_assert(offsetof(SendDescriptor, control) == 3);
static_assert(offsetof(SendDescriptor, queue_pair) == 4);
static_assert(offsetof(SendDescriptor, count) == 6);
static_assert(offsetof(SendDescriptor, immediate) == 8);
static_assert(offsetof(SendDescriptor, address_handle) == 12);
static_assert(offsetof(SendDescriptor, queue_key) == 16);
static_assert(offsetof(SendDescriptor, request_high) == 26);
static_assert(offsetof(SendDescriptor, bytes) == 32);

static_assert(sizeof(ReceiveDescriptor) == 16);
static_assert(offsetof(ReceiveDescriptor, request) == 8);
static_assert(offsetof(ReceiveDescriptor, length) == 10);
static_assert(offsetof(ReceiveDescriptor, key) == 12);

static_assert(sizeof(CompletionDescriptor) == 8);
static_assert(offsetof(CompletionDescriptor, status) == 2);
static_assert(offsetof(CompletionDescriptor, flags) == 3);
static_assert(offsetof(CompletionDescriptor, length) == 6);
static_assert(offsetof(WriteArrivalDescriptor, address_handle) == 8);
static_assert(offsetof(WriteArrivalDescriptor, queue_pair) == 10);
static_assert(offsetof(WriteArrivalDescriptor, immediate) == 12);
static_assert(offsetof(WriteArrivalDescriptor, length_high) == 16);

}  // namespace braid::driver::efa
