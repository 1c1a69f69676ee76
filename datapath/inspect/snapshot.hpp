// Statistics as bytes, for another process of the same host.
#pragma once

#include <optional>
#include <vector>

#include <braid/inspect.hpp>

namespace braid::inspect {

std::vector<std::byte> encode(const std::vector<EndpointSnapshot>& endpoints);

/// Empty if the bytes are not what encode() writes.
std::optional<std::vector<EndpointSnapshot>> decode(ConstBytes bytes);

}  // namespace braid::inspect
