#pragma once

#include "driver/dpdk/nic.hpp"

namespace braid::driver::dpdk {

/// Loads the module, and DPDK with it, at the first call. Throws Error.
const Module& load_module();

}  // namespace braid::driver::dpdk
