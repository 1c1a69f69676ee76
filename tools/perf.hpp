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
    /// This side's memory, and then that of a server that runs here, if it differs. Empty: the host's.
    std::vector<MemoryKind> memory;
    /// A libfabric provider to measure in place of Braid's own API, and this side's domain of it.
    std::string ofi;
    std::string ofi_domain;

    /// Empty: the usual ones.
    std::vector<std::string> tests;
    /// Empty: each test's own.
    std::string sizes;
    perf::Effort effort;
    bool json = false;
    /// Where to write the HTML report, if anywhere.
    std::string html;

    MemoryKind memory_of(perf::Role role) const {
        if (memory.empty()) return MemoryKind::host;
        return role == perf::Role::client ? memory.front() : memory.back();
    }
};

/// braid perf: measures and prints, or serves one client. Returns the exit status.
int measure_performance(PerfOptions options);

}  // namespace braid::tools
