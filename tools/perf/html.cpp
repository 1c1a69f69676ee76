#include "tools/perf/html.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <system_error>

#include "tools/perf/plot.hpp"
#include "tools/perf/table.hpp"
#include "tools/sizes.hpp"
#include "tools/text.hpp"

namespace braid::tools::perf {
namespace {

using Results = std::span<const Result>;

constexpr const char* head = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --ink: #1b2230; --faint: #5d6878; --line: #e2e5ea }
@media (prefers-color-scheme: dark) {
  :root { --page: #12151b; --card: #1b2029; --ink: #e4e8ef; --faint: #9aa5b5; --line: #303744 }
}
.c0 { color: #2f7ed8 } .c1 { color: #e8702a } .c2 { color: #1fa187 } .c3 { color: #c94f9b }
.c4 { color: #8467d7 } .c5 { color: #c9a100 } .c6 { color: #55b7e6 } .c7 { color: #88919c }
body { max-width: 1120px; margin: 0 auto; padding: 32px 20px; background: var(--page); color: var(--ink);
       font: 15px/1.45 system-ui, sans-serif }
h1 { margin: 0; font-size: 28px }
h2 { margin: 0 0 14px; font-size: 19px }
header p { margin: 4px 0 20px; color: var(--faint); overflow-wrap: anywhere }
section, nav a { background: var(--card); border: 1px solid var(--line); border-radius: 10px }
section { margin-top: 16px; padding: 20px 24px; break-inside: avoid }
nav { display: grid; grid-template-columns: repeat(auto-fill, minmax(170px, 1fr)); gap: 10px }
nav a { padding: 12px 16px; color: var(--faint); font-size: 13px; text-decoration: none }
nav a:hover { border-color: var(--faint) }
nav b { display: block; color: var(--ink); font-size: 21px }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr)); gap: 8px 28px }
figure { margin: 0 0 14px }
figcaption { margin-bottom: 6px; font-size: 14px; font-weight: 600 }
svg { display: block; width: 100% }
svg text { fill: var(--faint); font-size: 12px }
.middle { text-anchor: middle }
.end { text-anchor: end }
.grid { stroke: var(--line) }
.axis { stroke: var(--faint) }
polyline, .mark { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round }
circle, .bars { fill: currentColor }
.legend { display: flex; flex-wrap: wrap; justify-content: center; gap: 2px 16px; margin: 2px 0 0; padding: 0;
          list-style: none; font-size: 13px }
.legend i { display: inline-block; width: 10px; height: 10px; margin-right: 6px; border-radius: 3px;
            background: currentColor }
.table { overflow-x: auto }
table { width: 100%; border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: 5px 10px; text-align: right; vertical-align: top; unicode-bidi: isolate }
th { color: var(--faint); font-weight: 500; white-space: nowrap }
tbody { border-top: 1px solid var(--line) }
tbody tr + tr td { padding-block: 1px; color: var(--faint); font-size: 13px }
.figures table { table-layout: fixed; min-width: 560px }
.words th, .words td { text-align: left }
td:first-child { white-space: nowrap }
</style>
)";

/// Rows that belong together. The first is the main one.
using RowGroup = std::vector<Row>;

std::string table_row(const Row& row, const char* cell) {
    std::string html;
    for (const std::string& text : row) html += fmt::format("<{0}>{1}</{0}>", cell, escape_html(text));
    return "<tr>" + html + "</tr>\n";
}

std::string table(const char* style, const Row& headings, const std::vector<RowGroup>& groups) {
    if (groups.empty()) return "";
    std::string html = "<thead>" + table_row(headings, "th") + "</thead>";
    for (const RowGroup& group : groups) {
        html += "<tbody>";
        for (const Row& row : group) html += table_row(row, "td");
        html += "</tbody>";
    }
    return fmt::format("<div class=\"table {}\"><table>\n{}</table></div>\n", style, html);
}

std::string section(std::string_view id, std::string_view title, const std::string& content) {
    if (content.empty()) return "";
    return fmt::format("<section id=\"{}\"><h2>{}</h2>\n{}</section>\n", id, title, content);
}

std::string side_by_side(const std::string& plots) {
    return plots.empty() ? "" : "<div class=\"plots\">\n" + plots + "</div>\n";
}

double gigabits(double bytes) {
    return bytes * 8 / 1e9;
}

/// As many as there are colours, evenly spread.
std::vector<const Result*> a_few_of(Results results) {
    const std::size_t count = std::min(results.size(), plot_colours);
    std::vector<const Result*> chosen(count);
    for (std::size_t i = 0; i < count; ++i) {
        chosen[i] = &results[i * (results.size() - 1) / std::max<std::size_t>(count - 1, 1)];
    }
    return chosen;
}

std::string tail_plot(Results results) {
    std::vector<Series> lines;
    for (const Result* result : a_few_of(results)) {
        Series& line = lines.emplace_back(Series{format_size(result->size)});
        const auto all = static_cast<double>(result->iterations);
        double slower = all;
        for (const Bucket& bucket : result->latency->histogram) {
            line.points.push_back({all / std::max(slower, 1.0), bucket.from});
            slower -= static_cast<double>(bucket.count);
            line.points.push_back({all / std::max(slower, 1.0), bucket.to});
        }
    }
    return line_plot("Latency by percentile", {"percentile", Scale::percentile},
                     {"microseconds", Scale::logarithmic}, std::move(lines));
}

std::string rank_plots(Results results) {
    std::vector<Series> rates;
    std::vector<Series> resends;
    for (const Result* result : a_few_of(results)) {
        Series& rate = rates.emplace_back(Series{format_size(result->size)});
        Series& resent = resends.emplace_back(rate);
        double rank = 0;
        for (const Share& share : result->ranks) {
            const double speed = gigabits(share.per_second() * static_cast<double>(result->size));
            if (share.sent > 0) {
                rate.points.push_back({rank, speed, fmt::format("rank {}: {:.3f} Gb/s", rank, speed)});
            }
            resent.points.push_back({rank, static_cast<double>(share.packets_resent),
                                     fmt::format("rank {}: {} packets", rank, share.packets_resent)});
            ++rank;
        }
    }
    const AxisStyle ranks{"rank", Scale::whole};
    return line_plot("Sending rate by rank", ranks, {"Gb/s", Scale::linear}, std::move(rates)) +
           line_plot("Resends by rank", ranks, {"packets", Scale::whole}, std::move(resends));
}

std::string stream_plots(const Report& report) {
    std::vector<Series> bandwidths;
    std::vector<Series> rates;
    for (const Results results : report.by_test()) {
        const Test& test = *results.front().test;
        if (test.is_latency()) continue;
        Series& bandwidth = bandwidths.emplace_back(Series{std::string(test.name)});
        Series& rate = rates.emplace_back(bandwidth);
        for (const Result& result : results) {
            const auto size = static_cast<double>(result.size);
            const double speed = gigabits(result.bytes_per_second());
            const std::string note = fmt::format("{} at {}: {:.3f} Gb/s, {:.0f} per second", test.name,
                                                 format_size(result.size), speed, result.per_second());
            bandwidth.points.push_back({size, speed, note});
            rate.points.push_back({size, result.per_second(), note});
        }
    }
    const AxisStyle sizes{"size", Scale::bytes};
    return line_plot("Bandwidth by size", sizes, {"Gb/s", Scale::linear}, std::move(bandwidths)) +
           line_plot("Rate by size", sizes, {"per second", Scale::logarithmic}, std::move(rates));
}

std::string test_section(Results results) {
    const Test& test = *results.front().test;
    std::string plots;
    if (test.is_latency()) plots = histogram_plot("Latency distribution", results) + tail_plot(results);
    if (test.needs_launcher()) plots = rank_plots(results);

    Row headings = headings_of(test);
    for (std::string& heading : headings) {
        if (heading.ends_with(" us")) heading.replace(heading.size() - 2, 1, "µ");
    }
    std::vector<RowGroup> groups;
    for (const Result& result : results) groups.push_back(rows_of(result));
    return section(test.name, test.title, side_by_side(plots) + table("figures", headings, groups));
}

/// A test's best figure, as a link to the rest.
std::string headline(Results results) {
    const Test& test = *results.front().test;
    const auto tile = [&](const std::string& figure, const char* which, const Result& result) {
        return fmt::format("<a href=\"#{0}\">{0}<b>{1}</b>{2} at {3}</a>\n", test.name, figure, which,
                           format_size(result.size));
    };
    if (test.is_latency()) {
        const auto median = [](const Result& result) { return result.latency->median; };
        const Result& best = *std::ranges::min_element(results, {}, median);
        return tile(fmt::format("{:.2f} µs", median(best)), "median", best);
    }
    if (test.name.ends_with("rate")) {
        const Result& best = *std::ranges::max_element(results, {}, &Result::per_second);
        return tile(format_number(best.per_second()) + "/s", "best,", best);
    }
    const Result& best = *std::ranges::max_element(results, {}, &Result::bytes_per_second);
    return tile(fmt::format("{:.2f} Gb/s", gigabits(best.bytes_per_second())), "best,", best);
}

std::string or_dash(const std::string& text) {
    return text.empty() ? "-" : text;
}

/// A table with the rows that `describe` gives for each side. Neighbours that agree share theirs.
template <class Describe>
std::string table_of_sides(const Report& report, Row headings, Describe describe) {
    std::vector<RowGroup> groups;
    for (auto first = report.sides.begin(); first != report.sides.end();) {
        const std::vector<Row> rows = describe(*first);
        const auto differs = [&](const Side& side) { return describe(side) != rows; };
        const auto end = std::find_if(first + 1, report.sides.end(), differs);
        std::string roles = first->role;
        if (end - first > 1) roles += (end - first == 2 ? ", " : " to ") + (end - 1)->role;
        for (Row row : rows) {
            row.insert(row.begin(), roles);
            groups.push_back({row});
        }
        first = end;
    }
    headings.insert(headings.begin(), "side");
    return table("words", headings, groups);
}

std::string hosts_table(const Report& report) {
    return table_of_sides(report, {"host", "processor", "CPUs", "system"}, [](const Side& side) {
        return std::vector<Row>{Row{side.host, or_dash(side.processor), or_dash(side.cpus), side.system}};
    });
}

std::string devices_table(const Report& report) {
    const Row headings = {"device", "address", "speed", "largest packet", "NUMA node", "driven with"};
    return table_of_sides(report, headings, [](const Side& side) {
        std::vector<Row> rows;
        for (const Device& device : side.devices) {
            const double speed = static_cast<double>(device.bits_per_second) / 1e9;
            rows.push_back(
                {device.name, or_dash(device.address), speed > 0 ? fmt::format("{:g} Gb/s", speed) : "-",
                 device.mtu > 0 ? fmt::format("{} B", device.mtu) : "-",
                 device.numa_node >= 0 ? std::to_string(device.numa_node) : "-", or_dash(device.detail)});
        }
        return rows;
    });
}

std::string settings_table(const Report& report) {
    const Row headings = {"devices", "waits by", "progress",    "peer timeout",
                          "job key", "memory",   "bytes staged"};
    return table_of_sides(report, headings, [](const Side& side) {
        return std::vector<Row>{
            Row{side.device_setting.empty() ? "automatic" : side.device_setting,
                side.sleeps ? "sleeping" : "polling", side.manual_progress ? "manual" : "auto",
                side.peer_timeout_ms > 0 ? fmt::format("{} ms", side.peer_timeout_ms) : "never",
                side.has_job_key ? "set" : "none", side.memory, std::to_string(side.staged_bytes)}};
    });
}

std::string method(const Report& report) {
    const Effort& effort = report.effort;
    const std::string length = effort.iterations > 0 ? fmt::format("{} iterations", effort.iterations)
                                                     : fmt::format("about {:g} s", effort.seconds);
    const std::string window =
        effort.window > 0 ? fmt::format("a window of {}", effort.window) : "the test's own window";
    const char* when = "in the warm-up, and both ends of the data while timing";
    if (effort.uses_gpu) when = "in the warm-up, and in each buffer after timing";
    if (effort.check_all) when = "throughout";
    std::string text = fmt::format("<p>Each size ran for {}, with {}. Every byte was checked {}.</p>\n",
                                   length, window, when);
    if (report.skipped_tests.empty()) return text;
    return text + fmt::format("<p>Skipped, since they cannot use GPU memory: {}.</p>\n",
                              fmt::join(report.skipped_tests, ", "));
}

std::string links_table(const Report& report) {
    std::vector<RowGroup> groups;
    for (const Row& row : link_rows(report)) groups.push_back({row});
    return table("figures", link_headings(), groups);
}

/// Who took part, as plain text.
std::string subject(const Report& report) {
    std::vector<std::string> hosts;
    for (const Side& side : report.sides) {
        if (std::ranges::count(hosts, side.host) == 0) hosts.push_back(side.host);
    }
    if (hosts.size() > 2) return fmt::format("braid perf on {} hosts", hosts.size());
    return "braid perf on " + hosts.front() + (hosts.size() == 2 ? " and " + hosts.back() : "");
}

std::string to_html(const Report& report) {
    std::string summary = "Over " + report.transport;
    if (report.sides.size() > 2) summary += fmt::format(" · {} ranks", report.sides.size());
    summary += " · " + report.started + " · data check passed";

    std::string headlines;
    std::string sections = section("streams", "Streams", side_by_side(stream_plots(report)));
    for (const Results results : report.by_test()) {
        headlines += headline(results);
        sections += test_section(results);
    }
    sections += section("hosts", "Hosts", hosts_table(report));
    sections += section("devices", "Devices", devices_table(report));
    sections += section("links", "Links, over the whole run", links_table(report));
    sections += section("settings", "Settings", method(report) + settings_table(report));
    return fmt::format(
        "{0}<title>{1}</title>\n</head>\n<body>\n<header><h1>{1}</h1><p>{2}</p></header>\n"
        "<nav>\n{3}</nav>\n{4}</body>\n</html>\n",
        head, escape_html(subject(report)), escape_html(summary), headlines, sections);
}

[[noreturn]] void cannot_write(const std::string& path, int error) {
    throw std::system_error(error, std::generic_category(),
                            fmt::format("cannot write '{}'", printable(path)));
}

}  // namespace

void check_html_path(const std::string& path) {
    if (access((path + "/.").c_str(), F_OK) == 0) cannot_write(path, EISDIR);
    if (access(path.c_str(), W_OK) == 0) return;
    const std::string folder = path.substr(0, path.rfind('/') + 1) + ".";
    if (errno != ENOENT || access(folder.c_str(), W_OK) != 0) cannot_write(path, errno);
}

void write_html(const Report& report, const std::string& path) {
    std::ofstream file(path);
    if (!(file << to_html(report) << std::flush)) cannot_write(path, errno);
}

}  // namespace braid::tools::perf
