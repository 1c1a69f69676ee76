// Flow labels for RoCE v2, where switches hash the UDP source port to choose among their paths.
//
// mlx5 derives that port from the flow label: for UD in each address handle, whichever queue pair sends
// (mlx5_ah_set_udp_sport in rdma-core), and for RC in each queue pair (mlx5_set_path_udp_sport in Linux).
#pragma once

#include <cstdint>

namespace braid::verbs {

/// The same for all links of this process, so that they share address handles.
std::uint32_t flow_label_of_path(unsigned path);

/// For an RC queue pair. Its UDP port differs from every path's, and from those of this process's last 16,000
/// RC queue pairs.
std::uint32_t new_flow_label();

}  // namespace braid::verbs
