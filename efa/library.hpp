// What newer releases of libefa offer. Braid is built against rdma-core 44 and finds these at run time.
#pragma once

#include <cstdint>

#include "efa/rings.hpp"
#include "verbs/context.hpp"

namespace braid::driver::efa {

/// What both the device and the loaded libefa can do.
struct Capabilities {
    bool rdma_read = false;
    bool rdma_write = false;  ///< From rdma-core 46.
    bool rnr_retry = false;
    bool can_gather = false;  ///< A send may have two segments.
    std::uint32_t max_rdma_size = 0;
    std::uint32_t max_sends = 0;  ///< With narrow descriptors.
    std::uint32_t max_receives = 0;
    std::uint32_t inline_size = 0;  ///< With wide descriptors, if it is above what narrow ones hold.
};

/// Throws Error.
Capabilities query_capabilities(const verbs::Context& context);

/// True from rdma-core 59.
bool library_offers_rings();

/// Needs library_offers_rings(). Only a completion queue with interrupts has a doorbell, and rdma-core 59
/// does not report its address.
bool tells_doorbell(ibv_cq* completion_queue);

/// Null, with errno set, if the device or libefa refuses. Old releases refuse any service level but zero.
ibv_qp* create_srd_queue_pair(const verbs::Context& context, ibv_qp_init_attr_ex& attributes,
                              std::uint8_t service_level);

struct MappedRings {
    RingMemory send;
    std::uint32_t max_batch = 0;
    RingMemory receive;
    RingMemory completion;
};

/// Needs library_offers_rings(). Throws Error, also for rings of a shape that Braid does not know.
MappedRings query_rings(const verbs::Context& context, ibv_qp* queue_pair);

}  // namespace braid::driver::efa
