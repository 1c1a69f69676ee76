#pragma once

#include <string>

#include "efa-model/settings.hpp"

namespace efa_model {

/// Makes, unless it is there, what libibverbs and libfabric read from /sys about one host's EFA devices.
/// The tree is beneath `directory`; returns its root.
std::string build_sysfs(const std::string& directory, const Settings& settings);

}  // namespace efa_model
