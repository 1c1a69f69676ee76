#pragma once

#include "ofi-shim/preload/process.hpp"

namespace braid::ofi {

/// In a launcher: has it pass the preload and Braid's variables to its ranks, on every host. Only their names
/// are given, so that no job key shows on a command line.
void forward_variables(const Process& process);

}  // namespace braid::ofi
