#pragma once

#include "tools/cli/command.hpp"
#include "tools/ping.hpp"

namespace braid::tools {

inline Command add_ping(CLI::App& app) {
    const auto given = std::make_shared<PingOptions>();
    PingOptions& options = *given;
    CLI::App& command =
        add_command(app, "ping", "Check each rail and path to an endpoint, and say what is wrong",
                    "  braid ping --listen 0.0.0.0:7471      on one host, then on another:\n"
                    "  braid ping 10.0.0.1:7471\n"
                    "  braid ping 10.0.0.1:40313/4de612ab70bfa8e1/0      an endpoint of a running job");
    auto* server = command.add_flag("--server", options.server, "Print an address, and answer until ended");
    auto* listen = command.add_option("--listen", options.listen, "The same, at this address");
    listen->type_name("HOST:PORT");
    command.add_option("--devices", options.devices, devices_help)->type_name("LIST");
    const std::array client_only = {
        command.add_option("--count", options.count, "Probes on each path (20)")
            ->type_name("N")
            ->check(between(1, 1'000'000)),
        command.add_option("--timeout", options.timeout_seconds, "How long to wait for an answer (2s)")
            ->type_name("TIME")
            ->transform(in_seconds())
            ->check(between(0.01, 3600)),
        command.add_flag("--json", options.json, "Print JSON"),
        command.add_option("ADDRESS", options.peer, "Of any live endpoint"),
    };
    for (CLI::Option* option : client_only) option->excludes(server)->excludes(listen);
    command.parse_complete_callback([given] {
        if (given->peer.empty() && !given->server && given->listen.empty())
            throw CLI::RequiredError("An ADDRESS, --server or --listen");
    });
    return {&command, [given] { return ping_peer(*given) ? 0 : 1; }};
}

}  // namespace braid::tools
