#pragma once

#include "driver/address.hpp"

namespace braid::driver {

/// Like parse_address(), for a text with a host's name, or with nothing, in place of the IP address.
/// It may block. Throws Error if the text is well-formed and the name is not found.
std::optional<Address> resolve_address(std::string_view text);

}  // namespace braid::driver
