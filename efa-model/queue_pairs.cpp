// The driver's commands for queue pairs.
#include <rdma/ib_user_verbs.h>

#include <mutex>

#include "efa-model/abi.hpp"
#include "efa-model/driver.hpp"

namespace efa_model {
namespace {

struct Transition {
    ibv_qp_state from;
    ibv_qp_state to;
    std::uint32_t required;
    std::uint32_t optional;
};

constexpr std::uint32_t addressing = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
constexpr std::uint32_t while_running = IBV_QP_CUR_STATE | IBV_QP_QKEY;
constexpr std::uint32_t known_attributes =
    IBV_QP_STATE | addressing | while_running | IBV_QP_SQ_PSN | IBV_QP_RNR_RETRY | IBV_QP_EN_SQD_ASYNC_NOTIFY;

constexpr Transition transitions[] = {
    {IBV_QPS_RESET, IBV_QPS_INIT, addressing, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, addressing},
    {IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
    {IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, while_running | IBV_QP_RNR_RETRY},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, while_running},
    {IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
    {IBV_QPS_SQD, IBV_QPS_SQD, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
    {IBV_QPS_SQD, IBV_QPS_RTS, 0, while_running},
};

bool is_allowed(ibv_qp_state from, ibv_qp_state to, std::uint32_t attributes) {
    if (to == IBV_QPS_RESET) return attributes == 0;
    if (to == IBV_QPS_ERR) return attributes == 0 && from != IBV_QPS_RESET;
    for (const Transition& rule : transitions) {
        if (rule.from == from && rule.to == to) return (attributes & ~rule.optional) == rule.required;
    }
    return false;
}

SendQueue::Shape send_shape(const ib_uverbs_create_qp& request, const abi::QueuePairRequest& extra,
                            const Capabilities& offered) {
    const std::uint32_t depth = request.max_send_wr;
    require(std::has_single_bit(depth) && depth >= min_send_depth, EINVAL);
    require(extra.send_ring_bytes <= max_send_depth * narrow_wqe, EINVAL);
    const std::uint32_t entry_size = extra.send_ring_bytes / depth;
    require(entry_size == narrow_wqe || (entry_size == wide_wqe && offered.wide_wqe), EINVAL);
    require(request.max_send_sge <= max_send_buffers, EINVAL);
    require(request.max_inline_data <= (entry_size == wide_wqe ? wide_inline : narrow_inline), EINVAL);
    return {depth, entry_size, request.max_send_sge, request.max_inline_data, extra.wide_ids != 0};
}

std::uint32_t receive_depth(const QueuePair& pair) {
    return pair.receive_buffers == 0 ? 0 : pair.receive_ring_size / pair.receive_buffers;
}

/// Never 0, so that it also marks the completion queue as in use.
std::uint64_t receive_demand(const QueuePair& pair) {
    // Unsolicited writes use no receive, so nothing bounds their completions.
    return pair.unsolicited ? UINT32_MAX : std::max(receive_depth(pair), 1u);
}

}  // namespace

SendQueue& Driver::send_queue(std::uint32_t number) {
    require(send_queues_.contains(number), EINVAL);
    return send_queues_.at(number);
}

void Driver::create_queue_pair(Command& command) {
    const auto request = command.input<ib_uverbs_create_qp>();
    const auto extra = command.driver_input<abi::QueuePairRequest>();
    const Capabilities& offered = device_.settings.capabilities;
    DeviceMemory& memory = *device_.memory;

    const bool is_datagram = request.qp_type == IBV_QPT_UD;
    require(is_datagram || (request.qp_type == IBV_QPT_DRIVER && extra.driver_type == 0), EOPNOTSUPP);
    require(!request.is_srq && !extra.other_flags, EOPNOTSUPP);
    require((offered.unsolicited || !extra.unsolicited) && (offered.wide_ids || !extra.wide_ids), EOPNOTSUPP);
    const SendQueue::Shape shape = send_shape(request, extra, offered);
    const std::uint32_t ring_size = extra.receive_ring_bytes / sizeof(ReceiveDescriptor);
    require(ring_size <= max_receive_depth && request.max_recv_sge <= max_receive_buffers, EINVAL);
    for (const std::uint32_t index : {request.send_cq_handle, request.recv_cq_handle}) {
        require(index < max_completion_queues && memory.completion_queues[index].depth != 0, EINVAL);
    }
    std::uint32_t& users = users_of_domain(request.pd_handle);

    const Owner self = Owner::of(device_.memory_file);
    const auto claimed =
        device_.fabric.queue_pairs.claim_lowest(device_.port, device_.settings.limits.qp, self);
    require(claimed.has_value(), ENOMEM);
    const std::uint32_t number = *claimed;

    const std::lock_guard lock(memory);
    QueuePair& pair = memory.queue_pairs[number];
    pair = {.exists = true,
            .is_datagram = is_datagram,
            .unsolicited = extra.unsolicited != 0,
            .state = IBV_QPS_RESET,
            .domain = request.pd_handle,
            .send_completions = request.send_cq_handle,
            .receive_completions = request.recv_cq_handle,
            .receive_ring_size = ring_size,
            .receive_buffers = request.max_recv_sge};
    memory.completion_queues[pair.send_completions].demand += shape.depth;
    memory.completion_queues[pair.receive_completions].demand += receive_demand(pair);
    ++users;
    send_queues_.try_emplace(number, device_, number, shape);

    command.output(ib_uverbs_create_qp_resp{.qp_handle = number,
                                            .qpn = number,
                                            .max_send_wr = request.max_send_wr,
                                            .max_recv_wr = request.max_recv_wr,
                                            .max_send_sge = request.max_send_sge,
                                            .max_recv_sge = request.max_recv_sge,
                                            .max_inline_data = request.max_inline_data});
    const ReceiveRing& ring = memory.receive_rings[number];
    const SendRing& send_ring = memory.send_rings[number];
    command.driver_output(abi::QueuePairReply{.receive_ring_key = key_of(ring.descriptors),
                                              .receive_ring_bytes = whole_pages(extra.receive_ring_bytes),
                                              .receive_doorbell_key = key_of(&ring.doorbell),
                                              .send_doorbell_key = key_of(&send_ring.doorbell),
                                              .send_ring_key = key_of(send_ring.entries),
                                              .receive_sub_queue = offered.sub_cqs});
}

void Driver::modify_queue_pair(Command& command) {
    const auto request = command.input<ib_uverbs_modify_qp>();
    const std::uint32_t mask = request.attr_mask;
    SendQueue& queue = send_queue(request.qp_handle);
    const std::lock_guard lock(*device_.memory);
    QueuePair& pair = device_.memory->queue_pairs[request.qp_handle];

    require((mask & ~known_attributes) == 0, EOPNOTSUPP);
    require(!(mask & IBV_QP_STATE) || request.qp_state <= IBV_QPS_ERR, EINVAL);
    const ibv_qp_state state = mask & IBV_QP_STATE ? static_cast<ibv_qp_state>(request.qp_state) : pair.state;
    require(is_allowed(pair.state, state, mask & ~IBV_QP_STATE), EINVAL);
    require(!(mask & IBV_QP_PORT) || request.port_num == 1, EINVAL);
    require(!(mask & IBV_QP_PKEY_INDEX) || request.pkey_index == 0, EOPNOTSUPP);
    // The kernel keeps keys with the top bit set for privileged programs.
    require(!(mask & IBV_QP_QKEY) || request.qkey < 1u << 31, EPERM);
    if (mask & IBV_QP_RNR_RETRY) {
        require(device_.settings.capabilities.rnr_retry, EOPNOTSUPP);
        require(!pair.is_datagram && request.rnr_retry <= SendQueue::retry_for_ever, EINVAL);
        queue.rnr_retry = request.rnr_retry;
    }
    if (mask & IBV_QP_QKEY) pair.queue_key = request.qkey;
    if (mask & IBV_QP_SQ_PSN) queue.first_sequence = request.sq_psn;
    enter_state(queue, state);
}

void Driver::enter_state(SendQueue& queue, ibv_qp_state state) {
    DeviceMemory& memory = *device_.memory;
    const std::uint32_t number = queue.place().queue_pair;
    memory.queue_pairs[number].state = state;
    if (state == IBV_QPS_RESET) {
        queue.reset();
        memory.queue_pairs[number].receives_consumed = 0;
        clear(memory.receive_rings[number]);
    }
    if (state != IBV_QPS_ERR) return;
    queue.flush();
    while (const auto receive = memory.peek_receive(number, device_.report)) {
        Completion entry{.request = receive->descriptors[0].request, .status = Status::flushed};
        entry.queue_type = receive_queue_type;
        entry.queue_pair = number;
        memory.complete(entry, receive->count, device_.report);
    }
}

void Driver::query_queue_pair(Command& command) {
    const SendQueue& queue = send_queue(command.input<ib_uverbs_query_qp>().qp_handle);
    ib_uverbs_query_qp_resp reply{};
    reply.qp_state = reply.cur_qp_state = queue.pair().state;
    reply.qkey = queue.pair().queue_key;
    reply.sq_psn = queue.first_sequence;
    reply.rnr_retry = queue.rnr_retry;
    reply.port_num = 1;
    reply.max_send_wr = queue.shape().depth;
    reply.max_send_sge = queue.shape().buffers;
    reply.max_inline_data = queue.shape().inline_size;
    reply.max_recv_wr = receive_depth(queue.pair());
    reply.max_recv_sge = queue.pair().receive_buffers;
    command.output(reply);
}

void Driver::destroy_queue_pair(Command& command) {
    const std::uint32_t number = command.input<ib_uverbs_destroy_qp>().qp_handle;
    SendQueue& queue = send_queue(number);
    DeviceMemory& memory = *device_.memory;
    const std::lock_guard lock(memory);
    QueuePair& pair = memory.queue_pairs[number];

    queue.flush();
    memory.completion_queues[pair.send_completions].demand -= queue.shape().depth;
    memory.completion_queues[pair.receive_completions].demand -= receive_demand(pair);
    --users_of_domain(pair.domain);
    pair = {};
    clear(memory.send_rings[number]);
    clear(memory.receive_rings[number]);
    send_queues_.erase(number);
    device_.fabric.queue_pairs.release(device_.port, number);
    command.output(ib_uverbs_destroy_qp_resp{});
}

}  // namespace efa_model
