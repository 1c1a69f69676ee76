#pragma once

#include <rdma/fabric.h>

#include <braid/device.hpp>

namespace braid::ofi {

/// For fi_info::nic. libfabric copies and frees it through its table of operations.
fid_nic* make_nic(const Device& device);

}  // namespace braid::ofi
