#pragma once

#include <functional>

namespace braid::driver::dpdk {

/// Runs `work` on a helper thread where setting a kernel interface's flags or MAC succeeds and does nothing.
/// Returns false if seccomp is unavailable: `work` has then run without that guard.
///
/// rte_eth_dev_start sets both on the interface under an af_packet or af_xdp port. With CAP_NET_ADMIN that
/// ends the interface's promiscuous mode, and without it the start fails. Braid needs neither call.
bool with_interfaces_guarded(const std::function<void()>& work);

}  // namespace braid::driver::dpdk
