// Making completion queues and queue pairs, and taking the pairs through their states.
#pragma once

#include "verbs/link_port.hpp"

namespace braid::verbs {

/// `channel` may be null. Throws Error.
CompletionQueue make_completion_queue(const HcaPort& port, unsigned depth, ibv_comp_channel* channel);

/// Null, with errno set, if the device refuses. `capacity` returns what the device granted.
QueuePair make_queue_pair(const LinkPort& port, ibv_qp_type type, ibv_cq* completions, ibv_qp_cap& capacity);

/// From RESET to ready. Returns an errno.
int start_ud(const HcaPort& port, ibv_qp* pair, std::uint32_t qkey);

/// The other end of an RC queue pair, and what both ends have agreed.
struct RcPeer {
    UdAddress address{};
    std::uint32_t queue_pair = 0;
    std::uint32_t first_sequence = 0;
    ibv_mtu mtu = IBV_MTU_1024;
    std::uint8_t reads_in_flight = 1;
};

/// From RESET to ready, with a flow label of its own, granting the peer these IBV_ACCESS_ rights. Returns an
/// errno.
int start_rc(const HcaPort& port, ibv_qp* pair, const RcPeer& peer, unsigned rights);

}  // namespace braid::verbs
