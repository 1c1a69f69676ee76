#pragma once

#include <sched.h>

#include "tools/cli/command.hpp"
#include "tools/perf.hpp"

namespace braid::tools {

inline void add_memory_option(CLI::App& command, std::vector<MemoryKind>& kinds) {
    const auto take = [&kinds](const std::vector<std::string>& items) {
        for (const std::string& item : items) {
            const std::string name = CLI::detail::to_lower(CLI::detail::trim_copy(item));
            if (name.empty()) continue;
            if (name != "host" && name != "cuda")
                throw CLI::ValidationError("--memory", "'" + item + "' is neither host nor cuda");
            kinds.push_back(name == "host" ? MemoryKind::host : MemoryKind::cuda);
        }
    };
    constexpr const char* help =
        "Where this side's data lies: host (the default) or cuda.\n"
        "A second is for a server started here, if it differs";
    CLI::Option* option = command.add_option_function<std::vector<std::string>>("--memory", take, help);
    option->type_name("KIND[,KIND]")->delimiter(',')->allow_extra_args(false);
}

inline Command add_perf(CLI::App& app) {
    const auto given = std::make_shared<PerfOptions>();
    PerfOptions& options = *given;
    CLI::App& command =
        add_command(app, "perf", "Measure latency, message rate and bandwidth, and check the data",
                    "  braid perf                            both sides here, over shm\n"
                    "  braid perf --devices udp:lo --tests latency --sizes 8:64k\n"
                    "  braid perf --tests all --html report.html\n"
                    "  braid perf --memory cuda              between buffers on a GPU\n"
                    "  mpirun -n 8 braid perf --tests incast,all-to-all\n"
                    "  braid perf --ofi tcp --cpus 0,1       libfabric, for comparison\n"
                    "  braid perf --listen 0.0.0.0:7471      on one host, then on another:\n"
                    "  braid perf 10.0.0.1:7471");
    auto* server = command.add_flag("--server", options.server, "Print an address, and serve one client");
    auto* listen = command.add_option("--listen", options.listen, "Serve one client at this address");
    listen->type_name("HOST:PORT");
    command.add_option("--devices", options.devices, devices_help)->type_name("LIST");
    auto* sleep = command.add_flag("--sleep", options.sleep, "Sleep for completions, instead of polling");
    command
        .add_option("--cpus", options.cpus, "Pin this side to a CPU, and a server started here to a second")
        ->type_name("N[,M]")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->check(between(0, CPU_SETSIZE - 1));
    add_memory_option(command, options.memory);
    command.add_option("--ofi-domain", options.ofi_domain, "This side's libfabric domain, such as eth0")
        ->type_name("NAME");

    perf::Effort& effort = options.effort;
    auto* time = command.add_option("--time", effort.seconds, "How long to measure each size (0.2s)");
    const std::array client_only = {
        time->type_name("TIME")->transform(in_seconds())->check(between(0.001, 3600)),
        command.add_option("--iterations", effort.iterations, "Measure this many of each size instead")
            ->type_name("N")
            ->check(between(1, UINT32_MAX))
            ->excludes(time),
        add_names(command, "--tests", options.tests,
                  "Of latency, rate, bandwidth (these by default), bidirectional,\n"
                  "write, read, write-latency, read-latency, atomic-latency,\n"
                  "swap-latency, atomic-rate, rpc, pages, incast, all-to-all; or all"),
        command
            .add_option("--sizes", options.sizes, "Such as 8,4k,1m; FROM:TO doubles from one to the other")
            ->type_name("LIST"),
        command
            .add_option("--window", effort.window,
                        "Operations under way at once (up to 256 for rate, else 64)")
            ->type_name("N")
            ->check(between(1, perf::max_window)),
        command.add_option("--ofi", options.ofi, "Measure this libfabric provider instead, such as tcp")
            ->type_name("PROVIDER")
            ->excludes(sleep),
        command.add_flag("--check-all", effort.check_all,
                         "Check every byte while timing, not just both ends"),
        command.add_flag("--json", options.json, "Print JSON"),
        command.add_option("--html", options.html, "Also write a report with plots")->type_name("FILE"),
        command.add_option("ADDRESS", options.peer, "The server; without it, both sides run here"),
    };
    command.parse_complete_callback([=] {
        for (const CLI::Option* option : client_only) {
            if (option->empty() || (server->empty() && listen->empty())) continue;
            throw CLI::ValidationError(option->get_name(), "this is for the client, not the server");
        }
    });
    return {&command, [given] { return measure_performance(*given); }};
}

}  // namespace braid::tools
