#pragma once

#include "tools/launch.hpp"

namespace braid::tools {

struct RunOptions {
    CommandLine command;
    bool random_job_key = false;
    bool require_use = false;
};

/// braid run: becomes the command, with Braid standing in for its libfabric provider, and has a line printed
/// if the job never used it. With `require_use` the command is a child: this returns its exit status, or dies
/// by the signal that ended it.
int run_preloaded(const RunOptions& options);

}  // namespace braid::tools
