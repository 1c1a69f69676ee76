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

    std::vector<std::string> tests = {"latency", "rate", "bandwidth"};
    /// Empty: each test's own.
    std::string sizes;
    perf::Effort effort;
    bool json = false;
};

struct PerfReport {
    std::vector<perf::Result> results;
    std::vector<perf::Traffic> client_links;
    std::vector<perf::Traffic> server_links;
};

/// braid perf: measures and prints, or serves one client.
void measure_performance(const PerfOptions& options);

}  // namespace braid::tools
