#pragma once

#include "tools/launch.hpp"

namespace braid::tools {

struct RunOptions {
    CommandLine command;
    bool random_job_key = false;
    bool require_use = false;
};

/// braid run: runs the command with Braid standing in for its libfabric provider, and says if the job never
/// used it. Returns the command's exit status, or dies by the signal that ended it.
int run_preloaded(const RunOptions& options);

}  // namespace braid::tools
