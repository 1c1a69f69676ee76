// What libefa adds to the kernel's generic commands. <rdma/efa-abi.h> declares the same, but an older
// kernel's copy lacks fields that a newer libefa uses.
#pragma once

#include <cstdint>

namespace efa_model::abi {

struct ContextReply {
    std::uint32_t mask;
    std::uint32_t commands_with_driver_data;
    std::uint16_t sub_queues;
    std::uint16_t inline_size;
    std::uint32_t send_ring_bytes;
    std::uint16_t batch;
    std::uint16_t min_send_depth;
    std::uint16_t wide_inline_size;
    std::uint16_t reserved;
};
inline constexpr std::uint32_t query_device_and_create_ah = 3;

struct DeviceReply {
    std::uint32_t mask;
    std::uint32_t send_depth;
    std::uint32_t receive_depth;
    std::uint16_t send_buffers;
    std::uint16_t receive_buffers;
    std::uint32_t rdma_size;

    std::uint32_t read : 1;
    std::uint32_t rnr_retry : 1;
    std::uint32_t interrupts : 1;
    std::uint32_t source_gid : 1;
    std::uint32_t data_polling : 1;
    std::uint32_t write : 1;
    std::uint32_t unsolicited : 1;
    std::uint32_t external_queue_memory : 1;
    std::uint32_t completion_counters : 1;
    std::uint32_t wide_ids : 1;
    std::uint32_t reserved : 22;
};

/// For a protection domain or an address handle.
struct NumberReply {
    std::uint32_t mask;
    std::uint16_t number;
    std::uint16_t reserved;
};

struct CompletionQueueRequest {
    std::uint32_t mask;
    std::uint32_t entry_size;
    std::uint16_t sub_queues;
    std::uint8_t channel : 1;
    std::uint8_t source_gid : 1;
    std::uint8_t other_flags : 6;
    std::uint8_t reserved[5];
};

struct CompletionQueueReply {
    std::uint32_t has_doorbell;
    std::uint32_t reserved_a;
    std::uint64_t ring_key;
    std::uint64_t ring_bytes;
    std::uint16_t index;
    std::uint16_t reserved_b;
    std::uint32_t doorbell_offset;
    std::uint64_t doorbell_key;
};

struct QueuePairRequest {
    std::uint32_t mask;
    std::uint32_t receive_ring_bytes;
    std::uint32_t send_ring_bytes;
    std::uint32_t driver_type;  ///< 0 is SRD.
    std::uint16_t unsolicited : 1;
    std::uint16_t wide_ids : 1;
    std::uint16_t other_flags : 14;
    std::uint8_t service_level;
    std::uint8_t reserved[5];
};

struct QueuePairReply {
    std::uint32_t mask;
    std::uint32_t receive_doorbell_offset;
    std::uint32_t send_doorbell_offset;
    std::uint32_t send_ring_offset;
    std::uint64_t receive_ring_key;
    std::uint64_t receive_ring_bytes;
    std::uint64_t receive_doorbell_key;
    std::uint64_t send_doorbell_key;
    std::uint64_t send_ring_key;
    std::uint16_t send_sub_queue;
    std::uint16_t receive_sub_queue;
    std::uint32_t reserved;
};

static_assert(sizeof(ContextReply) == 24 && sizeof(DeviceReply) == 24);
static_assert(sizeof(CompletionQueueRequest) == 16 && sizeof(CompletionQueueReply) == 40);
static_assert(sizeof(QueuePairRequest) == 24 && sizeof(QueuePairReply) == 64);

/// The one method of EFA's own: efadv_query_mr.
inline constexpr std::uint16_t query_region_method = 1 << 12;

}  // namespace efa_model::abi
