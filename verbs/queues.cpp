#include "verbs/queues.hpp"

#include "verbs/errors.hpp"
#include "verbs/flow_labels.hpp"

namespace braid::verbs {
namespace {

// An unanswered packet is resent after 4.096 us times two to this power: 67 ms.
constexpr std::uint8_t timeout = 14;
// Soft-RoCE takes 7 to mean for ever, which suits it: a busy peer answers late. RcInitiator has its own
// timeout.
constexpr std::uint8_t retries = 7;
// An immediate that finds no receive is tried again after 10 ms. Seven tries would mean for ever.
constexpr std::uint8_t rnr_timer = 20;
constexpr std::uint8_t rnr_retries = 6;

// What each step takes from the attributes, besides the state.
struct Steps {
    int to_init;
    int to_receive;
    int to_send;
};

int start(const HcaPort& port, ibv_qp* pair, ibv_qp_attr attributes, const Steps& steps) {
    attributes.port_num = port.number();
    attributes.pkey_index = port.partition();
    for (const auto& [state, fields] :
         {std::pair(IBV_QPS_INIT, steps.to_init | IBV_QP_PORT | IBV_QP_PKEY_INDEX),
          std::pair(IBV_QPS_RTR, steps.to_receive), std::pair(IBV_QPS_RTS, steps.to_send | IBV_QP_SQ_PSN)}) {
        attributes.qp_state = state;
        if (const int error = ibv_modify_qp(pair, &attributes, fields | IBV_QP_STATE)) return error;
    }
    return 0;
}

}  // namespace

CompletionQueue make_completion_queue(const HcaPort& port, unsigned depth, ibv_comp_channel* channel) {
    // Processes that share a device spread their interrupts over its vectors.
    const int vector = getpid() % std::max(port.context().get()->num_comp_vectors, 1);
    ibv_cq* made = ibv_create_cq(port.context().get(), static_cast<int>(depth), nullptr, channel, vector);
    return CompletionQueue(require(made, port.label(), "make a completion queue"));
}

QueuePair make_queue_pair(const LinkPort& port, ibv_qp_type type, ibv_cq* completions, ibv_qp_cap& capacity) {
    ibv_qp_init_attr wanted{.send_cq = completions, .recv_cq = completions, .cap = capacity, .qp_type = type};
    QueuePair pair(ibv_create_qp(port.queue_domain(), &wanted));
    if (pair) capacity = wanted.cap;
    return pair;
}

int start_ud(const HcaPort& port, ibv_qp* pair, std::uint32_t qkey) {
    return start(port, pair, {.qkey = qkey}, {.to_init = IBV_QP_QKEY});
}

int start_rc(const HcaPort& port, ibv_qp* pair, const RcPeer& peer, unsigned rights) {
    const ibv_qp_attr attributes{
        .path_mtu = peer.mtu,
        .rq_psn = peer.first_sequence,
        .sq_psn = peer.first_sequence,
        .dest_qp_num = peer.queue_pair,
        .qp_access_flags = rights,
        .ah_attr = port.path_to(peer.address, new_flow_label()),
        .max_rd_atomic = peer.reads_in_flight,
        .max_dest_rd_atomic = peer.reads_in_flight,
        .min_rnr_timer = rnr_timer,
        .timeout = timeout,
        .retry_cnt = retries,
        .rnr_retry = rnr_retries,
    };
    constexpr Steps steps{
        .to_init = IBV_QP_ACCESS_FLAGS,
        .to_receive = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                      IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        .to_send = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
    };
    return start(port, pair, attributes, steps);
}

}  // namespace braid::verbs
