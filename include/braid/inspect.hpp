// The statistics of another process on this host, as `braid stat` shows them. docs/stat.md has the terms.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include <braid/statistics.hpp>

namespace braid {

struct EndpointSnapshot {
    Address address{};
    std::chrono::steady_clock::time_point taken{};
    Statistics statistics{};
    std::vector<PeerStatistics> peers{};
};

struct Inspection {
    std::vector<EndpointSnapshot> endpoints{};
    /// Empty if every domain of the process answered. Otherwise one line that says why a domain did not.
    std::string silence{};
};

/// The ids of this user's processes, or for root of anyone's, that have opened an endpoint in a domain that
/// still exists.
BRAID_API std::vector<int> inspectable_processes();

/// Asks a process for its statistics. Throws Error if it is not one of inspectable_processes(), or if its
/// release of Braid keeps them in another format.
BRAID_API Inspection inspect_process(int pid, TimeLimit timeout);

}  // namespace braid
