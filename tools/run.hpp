#pragma once

#include "tools/launch.hpp"

namespace braid::tools {

/// braid run: becomes the command, with Braid standing in for its libfabric provider.
[[noreturn]] void run_preloaded(const CommandLine& command);

}  // namespace braid::tools
