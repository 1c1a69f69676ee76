#pragma once

#include <rdma/fabric.h>

#include <braid/device.hpp>

namespace braid::ofi {

/// A device's name in libfabric: "udp:eth0" is "eth0", and "shm" is "shm".
std::string short_name(const Device& device);

/// For fi_info::nic. libfabric copies and frees it through its table of operations.
fid_nic* make_nic(const Device& device);

}  // namespace braid::ofi
