// Has the programs that this process starts load one of Braid's libraries.
#pragma once

#include <string>

namespace braid::tools {

/// Finds a library beside libbraid, where it is installed, or in its folder of the build tree. Throws,
/// naming the Meson feature that builds it.
std::string find_library(const std::string& file, const std::string& folder, const std::string& feature);

/// After what LD_PRELOAD holds already, since a sanitizer's runtime must come first.
void add_to_preload(const std::string& library);

}  // namespace braid::tools
