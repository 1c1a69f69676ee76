// Which tests run at which sizes, and what is shown meanwhile.
#pragma once

#include <functional>

#include "tools/perf.hpp"

namespace braid::tools::perf {

struct Sweep {
    const Test* test;
    std::vector<std::uint64_t> sizes;
};

struct Sweeps {
    std::vector<Sweep> planned;
    std::vector<std::string_view> skipped;  ///< As Report::skipped_tests.
};

/// `ranks` is 1 without a launcher. Throws.
Sweeps plan_sweeps(const PerfOptions& options, std::size_t ranks);

using Measure = std::function<Result(const Test&, std::uint64_t size)>;

/// Prints each result as it comes, unless the report is to be JSON. The caller sets `transport` and `sides`.
Report run_sweeps(const Sweeps& sweeps, const PerfOptions& options, const Measure& measure);

}  // namespace braid::tools::perf
