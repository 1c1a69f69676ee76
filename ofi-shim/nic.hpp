#pragma once

#include <rdma/fabric.h>

#include <braid/device.hpp>

namespace braid::ofi {

/// For fi_info::nic. libfabric copies and frees it through its table of operations. Other providers
/// describe a NIC `as_kernel_does`, with its driver and PCI IDs; Braid's own name gives the kind of link.
fid_nic* make_nic(const Device& device, bool as_kernel_does);

}  // namespace braid::ofi
