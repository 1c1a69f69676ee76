// What one look at the processes finds. The text and the JSON are both made from this.
#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include <braid/statistics.hpp>

#include "tools/stat/identity.hpp"

namespace braid::tools::stat {

/// Counters, and what they were a while ago.
template <class Counters>
struct Trend {
    Counters now;
    Counters before;
    double seconds = 0;  ///< Zero at the first sight of their endpoint.

    template <class Count>
    std::optional<double> per_second(Count Counters::* field) const {
        if (seconds <= 0) return std::nullopt;
        // A count may wrap. One that seems to have gone backwards has started again, with a new connection.
        const Count rise = now.*field - before.*field;
        return static_cast<double>(rise > std::numeric_limits<Count>::max() / 2 ? now.*field : rise) /
               seconds;
    }
};

struct Wait {
    PendingOperation operation;
    /// Since it was first seen. Operations hold no time, which would cost each of them a look at the clock.
    double seconds = 0;
    /// Its peer, if that runs on this host.
    std::optional<Identity> peer_process;
};

struct Peer {
    Trend<PeerStatistics> counters;
    std::optional<Identity> process;
    std::optional<Wait> oldest;
};

struct Endpoint {
    Address address;
    Statistics totals;
    std::optional<Wait> oldest;
    std::vector<Trend<LinkStatistics>> links;
    std::vector<Peer> peers;  ///< By id.
    /// It is a group::Process's own. Its receives are meant to stay, so none of them is given as a Wait.
    bool serves_groups = false;
};

struct Process {
    Identity identity;
    std::string silence;  ///< Why it, or one of its domains, did not answer.
    std::vector<Endpoint> endpoints;

    bool has_endpoints() const { return !endpoints.empty(); }
};

struct Report {
    std::vector<Process> processes;  ///< By user, rank and id.
};

/// An operation's tag as the MPI program wrote it. Open MPI and MPICH keep that in the low 32 bits, and
/// their own traffic, such as that of collectives, comes out negative.
inline std::int32_t mpi_tag_of(std::uint64_t tag) {
    return static_cast<std::int32_t>(tag);
}

inline bool is_mpi_any_tag(const PendingOperation& operation) {
    return (operation.ignore & 1) != 0;
}

}  // namespace braid::tools::stat
