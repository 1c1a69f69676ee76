#pragma once

#include <rdma/fi_domain.h>

namespace braid::ofi {

/// fi_mr_reg and its variants, for a domain.
extern fi_ops_mr registration_ops;

}  // namespace braid::ofi
