#pragma once

#include "ofi-shim/preload/process.hpp"

namespace braid::ofi {

/// Sets the variables that lead Open MPI and MPICH to the provider of this name, or says which of the user's
/// settings is in the way. The name is empty if FI_PROVIDER hides Braid.
void steer_mpi(const Process& process, std::string_view provider);

/// In a rank of Intel MPI: the variable that selects another provider than Braid. Otherwise null.
const char* intel_mpi_conflict(std::string_view provider);

}  // namespace braid::ofi
