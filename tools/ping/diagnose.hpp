#pragma once

#include "tools/ping/report.hpp"

namespace braid::tools::ping {

/// The likely cause of all that is wrong in a report. Each silent UDP port gets an ICMP probe.
std::vector<Finding> diagnose(const Report& report, const Settings& settings, Timeout timeout);

}  // namespace braid::tools::ping
