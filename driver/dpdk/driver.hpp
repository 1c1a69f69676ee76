// UDP over a DPDK port, with Braid's own Ethernet, ARP and IPv4. From the wire up, read frames.hpp,
// neighbours.hpp, ethernet_port.hpp and link.cpp; nic.hpp is the seam to module/, which alone calls DPDK.
#pragma once

#include "driver/driver.hpp"

namespace braid::driver::dpdk {

const Driver& driver();

}  // namespace braid::driver::dpdk
