#pragma once

#include <dlfcn.h>
#include <rte_ethdev.h>

namespace braid::test {

/// Raises the event as the driver of the process's first port would. DPDK exports these two for its drivers,
/// but installs no header for them.
inline void raise_reset_event() {
    using Process = int(void* device, rte_eth_event_type event, void* result);
    auto* const process = reinterpret_cast<Process*>(dlsym(RTLD_DEFAULT, "rte_eth_dev_callback_process"));
    if (rte_eth_dev_is_valid_port(0) == 0 || process == nullptr) std::abort();
    process(dlsym(RTLD_DEFAULT, "rte_eth_devices"), RTE_ETH_EVENT_INTR_RESET, nullptr);
}

}  // namespace braid::test
