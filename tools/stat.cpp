#include "tools/stat.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <thread>

#include "tools/json.hpp"
#include "tools/stat/monitor.hpp"
#include "tools/stat/wording.hpp"

namespace braid::tools {
namespace {

constexpr const char* clear_screen = "\033[H\033[2J";

Timeout to_timeout(double seconds) {
    return std::chrono::duration_cast<Timeout>(std::chrono::duration<double>(seconds));
}

void print(const stat::Report& report, const StatOptions& options, bool is_first) {
    if (options.json) return fmt::print("{}", to_json(report));
    const char* separator = is_first ? "" : "\n";
    if (options.watch && isatty(STDOUT_FILENO)) separator = clear_screen;
    fmt::print("{}{}", separator, stat::to_text(report, options.all_peers));
}

}  // namespace

int show_statistics(const StatOptions& options) {
    stat::Monitor monitor(options.pids, to_timeout(options.timeout));
    stat::Report report = monitor.sample();
    const bool has_rates = std::ranges::any_of(report.processes, &stat::Process::has_endpoints);
    const bool is_once = options.count == 1 && !options.watch;

    for (std::uint64_t done = 0; options.watch || done < options.count; ++done) {
        if (has_rates || !is_once) {
            std::this_thread::sleep_for(to_timeout(options.interval));
            report = monitor.sample();
        }
        print(report, options, done == 0);
        if (std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category(), "cannot write");
        if (report.processes.empty() && !options.pids.empty()) break;
    }
    const auto is_silent = [](const stat::Process& process) { return !process.silence.empty(); };
    return std::ranges::any_of(report.processes, is_silent) ? 1 : 0;
}

}  // namespace braid::tools
