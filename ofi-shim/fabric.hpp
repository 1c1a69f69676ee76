#pragma once

#include <string>
#include <string_view>

#include "ofi-shim/object.hpp"

namespace braid::ofi {

/// Braid has nothing above the domain, so a fabric only opens other objects.
class Fabric : public Object<Fabric, fid_fabric> {
public:
    Fabric(std::string_view provider_name, void* context);
    ~Fabric();

    int open_ops(const char* name, void** table) const;

    /// The name under which Braid was opened, less any ";ofi_rxm".
    const std::string provider;
};

}  // namespace braid::ofi
