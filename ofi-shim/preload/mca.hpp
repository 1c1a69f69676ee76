// Open MPI's parameters, as its mpirun will find them on the command line and in files.
#pragma once

#include "ofi-shim/preload/process.hpp"
#include "ofi-shim/preload/text.hpp"

namespace braid::ofi {

/// The argument that holds the value of `--mca NAME`, or null.
char** mca_flag(const Process& mpirun, std::string_view name);

/// Appends the value that the parameter files give, and returns whether they give one.
bool read_mca_files(const Process& mpirun, std::string_view name, Text& value);

/// Appends the variables that the files name with -x, as a list with semicolons.
void read_mca_exports(const Process& mpirun, Text& list);

}  // namespace braid::ofi
