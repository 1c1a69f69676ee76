#pragma once

#include "tools/ping/report.hpp"

namespace braid::tools::ping {

/// Fills in all but the findings. A probe counts as lost only after `timeout`.
Report measure(const Address& peer, const Settings& settings, std::uint32_t probes_per_path, Timeout timeout);

/// For Report::routed_device.
std::string find_routed_device(const Report& report, Settings settings, Timeout timeout);

}  // namespace braid::tools::ping
