// What the preload sets for NCCL.
#pragma once

namespace braid::ofi {

/// NCCL's LL and LL128 protocols need an order within a transfer, which Braid does not promise. aws-ofi-nccl
/// asks the efa provider about that on all instance types but one, so on that one this sets NCCL_PROTO.
void steer_nccl();

}  // namespace braid::ofi
