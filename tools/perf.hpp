#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/perf/client.hpp"

namespace braid::tools {

struct PerfOptions {
    /// The server to measure against. With none, and not as a server, both sides run here.
    std::string peer;
    bool server = false;
    /// The server's bare `ip:port`.
    std::string listen;
    /// Overrides BRAID_DEVICES.
    std::string devices;
    bool sleep = false;
    /// This side's CPU, and then that of a server that runs here.
    std::vector<int> cpus;
    /// A libfabric provider to measure in place of Braid's own API, and this side's domain of it.
    std::string ofi;
    std::string ofi_domain;

    std::vector<std::string> tests = {"latency", "rate", "bandwidth"};
    /// Empty: each test's own.
    std::string sizes;
    perf::Effort effort;
    bool json = false;
};

struct PerfReport {
    std::string transport;
    std::vector<perf::Result> results;
    std::vector<perf::Traffic> client_links;
    std::vector<perf::Traffic> server_links;
};

/// braid perf: measures and prints, or serves one client.
void measure_performance(const PerfOptions& options);

}  // namespace braid::tools
