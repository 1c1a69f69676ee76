#pragma once

#include "tools/cli/command.hpp"
#include "tools/run.hpp"

namespace braid::tools {

inline Command add_run(CLI::App& app) {
    const auto given = std::make_shared<RunOptions>();
    RunOptions& options = *given;
    CLI::App& command = add_command(app, "run", "Run an unmodified libfabric program over Braid",
                                    "  braid run -- mpirun -n 2 ./my_program\n"
                                    "  braid run --random-job-key --require-use -- srun -N 4 ./my_program");
    command.add_flag("--random-job-key", options.random_job_key,
                     "Give the job a random BRAID_JOB_KEY, so that it hears no other");
    command.add_flag("--require-use", options.require_use, "Fail if the job never uses Braid");
    add_command_line(command, options.command);
    return {&command, [given] { return run_preloaded(*given); }};
}

}  // namespace braid::tools
