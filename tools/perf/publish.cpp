#include "tools/perf/publish.hpp"

#include <fmt/core.h>

#include "tools/json.hpp"
#include "tools/perf/html.hpp"
#include "tools/perf/table.hpp"

namespace braid::tools {

void publish(const perf::Report& report, const PerfOptions& options) {
    if (options.json) {
        fmt::print("{}", to_json(report));
    } else {
        perf::print_ending(report);
    }
    if (!options.html.empty()) perf::write_html(report, options.html);
}

std::string braid_transport() {
    return fmt::format("Braid {}", version());
}

}  // namespace braid::tools
