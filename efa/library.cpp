#include "efa/library.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <infiniband/efadv.h>

#include "verbs/errors.hpp"

namespace braid::driver::efa {
namespace {

// These structs follow efadv.h of rdma-core 65. libefa is given their size, and fills the fields it knows.

struct DeviceAttributes {
    static constexpr std::uint32_t rdma_write = 1 << 3;

    std::uint64_t mask;
    std::uint32_t max_sends;
    std::uint32_t max_receives;
    std::uint16_t max_send_segments;
    std::uint16_t max_receive_segments;
    std::uint16_t inline_size;
    std::uint16_t wide_inline_size;
    std::uint32_t capabilities;
    std::uint32_t max_rdma_size;
};
static_assert(sizeof(DeviceAttributes) == 32);
static_assert(offsetof(DeviceAttributes, capabilities) == offsetof(efadv_device_attr, device_caps));

struct SrdAttributes {
    std::uint64_t mask = 0;
    std::uint32_t type = EFADV_QP_DRIVER_TYPE_SRD;
    std::uint16_t flags = 0;
    std::uint8_t service_level = 0;
    std::uint8_t reserved = 0;
};
static_assert(sizeof(SrdAttributes) == 16 && offsetof(SrdAttributes, service_level) == 14);

struct WorkQueueAttributes {
    std::uint64_t mask;
    RingMemory ring;
    std::uint32_t max_batch;
    std::uint32_t capabilities;
};
static_assert(sizeof(WorkQueueAttributes) == 40 && offsetof(WorkQueueAttributes, max_batch) == 32);

struct CompletionQueueAttributes {
    std::uint64_t mask;
    RingMemory ring;
};
static_assert(sizeof(CompletionQueueAttributes) == 32);
static_assert(offsetof(RingMemory, entry_size) == 8 && offsetof(RingMemory, size) == 12 &&
              offsetof(RingMemory, doorbell) == 16);

struct RingQueries {
    int (*work_queues)(ibv_qp*, WorkQueueAttributes*, WorkQueueAttributes*, std::uint32_t) = nullptr;
    int (*completion_queue)(ibv_cq*, CompletionQueueAttributes*, std::uint32_t) = nullptr;
};

template <class Function>
void look_up(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlvsym(RTLD_DEFAULT, name, "EFA_1.4"));
}

const RingQueries& ring_queries() {
    static const RingQueries found = [] {
        RingQueries queries;
        look_up(queries.work_queues, "efadv_query_qp_wqs");
        look_up(queries.completion_queue, "efadv_query_cq");
        return queries;
    }();
    return found;
}

bool has_known_shape(const MappedRings& rings) {
    const std::uint32_t send_size = rings.send.entry_size;
    return (send_size == SendDescriptor::narrow_size || send_size == SendDescriptor::wide_size) &&
           rings.receive.entry_size == sizeof(ReceiveDescriptor) &&
           rings.completion.entry_size >= sizeof(WriteArrivalDescriptor) && rings.max_batch > 0 &&
           std::has_single_bit(rings.send.size) && std::has_single_bit(rings.receive.size) &&
           std::has_single_bit(rings.completion.size);
}

}  // namespace

Capabilities query_capabilities(const verbs::Context& context) {
    DeviceAttributes device{};
    verbs::check(
        efadv_query_device(context.get(), reinterpret_cast<efadv_device_attr*>(&device), sizeof device),
        context.label(), "query its capabilities");
    const std::uint32_t inline_size = std::max(device.inline_size, device.wide_inline_size);
    return {
        .rdma_read = (device.capabilities & EFADV_DEVICE_ATTR_CAPS_RDMA_READ) != 0,
        .rdma_write = (device.capabilities & DeviceAttributes::rdma_write) != 0,
        .rnr_retry = (device.capabilities & EFADV_DEVICE_ATTR_CAPS_RNR_RETRY) != 0,
        .can_gather = device.max_send_segments >= 2,
        .max_rdma_size = device.max_rdma_size,
        .max_sends = std::min<std::uint32_t>(device.max_sends, context.limits().max_qp_wr),
        .max_receives = device.max_receives,
        .inline_size = std::min<std::uint32_t>(inline_size, SendDescriptor::wide_inline_size),
    };
}

bool library_offers_rings() {
    return ring_queries().work_queues != nullptr && ring_queries().completion_queue != nullptr;
}

bool tells_doorbell(ibv_cq* completion_queue) {
    CompletionQueueAttributes attributes{};
    return ring_queries().completion_queue(completion_queue, &attributes, sizeof attributes) == 0 &&
           attributes.ring.doorbell != nullptr;
}

ibv_qp* create_srd_queue_pair(const verbs::Context& context, ibv_qp_init_attr_ex& attributes,
                              std::uint8_t service_level) {
    SrdAttributes srd{.service_level = service_level};
    return efadv_create_qp_ex(context.get(), &attributes, reinterpret_cast<efadv_qp_init_attr*>(&srd),
                              sizeof srd);
}

MappedRings query_rings(const verbs::Context& context, ibv_qp* queue_pair) {
    WorkQueueAttributes send{};
    WorkQueueAttributes receive{};
    CompletionQueueAttributes completion{};
    verbs::check(ring_queries().work_queues(queue_pair, &send, &receive, sizeof send), context.label(),
                 "find its work queues");
    verbs::check(ring_queries().completion_queue(queue_pair->send_cq, &completion, sizeof completion),
                 context.label(), "find its completion queue");

    const MappedRings rings{send.ring, send.max_batch, receive.ring, completion.ring};
    if (has_known_shape(rings)) return rings;
    throw Error(Status::unsupported, fmt::format("{0}: its rings have a shape that Braid does not know; set "
                                                 "BRAID_DEVICES=shm,{0}+path=verbs",
                                                 context.label()));
}

}  // namespace braid::driver::efa
