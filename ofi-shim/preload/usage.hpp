#pragma once

#include "ofi-shim/preload/process.hpp"

namespace braid::ofi {

/// Under `braid run`: records what it needs in order to tell a job that never used Braid from one whose ranks
/// it could not see. In a rank 0 that cannot reach `braid run`, arranges to report at exit in its place.
void watch_usage(const Process& process);

}  // namespace braid::ofi
