// The braid command. Each subcommand has its options in cli/, and its work in the file of its name.
#include "tools/cli/efa_model.hpp"
#include "tools/cli/info.hpp"
#include "tools/cli/perf.hpp"
#include "tools/cli/ping.hpp"
#include "tools/cli/run.hpp"
#include "tools/cli/selftest.hpp"
#include "tools/cli/stat.hpp"

namespace braid::tools {
namespace {

constexpr int failure = 1;
constexpr int bad_usage = 2;

int dispatch(int count, char** arguments) {
    CLI::App app("Braid: reliable messages and RMA over EFA, verbs, DPDK, UDP and shared memory", "braid");
    app.set_version_flag("--version", fmt::format("braid {}", version()));
    app.footer("Each command has its own --help. Example:\n  braid perf --help");
    app.ignore_case()->option_defaults()->ignore_case();
    app.require_subcommand(0, 1);
    app.get_formatter()->column_width(24);

    const std::vector<Command> commands = {
        add_info(app), add_ping(app), add_selftest(app),  add_stat(app),
        add_perf(app), add_run(app),  add_efa_model(app),
    };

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

    const int status = std::ranges::find(commands, app.get_subcommands().front(), &Command::parser)->run();
    if (std::fflush(stdout) != 0)
        throw std::system_error(errno, std::generic_category(), "cannot write the report");
    return status;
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
