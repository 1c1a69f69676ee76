#pragma once

#include "tools/perf.hpp"

namespace braid::tools {

/// Runs the server, the client, or both in two processes, as the options say. Throws.
void run_pair(Settings settings, const PerfOptions& options);

}  // namespace braid::tools
