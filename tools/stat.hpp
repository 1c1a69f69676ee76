#pragma once

#include <cstdint>
#include <vector>

namespace braid::tools {

struct StatOptions {
    /// Empty: every process of this user.
    std::vector<int> pids;
    double interval = 1;
    double timeout = 2;
    std::uint64_t count = 1;
    bool watch = false;
    bool all_peers = false;
    bool json = false;
};

/// braid stat. Returns the exit status: 1 if a process of the last report did not answer.
int show_statistics(const StatOptions& options);

}  // namespace braid::tools
