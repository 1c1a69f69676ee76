// What the NIC reads from and writes to its rings. Offsets and bit positions are those of rdma-core's
// providers/efa/efa_io_defs.h; all fields are little-endian.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

namespace efa_model {

static_assert(std::endian::native == std::endian::little, "bit-fields below are declared low bit first");

enum class Opcode : std::uint8_t { send = 0, read = 1, write = 2 };

enum class Status : std::uint8_t {
    ok = 0,
    flushed = 1,
    internal = 2,
    unsupported = 3,
    bad_address_handle = 4,
    bad_local_key = 5,
    bad_length = 6,
    bad_remote_key = 7,
    aborted = 8,
    bad_queue_pair = 9,
    not_ready = 10,
    receive_too_short = 11,
    unresponsive = 13,
    unknown_peer = 14,
    unreachable = 15,
    feature_mismatch = 18,
};

struct Buffer {
    std::uint32_t length;
    std::uint32_t key;
    std::uint64_t address;
};

inline constexpr std::size_t narrow_wqe = 64;
inline constexpr std::size_t wide_wqe = 128;
inline constexpr std::size_t narrow_inline = 32;
inline constexpr std::size_t wide_inline = 80;

/// A narrow descriptor is the first 64 bytes of this.
struct SendDescriptor {
    std::uint16_t request;

    std::uint8_t opcode : 4;
    std::uint8_t has_immediate : 1;
    std::uint8_t is_inline : 1;
    std::uint8_t extension : 1;
    std::uint8_t is_descriptor : 1;

    std::uint8_t phase : 1;
    std::uint8_t reserved_a : 1;
    std::uint8_t first : 1;
    std::uint8_t last : 1;
    std::uint8_t wants_completion : 1;
    std::uint8_t reserved_b : 3;

    std::uint16_t target_queue_pair;
    std::uint16_t count;  ///< Of inline bytes, or else of buffers.
    std::uint32_t immediate;
    std::uint16_t address_handle;
    std::uint16_t hints : 2;
    std::uint16_t reserved_c : 14;
    std::uint32_t queue_key;
    std::uint16_t reserved_d[3];
    std::uint16_t request_high[3];

    /// A send lists its buffers or inline bytes from the first slot. RDMA puts the remote buffer there,
    /// and its own from the second.
    Buffer slots[6];
};
static_assert(sizeof(SendDescriptor) == wide_wqe);
static_assert(offsetof(SendDescriptor, address_handle) == 12 && offsetof(SendDescriptor, queue_key) == 16);
static_assert(offsetof(SendDescriptor, request_high) == 26 && offsetof(SendDescriptor, slots) == 32);

struct ReceiveDescriptor {
    std::uint64_t address;
    std::uint16_t request;
    std::uint16_t length;
    std::uint32_t key : 24;
    std::uint32_t reserved : 6;
    std::uint32_t first : 1;
    std::uint32_t last : 1;
};
static_assert(sizeof(ReceiveDescriptor) == 16);

inline constexpr std::uint8_t send_queue_type = 1;
inline constexpr std::uint8_t receive_queue_type = 2;
inline constexpr std::uint16_t unknown_address_handle = 0xffff;
/// Room for a routing header, which UD leaves before each message.
inline constexpr std::size_t datagram_prefix = 40;

/// A short completion is the first 16 bytes of this.
struct Completion {
    std::uint16_t request;
    Status status;

    std::uint8_t phase : 1;
    std::uint8_t queue_type : 2;
    std::uint8_t has_immediate : 1;
    std::uint8_t opcode : 3;
    std::uint8_t unsolicited : 1;

    std::uint16_t queue_pair;
    // A send with a 64-bit request id returns the high part in these three.
    std::uint16_t length;
    std::uint16_t address_handle;
    std::uint16_t source_queue_pair;

    std::uint32_t immediate;
    /// An RDMA write's length from bit 16 up, or else the GID of an unknown sender.
    std::uint8_t extra[16];
};
static_assert(sizeof(Completion) == 32 && offsetof(Completion, length) == 6);

struct CompletionDoorbell {
    std::uint32_t consumed : 16;
    std::uint32_t reserved : 13;
    std::uint32_t sequence : 2;
    std::uint32_t arm : 1;
};

}  // namespace efa_model
