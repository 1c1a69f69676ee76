#pragma once

#include <string>
#include <vector>

#include <braid/device.hpp>

#include "tools/perf/channel.hpp"

namespace braid::tools::perf {

/// A process that took part. Its texts come from another host, and can hold any bytes.
struct Side {
    std::string role;  ///< "client", "server" or "rank 3".
    std::string host;
    std::string system;
    std::string processor;
    std::string cpus;  ///< Those that it may run on, such as "0-3,8".
    std::string device_setting;
    std::uint64_t peer_timeout_ms = 0;
    bool manual_progress = false;
    bool has_job_key = false;
    bool sleeps = false;
    std::string memory;  ///< "host" or "cuda".
    std::uint64_t staged_bytes = 0;
    std::vector<Device> devices;
    std::vector<LinkStatistics> links;

    /// This process, with the devices that the channel has used.
    static Side here(std::string role, const Settings& settings, bool sleeps, const Channel& channel);

    /// All that a report shows of it, for the side that writes the report.
    std::string pack() const;
    /// Throws.
    static Side unpack(const std::string& text);
};

}  // namespace braid::tools::perf
