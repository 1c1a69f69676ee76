#pragma once

#include "tools/stat/report.hpp"

namespace braid::tools::stat {

/// The enumerators' names, as the JSON has them.
const char* name_of(Operation operation);
const char* name_of(Obstacle obstacle);

/// For a terminal. Without `all_peers`, a large job's quiet and idle peers are left out.
std::string to_text(const Report& report, bool all_peers);

}  // namespace braid::tools::stat
