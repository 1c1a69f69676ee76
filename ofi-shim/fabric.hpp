#pragma once

#include "ofi-shim/object.hpp"

namespace braid::ofi {

/// Braid has nothing above the domain, so a fabric only opens other objects.
class Fabric : public Object<Fabric, fid_fabric> {
public:
    explicit Fabric(void* context) noexcept;
};

}  // namespace braid::ofi
