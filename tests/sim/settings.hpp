// Settings for a domain on a simulated or mock platform.
#pragma once

#include <braid/domain.hpp>

namespace braid::sim {

/// The settings that a test may choose. These defaults ignore the BRAID_ variables.
struct NodeSettings {
    std::chrono::milliseconds peer_timeout = std::chrono::seconds(30);
    /// If automatic, the world stands in for the progress thread.
    Progress progress = Progress::automatic;
    std::string job_key{};
};

/// Sets each field that would otherwise read a variable.
inline Settings domain_settings(const NodeSettings& chosen) {
    return {.devices = {},
            .peer_timeout = chosen.peer_timeout,
            .progress = chosen.progress,
            .job_key = chosen.job_key,
            .capture = {},
            .registration_cache = 0,
            .thresholds = {},
            .gpu_path = GpuPath::automatic,
            .gpu = {}};
}

}  // namespace braid::sim
