#include "efa/queue_pair.hpp"

#include <infiniband/efadv.h>
#include <sys/random.h>

#include "verbs/errors.hpp"

namespace braid::driver::efa {
namespace {

// 7, the default, means for ever: a peer that has stopped would keep our send queue for good.
constexpr std::uint8_t rnr_retries = 3;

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
        if (completion_queue_) return;
        if (errno != EOPNOTSUPP) verbs::fail(context.label(), "make a completion queue", errno);
        channel_.reset();  // No query tells this capability.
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
                .max_send_sge = 1,
                .max_recv_sge = 1,
                .max_inline_data = plan.inline_size},
        .qp_type = plan.mode == Mode::srd ? IBV_QPT_DRIVER : IBV_QPT_UD,
        .sq_sig_all = 1,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = context.domain(),
        .send_ops_flags = IBV_QP_EX_WITH_SEND,
    };
    if (plan.rdma.can_read) attributes.send_ops_flags |= IBV_QP_EX_WITH_RDMA_READ;
    if (plan.rdma.can_write) attributes.send_ops_flags |= IBV_QP_EX_WITH_RDMA_WRITE;

    efadv_qp_init_attr srd{.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
    ibv_qp* made = plan.mode == Mode::srd ? efadv_create_qp_ex(context.get(), &attributes, &srd, sizeof srd)
                                          : ibv_create_qp_ex(context.get(), &attributes);
    queue_pair_.reset(verbs::require(made, context.label(), "make a queue pair"));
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
