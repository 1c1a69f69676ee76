#include "tools/perf/table.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "tools/sizes.hpp"
#include "tools/text.hpp"

namespace braid::tools::perf {
namespace {

using std::to_string;

constexpr std::size_t most_ranks_listed = 16;

std::string cell(std::optional<double> microseconds) {
    return microseconds ? fmt::format("{:.2f}", *microseconds) : "-";
}

Row stream_row(const std::string& label, std::uint64_t count, double per_second, std::uint64_t size) {
    if (count == 0) return {label, "-", "-", "-", "-"};
    const double bytes = per_second * static_cast<double>(size);
    return {label, to_string(count), fmt::format("{:.0f}", per_second), fmt::format("{:.1f}", bytes / 1e6),
            fmt::format("{:.3f}", bytes * 8 / 1e9)};
}

std::vector<std::size_t> ranks_to_list(const std::vector<Share>& ranks) {
    const bool all = ranks.size() <= most_ranks_listed;
    std::vector<std::size_t> listed;
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
        if (all || ranks[rank].sent > 0) listed.push_back(rank);
    }
    if (all || listed.empty()) return listed;
    const auto rate_of = [&](std::size_t rank) { return ranks[rank].per_second(); };
    const auto [slowest, fastest] = std::ranges::minmax(listed, {}, rate_of);
    return {slowest, fastest};
}

void print_row(const Row& row) {
    for (const std::string& text : row) fmt::print(" {:>{}}", text, &text == &row.front() ? 9 : 11);
    fmt::print("\n");
}

void print_link(const Row& row) {
    fmt::print("{:>10}  {:<18}{:>14}{:>16}{:>10}{:>16}\n", printable(row[0]), printable(row[1]), row[2],
               row[3], row[4], row[5]);
}

void print_memory(const Report& report) {
    constexpr std::string_view row = "{:>10}  {:<18}{:>14}\n";
    fmt::print("Memory\n");
    fmt::print(row, "side", "kind", "bytes staged");
    for (const Side& side : report.sides)
        fmt::print(row, printable(side.role), printable(side.memory), side.staged_bytes);
    fmt::print("\n");
    if (report.skipped_tests.empty()) return;
    fmt::print("Skipped, since they cannot use GPU memory: {}.\n", fmt::join(report.skipped_tests, ", "));
}

}  // namespace

Row headings_of(const Test& test) {
    if (test.is_latency()) return {"size", "iterations", "median us", "p99 us", "p99.9 us"};
    Row headings = {"size", "iterations", "per second", "MB/s", "Gb/s"};
    if (test.needs_launcher()) headings.insert(headings.end(), {"resent", "fairness"});
    return headings;
}

std::vector<Row> rows_of(const Result& result) {
    const std::string size = format_size(result.size);
    if (const auto& latency = result.latency) {
        return {Row{size, to_string(result.iterations), cell(latency->median), cell(latency->p99),
                    cell(latency->p999)}};
    }
    std::vector<Row> rows = {stream_row(size, result.iterations, result.per_second(), result.size)};
    if (!result.test->needs_launcher()) return rows;

    rows.back().push_back(to_string(result.packets_resent()));
    rows.back().push_back(fmt::format("{:.3f}", result.fairness()));
    for (const std::size_t rank : ranks_to_list(result.ranks)) {
        const Share& share = result.ranks[rank];
        rows.push_back(stream_row(fmt::format("rank {}", rank), share.sent, share.per_second(), result.size));
        rows.back().push_back(to_string(share.packets_resent));
    }
    return rows;
}

Row link_headings() {
    return {"side", "device", "packets sent", "bytes sent", "resent", "RDMA bytes"};
}

std::vector<Row> link_rows(const Report& report) {
    std::vector<Row> rows;
    for (const Side& side : report.sides) {
        for (const LinkStatistics& link : side.links) {
            rows.push_back({side.role, link.device, to_string(link.packets_sent), to_string(link.bytes_sent),
                            to_string(link.packets_resent),
                            to_string(link.rdma_bytes_read + link.rdma_bytes_written)});
        }
    }
    return rows;
}

void print_heading(const Test& test) {
    fmt::print("{}\n", test.title);
    print_row(headings_of(test));
}

void print_result(const Result& result) {
    for (const Row& row : rows_of(result)) print_row(row);
}

void print_ending(const Report& report) {
    if (const std::vector<Row> links = link_rows(report); !links.empty()) {
        fmt::print("Links\n");
        print_link(link_headings());
        for (const Row& row : links) print_link(row);
        fmt::print("\n");
    }
    if (report.effort.uses_gpu) print_memory(report);
    fmt::print("Data check passed, over {}.\n", printable(report.transport));
}

}  // namespace braid::tools::perf
