// InfiniBand and RoCE devices, through libibverbs. EFA devices are left to efa/.
#pragma once

#include "driver/driver.hpp"

namespace braid::driver::verbs {

const Driver& driver();

}  // namespace braid::driver::verbs
