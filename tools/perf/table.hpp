// Results as rows of text, for a terminal and for the HTML report alike.
#pragma once

#include "tools/perf/report.hpp"

namespace braid::tools::perf {

using Row = std::vector<std::string>;

Row headings_of(const Test& test);
/// The result itself, and then its ranks. Of many ranks, just the slowest and the fastest sender.
std::vector<Row> rows_of(const Result& result);

Row link_headings();
std::vector<Row> link_rows(const Report& report);

// A result at a time, so that a long sweep shows what it has.
void print_heading(const Test& test);
void print_result(const Result& result);
void print_ending(const Report& report);

}  // namespace braid::tools::perf
