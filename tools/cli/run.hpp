#pragma once

#include "tools/cli/command.hpp"
#include "tools/run.hpp"

namespace braid::tools {

inline Command add_run(CLI::App& app) {
    const auto given = std::make_shared<CommandLine>();
    CommandLine& words = *given;
    CLI::App& command = add_command(app, "run", "Run an unmodified libfabric program over Braid",
                                    "  braid run -- mpirun -n 2 ./my_program");
    add_command_line(command, words);
    return {&command, [given] {
                run_preloaded(*given);
                return 0;
            }};
}

}  // namespace braid::tools
