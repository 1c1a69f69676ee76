#include "efa/queue_pair.hpp"

#include <sys/random.h>

#include "driver/log.hpp"
#include "efa/library.hpp"
#include "verbs/errors.hpp"

namespace braid::driver::efa {
namespace {

// 7, the default, means for ever: sends to a stopped peer would never leave the send queue.
constexpr std::uint8_t rnr_retries = 3;

// From libfabric's prov/efa/src/efa_base_ep.h.
constexpr std::uint8_t low_latency_service_level = 8;

std::uint32_t random_key(const verbs::Context& context) {
    std::uint32_t bits = 0;
    verbs::check(getentropy(&bits, sizeof bits), context.label(), "draw a random queue key");
    return bits % max_queue_key + 1;
}

}  // namespace

QueuePair::QueuePair(const verbs::Context& context, const Plan& plan) : key_(random_key(context)) {
    make_completion_queue(context, plan);
    make_queue_pair(context, plan);
    make_ready(context, plan);
}

void QueuePair::make_completion_queue(const verbs::Context& context, const Plan& plan) {
    const int vectors = context.get()->num_comp_vectors;
    if (vectors > 0) {
        // Spread the interrupts of a host's endpoints over the vectors.
        ibv_comp_channel* channel = channel_.emplace(context).get();
        completion_queue_.reset(
            ibv_create_cq(context.get(), plan.completions, nullptr, channel, key_ % vectors));
        // No query tells whether the device has interrupts.
        if (!completion_queue_ && errno != EOPNOTSUPP)
            verbs::fail(context.label(), "make a completion queue", errno);
        // A queue with interrupts must be told of consumed entries through its doorbell. If the direct path
        // cannot find the doorbell, it uses a queue without interrupts, as in libfabric's
        // prov/efa/src/efa_cq.c.
        if (completion_queue_ && (plan.path == DataPath::verbs || tells_doorbell(completion_queue_.get())))
            return;
        completion_queue_.reset();
        channel_.reset();
    }
    ibv_cq* made = ibv_create_cq(context.get(), plan.completions, nullptr, nullptr, 0);
    completion_queue_.reset(verbs::require(made, context.label(), "make a completion queue"));
}

void QueuePair::make_queue_pair(const verbs::Context& context, const Plan& plan) {
    ibv_qp_init_attr_ex attributes{
        .send_cq = completion_queue_.get(),
        .recv_cq = completion_queue_.get(),
        .cap = {.max_send_wr = plan.sends + plan.copies,
                .max_recv_wr = plan.receives,
                .max_send_sge = plan.sends_in_place ? 2U : 1U,
                .max_recv_sge = 1,
                .max_inline_data = plan.inline_size},
        .qp_type = plan.mode == Mode::srd ? IBV_QPT_DRIVER : IBV_QPT_UD,
        .sq_sig_all = 1,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = context.domain(),
        .send_ops_flags = IBV_QP_EX_WITH_SEND,
    };
    if (plan.rdma.can_read) attributes.send_ops_flags |= IBV_QP_EX_WITH_RDMA_READ;
    if (plan.rdma.can_write)
        attributes.send_ops_flags |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;

    ibv_qp* made = plan.mode == Mode::srd ? make_srd(context, plan, attributes)
                                          : ibv_create_qp_ex(context.get(), &attributes);
    queue_pair_.reset(verbs::require(made, context.label(), "make a queue pair"));
}

// No query tells whether the device and libefa have service levels, so libfabric too just tries.
ibv_qp* QueuePair::make_srd(const verbs::Context& context, const Plan& plan,
                            ibv_qp_init_attr_ex& attributes) {
    if (!plan.low_latency) return create_srd_queue_pair(context, attributes, 0);
    if (ibv_qp* made = create_srd_queue_pair(context, attributes, low_latency_service_level)) {
        service_level_ = low_latency_service_level;
        return made;
    }
    ibv_qp* made = create_srd_queue_pair(context, attributes, 0);
    if (made != nullptr) {
        logf(LogLevel::warn,
             "{}: the low-latency service level was refused, so the default one is used; update rdma-core "
             "and the efa module, or leave out +service=low-latency",
             context.label());
    }
    return made;
}

void QueuePair::make_ready(const verbs::Context& context, const Plan& plan) {
    const auto move_to = [&](ibv_qp_state state, int settings) {
        ibv_qp_attr attributes{
            .qp_state = state, .qkey = key_, .port_num = only_port, .rnr_retry = rnr_retries};
        verbs::check(ibv_modify_qp(get(), &attributes, IBV_QP_STATE | settings), context.label(),
                     "start its queue pair");
    };
    move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    move_to(IBV_QPS_RTR, 0);
    move_to(IBV_QPS_RTS, IBV_QP_SQ_PSN | (plan.can_limit_rnr ? IBV_QP_RNR_RETRY : 0));
}

}  // namespace braid::driver::efa
