#pragma once

#include "tools/cli/command.hpp"
#include "tools/stat.hpp"

namespace braid::tools {

inline Command add_stat(CLI::App& app) {
    const auto given = std::make_shared<StatOptions>();
    StatOptions& options = *given;
    CLI::App& command = add_command(
        app, "stat", "Show the counters of running programs, and what they wait for",
        "  braid stat                    this user's programs on this host; for root, everyone's\n"
        "  braid stat --watch 4242       one of them, live\n"
        "  braid stat $(pidof mpirun)    the ranks that it started here");
    command.add_option("PID", options.pids, "Only these processes, and their descendants")
        ->type_name("")
        ->check(between(1, INT32_MAX));
    command.add_option("--interval", options.interval, "The time over which rates are taken (1s)")
        ->type_name("TIME")
        ->transform(in_seconds())
        ->check(between(0.01, 86400));
    auto* watch =
        command.add_flag("--watch", options.watch, "Report after each interval, until the PIDs end");
    command.add_option("--count", options.count, "Report this many times (1)")
        ->type_name("N")
        ->check(between(1, UINT32_MAX))
        ->excludes(watch);
    command.add_option("--timeout", options.timeout, "How long a process may take to answer (2s)")
        ->type_name("TIME")
        ->transform(in_seconds())
        ->check(between(0.01, 86400));
    command.add_flag("--all-peers", options.all_peers, "List every peer, not just the 16 that matter most");
    command.add_flag("--json", options.json, "Print JSON, which always has every peer");
    return {&command, [given] { return show_statistics(*given); }};
}

}  // namespace braid::tools
