// The braid command's options. Each subcommand's work is in the file of its name.
#include <CLI/CLI.hpp>
#include <fmt/core.h>
#include <sched.h>

#include "tools/efa_model.hpp"
#include "tools/info.hpp"
#include "tools/perf.hpp"
#include "tools/run.hpp"

namespace braid::tools {
namespace {

constexpr int failure = 1;
constexpr int bad_usage = 2;

constexpr const char* devices_help = "A list such as shm,udp:eth0, in place of BRAID_DEVICES";

/// Accepts a number in a range, and says so in plain words otherwise.
CLI::Validator between(double least, double most) {
    const auto check = [=](const std::string& text) {
        char* end = nullptr;
        const double value = std::strtod(text.c_str(), &end);
        if (end != text.c_str() && *end == '\0' && value >= least && value <= most) return std::string();
        return fmt::format("'{}' is not a number from {} to {}", text, least, most);
    };
    return {check, ""};
}

CLI::App& add_command(CLI::App& app, const char* name, const char* summary, const char* examples) {
    return *app.add_subcommand(name, summary)->footer(fmt::format("Examples:\n{}", examples));
}

/// Whatever follows the first word that is not an option is the command's own.
void add_command_line(CLI::App& command, CommandLine& words) {
    command.add_option("COMMAND", words, "The program and its arguments, after --")->required();
    command.positionals_at_end();
}

CLI::App& add_info(CLI::App& app, InfoOptions& options) {
    CLI::App& command = add_command(app, "info", "Show this host's devices, and which Braid chooses and why",
                                    "  braid info\n"
                                    "  braid info --devices udp:lo --json");
    command.add_option("--devices", options.devices, devices_help)->type_name("LIST");
    command.add_flag("--json", options.json, "Print JSON");
    return command;
}

CLI::App& add_perf(CLI::App& app, PerfOptions& options) {
    CLI::App& command =
        add_command(app, "perf", "Measure latency, message rate and bandwidth, and check the data",
                    "  braid perf                            both sides here, over shm\n"
                    "  braid perf --devices udp:lo --tests latency --sizes 8:64k\n"
                    "  braid perf --ofi tcp --cpus 0,1       libfabric, for comparison\n"
                    "  braid perf --listen 0.0.0.0:7471      on one host, then on another:\n"
                    "  braid perf 10.0.0.1:7471");
    auto* server = command.add_flag("--server", options.server, "Print an address, and serve one client");
    auto* listen = command.add_option("--listen", options.listen, "Serve one client at this address");
    listen->type_name("IP:PORT");
    command.add_option("--devices", options.devices, devices_help)->type_name("LIST");
    auto* sleep = command.add_flag("--sleep", options.sleep, "Sleep for completions, instead of polling");
    command
        .add_option("--cpus", options.cpus, "Pin this side to a CPU, and a server started here to a second")
        ->type_name("N[,M]")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->check(between(0, CPU_SETSIZE - 1));
    command.add_option("--ofi-domain", options.ofi_domain, "This side's libfabric domain, such as eth0")
        ->type_name("NAME");

    perf::Effort& effort = options.effort;
    auto* time = command.add_option("--time", effort.seconds, "How long to measure each size (0.2)");
    const std::array client_only = {
        time->type_name("SECONDS")->check(between(0.001, 3600)),
        command.add_option("--iterations", effort.iterations, "Measure this many of each size instead")
            ->type_name("N")
            ->check(between(1, UINT32_MAX))
            ->excludes(time),
        command
            .add_option("--tests", options.tests,
                        "Of latency, rate, bandwidth, write, read (the first three)")
            ->type_name("LIST")
            ->delimiter(',')
            ->allow_extra_args(false)
            ->transform(
                [](const std::string& name) { return CLI::detail::to_lower(CLI::detail::trim_copy(name)); }),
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
        command.add_option("ADDRESS", options.peer, "The server; without it, both sides run here"),
    };
    command.parse_complete_callback([=] {
        for (const CLI::Option* option : client_only) {
            if (option->empty() || (server->empty() && listen->empty())) continue;
            throw CLI::ValidationError(option->get_name(), "this is for the client, not the server");
        }
    });
    return command;
}

CLI::App& add_efa_model(CLI::App& app, EfaModelOptions& options) {
    CLI::App& command = add_command(
        app, "efa-model", "Run a program on a model of AWS's EFA device; fail if it breaks a rule",
        "  braid efa-model -- ibv_devinfo\n"
        "  braid efa-model --seed 7 --counters -- braid perf --devices efa:efa_0\n"
        "  braid efa-model --host 1 --caps no-write --require rdma_reads -- ./my_program");
    const auto add_setting = [&](const char* flag, const char* type, const char* variable, const char* help) {
        command.add_option(flag, options.settings[variable], help)->type_name(type);
    };
    add_setting("--host", "N", "EFA_MODEL_HOST", "Which host this is, from 0 to 1023 (0)");
    add_setting("--devices", "N", "EFA_MODEL_DEVICES", "How many EFA devices it has, up to 8 (1)");
    add_setting("--fabric", "NAME", "EFA_MODEL_FABRIC", "Only hosts on one fabric reach each other");
    add_setting("--seed", "N", "EFA_MODEL_SEED", "Seeds the faults; alone it means --faults hostile");
    add_setting("--faults", "LIST", "EFA_MODEL_FAULTS",
                "Such as hostile, or reorder=100,loss=5 (per thousand)");
    add_setting("--caps", "LIST", "EFA_MODEL_CAPS",
                "Capabilities to add or take away, such as no-read,no-write");
    add_setting("--limits", "LIST", "EFA_MODEL_LIMITS", "Such as qp=4,ah=16,memlock=65536");
    add_setting("--dump", "FILE", "EFA_MODEL_DUMP", "Append each descriptor that the device consumes");
    const auto add_demand = [&](const char* flag, std::vector<std::string>& names, const char* help) {
        command.add_option(flag, names, help)->type_name("LIST")->delimiter(',')->allow_extra_args(false);
    };
    add_demand("--require", options.required, "Fail unless these counters rise");
    add_demand("--forbid", options.forbidden, "Fail if these counters rise");
    command.add_flag("--counters", options.counters, "Print the counters to standard error at the end");
    command.add_flag("--json", options.json, "Print them as JSON");
    command.add_option("--output", options.output, "Print them to this file")->type_name("FILE");
    add_command_line(command, options.command);
    return command;
}

CLI::App& add_run(CLI::App& app, CommandLine& words) {
    CLI::App& command = add_command(app, "run", "Run an unmodified libfabric program over Braid",
                                    "  braid run -- mpirun -n 2 ./my_program");
    add_command_line(command, words);
    return command;
}

int dispatch(int count, char** arguments) {
    CLI::App app("Braid: reliable messages and RMA over EFA, verbs, DPDK, UDP and shared memory", "braid");
    app.set_version_flag("--version", fmt::format("braid {}", version()));
    app.footer("Each command has its own --help. Example:\n  braid perf --help");
    app.require_subcommand(0, 1);
    app.get_formatter()->column_width(24);

    InfoOptions info_options;
    PerfOptions perf_options;
    EfaModelOptions model_options;
    CommandLine run_words;
    const CLI::App& info = add_info(app, info_options);
    const CLI::App& perf = add_perf(app, perf_options);
    const CLI::App& model = add_efa_model(app, model_options);
    const CLI::App& run = add_run(app, run_words);

    try {
        app.parse(count, arguments);
        if (app.get_subcommands().empty()) throw CLI::RequiredError("A command");
    } catch (const CLI::Success& request) {
        return app.exit(request);
    } catch (const CLI::ParseError& error) {
        const auto chosen = app.get_subcommands();
        const std::string name = chosen.empty() ? "" : chosen.front()->get_name() + " ";
        fmt::print(stderr, "braid: {}; see 'braid {}--help'\n", error.what(), name);
        return bad_usage;
    }

    if (model) return run_on_efa_model(model_options);
    if (run) run_preloaded(run_words);
    if (info) show_info(info_options);
    if (perf) measure_performance(perf_options);
    if (std::fflush(stdout) != 0)
        throw std::system_error(errno, std::generic_category(), "cannot write the report");
    return 0;
}

}  // namespace
}  // namespace braid::tools

int main(int count, char** arguments) {
    try {
        return braid::tools::dispatch(count, arguments);
    } catch (const std::bad_alloc&) {
        std::fputs("braid: out of memory\n", stderr);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "braid: %s\n", error.what());
    }
    return braid::tools::failure;
}
