// The kernel's UDP sockets: the link that works everywhere, without privilege.
#pragma once

#include "driver/driver.hpp"

namespace braid::driver::udp {

const Driver& driver();

}  // namespace braid::driver::udp
