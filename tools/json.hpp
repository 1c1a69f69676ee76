// The --json reports, all in one file because the JSON library is slow to compile.
#pragma once

#include <string>
#include <vector>

#include "tools/efa_model.hpp"
#include "tools/info.hpp"
#include "tools/perf/report.hpp"
#include "tools/ping/report.hpp"
#include "tools/selftest/report.hpp"
#include "tools/stat/report.hpp"

namespace braid::tools {

/// Rises when a field is removed or changes its meaning, not when one is added.
inline constexpr int json_format_version = 1;

std::string to_json(const HostInfo& host);
std::string to_json(const ping::Report& report);
std::string to_json(const selftest::Report& report);
std::string to_json(const perf::Report& report);
std::string to_json(const stat::Report& report);
std::string to_json(const std::vector<ModelCounter>& counters);

}  // namespace braid::tools
