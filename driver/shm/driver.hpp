// Shared memory, for peers of the same user on the same host. docs/architecture.md gives a reading order.
#pragma once

#include "driver/driver.hpp"

namespace braid::driver::shm {

const Driver& driver();

}  // namespace braid::driver::shm
