#pragma once

#include "tools/perf/report.hpp"

namespace braid::tools::perf {

/// Throws if write_html() would, as far as can be told without touching the file. A run may be long.
void check_html_path(const std::string& path);

/// One page that needs nothing else: it has no scripts, and its plots are inline. Throws.
void write_html(const Report& report, const std::string& path);

}  // namespace braid::tools::perf
