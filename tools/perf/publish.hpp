#pragma once

#include <string>

#include "tools/perf.hpp"
#include "tools/perf/report.hpp"

namespace braid::tools {

/// Prints the end of the report, or all of it as JSON, and writes the HTML page if one is wanted.
void publish(const perf::Report& report, const PerfOptions& options);

/// What a report calls Braid's own API.
std::string braid_transport();

}  // namespace braid::tools
