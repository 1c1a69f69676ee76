#include "tools/perf/table.hpp"

#include <fmt/core.h>

#include <cstdio>

#include "tools/sizes.hpp"

namespace braid::tools::perf {
namespace {

std::string cell(std::optional<double> microseconds) {
    return microseconds ? fmt::format("{:.2f}", *microseconds) : "-";
}

void print_links(const char* side, const std::vector<Traffic>& links) {
    for (const Traffic& link : links) {
        fmt::print("{:>10}  {:<18}{:>14}{:>16}{:>10}{:>16}\n", side, link.device, link.packets_sent,
                   link.bytes_sent, link.packets_resent, link.rdma_bytes);
    }
}

}  // namespace

void print_heading(const Test& test) {
    fmt::print("{}\n{:>10}{:>12}", test.title, "size", "iterations");
    if (test.times_round_trips()) {
        fmt::print("{:>12}{:>12}{:>12}\n", "median us", "p99 us", "p99.9 us");
    } else {
        fmt::print("{:>12}{:>12}{:>12}\n", "per second", "MB/s", "Gb/s");
    }
}

void print_row(const Result& result) {
    fmt::print("{:>10}{:>12}", format_size(result.size), result.iterations);
    if (const auto& latency = result.latency) {
        fmt::print("{:>12}{:>12}{:>12}\n", cell(latency->median), cell(latency->p99), cell(latency->p999));
    } else {
        const double bytes = result.bytes_per_second();
        fmt::print("{:>12.0f}{:>12.1f}{:>12.3f}\n", result.per_second(), bytes / 1e6, bytes * 8 / 1e9);
    }
    std::fflush(stdout);
}

void print_traffic(const std::vector<Traffic>& client, const std::vector<Traffic>& server) {
    fmt::print("Links\n{:>10}  {:<18}{:>14}{:>16}{:>10}{:>16}\n", "side", "device", "packets sent",
               "bytes sent", "resent", "RDMA bytes");
    print_links("client", client);
    print_links("server", server);
    fmt::print("\n");
}

}  // namespace braid::tools::perf
