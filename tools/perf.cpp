#include "tools/perf.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>

#include "tools/perf/html.hpp"
#include "tools/perf/job.hpp"
#include "tools/perf/launcher.hpp"
#include "tools/perf/pair.hpp"
#include "tools/perf/publish.hpp"
#include "tools/perf/sweeps.hpp"

namespace braid::tools {
namespace {

using perf::Sweep;
using perf::Sweeps;

/// Returns the exit status.
int run_rank(perf::Job& job, PerfOptions options) {
    if (job.rank() != 0) {
        try {
            job.follow();
            return 0;
        } catch (const Error& error) {
            if (error.status() != Status::peer_closed) throw;
            return 1;  // That rank has said why.
        }
    }
    if (!options.html.empty()) perf::check_html_path(options.html);
    options.effort = job.effort();
    const Sweeps sweeps = perf::plan_sweeps(options, job.size());
    perf::Report report = perf::run_sweeps(sweeps, options, std::bind_front(&perf::Job::measure, &job));
    report.transport = braid_transport();
    report.sides = job.finish();
    publish(report, options);
    return 0;
}

/// Returns the exit status, or nothing if this is the only rank and the tests can do without others.
std::optional<int> run_job(const Settings& settings, const PerfOptions& options, bool needs_ranks) {
    if (!options.cpus.empty())
        throw std::runtime_error("under a launcher, let that pin the ranks, not --cpus");
    perf::Job job(settings, options);
    if (job.size() == 1 && !needs_ranks) return std::nullopt;
    if (job.size() == 1) throw std::runtime_error("incast and all-to-all need 2 ranks or more");
    try {
        return run_rank(job, options);
    } catch (const std::runtime_error& error) {
        // Before the job closes: the other ranks then exit, and the launcher kills this one.
        fmt::print(stderr, "braid: {}\n", error.what());
        return 1;
    }
}

}  // namespace

int measure_performance(PerfOptions options) {
    if (options.memory.size() > 2) throw std::runtime_error("--memory takes one kind, or one for each side");
    options.effort.uses_gpu = std::ranges::count(options.memory, MemoryKind::cuda) > 0;
    Settings settings = Settings::from_environment();
    if (!options.devices.empty()) settings.devices = options.devices;

    const auto is_for_ranks = [](const Sweep& sweep) { return sweep.test->needs_launcher(); };
    const bool needs_ranks = std::ranges::any_of(perf::plan_sweeps(options, 1).planned, is_for_ranks);
    const bool is_pair =
        options.server || !options.listen.empty() || !options.peer.empty() || !options.ofi.empty();
    if (needs_ranks && is_pair) {
        throw std::runtime_error("incast and all-to-all run under a launcher, with no ADDRESS and no --ofi");
    }
    if (needs_ranks || (perf::is_launched() && !is_pair)) {
        if (const std::optional<int> status = run_job(settings, options, needs_ranks)) return *status;
    }
    run_pair(settings, options);
    return 0;
}

}  // namespace braid::tools
