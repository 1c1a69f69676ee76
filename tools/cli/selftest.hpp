#pragma once

#include "tools/cli/command.hpp"
#include "tools/selftest.hpp"

namespace braid::tools {

inline Command add_selftest(CLI::App& app) {
    const auto given = std::make_shared<SelftestOptions>();
    SelftestOptions& options = *given;
    CLI::App& command =
        add_command(app, "selftest", "Check Braid's promises on this host's devices, and write a report",
                    "  braid selftest > report.md\n"
                    "  braid selftest --devices efa:efa_0 --checks sizes,write\n"
                    "  braid selftest --listen 0.0.0.0:7471      on one host, then on another:\n"
                    "  braid selftest 10.0.0.1:7471");
    auto* listen = command.add_option("--listen", options.listen, "Wait on this TCP port for one peer");
    listen->type_name("HOST:PORT");
    command.add_option("--devices", options.devices, devices_help)->type_name("LIST");
    const std::array leader_only = {
        add_names(command, "--checks", options.checks, "Only these, by their names in the report"),
        command.add_option("--timeout", options.timeout_seconds, "The time limit of each check (30s)")
            ->type_name("TIME")
            ->transform(in_seconds())
            ->check(between(1, 3600)),
        command.add_flag("--json", options.json, "Print JSON"),
        command.add_option("PEER", options.peer,
                           "The HOST:PORT at which one listens; without it, test alone"),
    };
    for (CLI::Option* option : leader_only) option->excludes(listen);
    return {&command, [given] { return run_selftest(*given) ? 0 : 1; }};
}

}  // namespace braid::tools
