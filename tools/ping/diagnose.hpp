#pragma once

#include "tools/ping/report.hpp"

namespace braid::tools::ping {

/// The likely cause of all that is wrong in a report. It knocks at silent UDP ports, for up to `patience`.
std::vector<Finding> diagnose(const Report& report, const Settings& settings, Timeout patience);

}  // namespace braid::tools::ping
