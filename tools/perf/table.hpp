// Results as text, a row at a time so that a long sweep shows its progress.
#pragma once

#include "tools/perf/client.hpp"

namespace braid::tools::perf {

void print_heading(const Test& test);
void print_row(const Result& result);
void print_traffic(const std::vector<Traffic>& client, const std::vector<Traffic>& server);

}  // namespace braid::tools::perf
