#pragma once

#include <rdma/fabric.h>

#include <braid/device.hpp>

namespace braid::ofi {

/// For fi_info::nic. libfabric copies and frees it through its table of operations. With `as_kernel_does`, it
/// has the kernel's driver name and PCI IDs, as with other providers. Otherwise its driver is the kind of
/// link.
fid_nic* make_nic(const Device& device, bool as_kernel_does);

}  // namespace braid::ofi
