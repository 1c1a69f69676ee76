#pragma once

#include "tools/perf/channel.hpp"

namespace braid::tools::perf {

/// Carries out the client's plans until it has no more. Throws.
void serve(Channel& channel);

}  // namespace braid::tools::perf
