#include "tools/perf/sweeps.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>

#include "tools/perf/progress.hpp"
#include "tools/perf/table.hpp"
#include "tools/sizes.hpp"

namespace braid::tools::perf {
namespace {

std::vector<const Test*> choose_tests(std::vector<std::string> names, std::size_t ranks, bool is_ofi) {
    if (names.empty()) {
        names = {"latency", "rate", "bandwidth"};
        if (ranks > 2) names.insert(names.end(), {"incast", "all-to-all"});
    }
    std::vector<const Test*> tests;
    for (const std::string& name : names) {
        if (name != "all") {
            tests.push_back(&find_test(name));
            if (is_ofi && tests.back()->uses == Uses::braid_alone)
                throw std::runtime_error(
                    fmt::format("the {} test is of Braid's own API, so it takes no --ofi", name));
            continue;
        }
        for (const Test& test : all_tests()) {
            if (is_ofi && test.uses == Uses::braid_alone) continue;
            if (ranks > 1 || !test.needs_launcher()) tests.push_back(&test);
        }
    }
    return tests;
}

void check_size(const Test& test, std::uint64_t size) {
    if (size > max_size) {
        throw std::runtime_error(
            fmt::format("{} is too large; the most is {}", format_size(size), format_size(max_size)));
    }
    if (size == 0 && test.needs_launcher()) {
        throw std::runtime_error(fmt::format("the {} test needs sizes of 1 B or more", test.name));
    }
}

std::string time_of_day() {
    const std::time_t now = std::time(nullptr);
    std::tm parts{};
    std::array<char, 32> text{};
    std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&now, &parts));
    return text.data();
}

}  // namespace

Sweeps plan_sweeps(const PerfOptions& options, std::size_t ranks) {
    const bool uses_gpu = options.effort.uses_gpu;
    if (uses_gpu && !options.ofi.empty())
        throw std::runtime_error("--ofi measures host memory only, and a side has --memory cuda");
    Sweeps sweeps;
    for (const Test* test : choose_tests(options.tests, ranks, !options.ofi.empty())) {
        if (uses_gpu && !test->takes_gpu_memory()) {
            if (std::ranges::count(options.tests, test->name) > 0) {
                throw std::runtime_error(fmt::format(
                    "the {} test cannot use GPU memory, and a side has --memory cuda", test->name));
            }
            sweeps.skipped.push_back(test->name);
            continue;
        }
        const bool has_own_sizes = options.sizes.empty() || test->uses == Uses::atomics;
        sweeps.planned.push_back({test, parse_sizes(has_own_sizes ? test->default_sizes : options.sizes)});
        for (const std::uint64_t size : sweeps.planned.back().sizes) check_size(*test, size);
    }
    return sweeps;
}

Report run_sweeps(const Sweeps& sweeps, const PerfOptions& options, const Measure& measure) {
    std::size_t steps = 0;
    for (const Sweep& sweep : sweeps.planned) steps += sweep.sizes.size();
    ProgressLine progress(steps);

    Report report{.started = time_of_day(), .effort = options.effort, .skipped_tests = sweeps.skipped};
    for (const auto& [test, sizes] : sweeps.planned) {
        for (const std::uint64_t& size : sizes) {
            progress.show(report.results.size(), fmt::format("{} at {}", test->name, format_size(size)));
            report.results.push_back(measure(*test, size));
            progress.hide();
            if (options.json) continue;
            if (&size == &sizes.front()) print_heading(*test);
            print_result(report.results.back());
            std::fflush(stdout);
        }
        if (!options.json) fmt::print("\n");
    }
    return report;
}

}  // namespace braid::tools::perf
