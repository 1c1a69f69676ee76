#pragma once

#include <map>

#include <braid/inspect.hpp>

#include "tools/stat/report.hpp"

namespace braid::tools::stat {

/// Asks processes for their statistics, and compares each answer with the one before.
class Monitor {
public:
    /// Watches `roots` and their descendants, or all processes if there are none. Throws if a root leads to
    /// no process that could be asked.
    Monitor(std::vector<int> roots, Timeout timeout);

    Report sample();

private:
    using Clock = std::chrono::steady_clock;

    struct Answer {
        Identity identity;
        Inspection inspection;
    };

    /// What is remembered of an endpoint.
    struct History {
        EndpointSnapshot snapshot;
        std::map<std::uint64_t, Clock::time_point> first_seen;  ///< Pending operations, by serial.
    };

    bool is_watched(int pid) const;
    std::vector<Answer> ask(const std::vector<int>& pids);
    void meet_other_ranks(const std::vector<int>& pids);
    Endpoint compare(History& now, const History& before) const;
    std::optional<Identity> owner_of(const Address& address) const;

    const std::vector<int> roots_;
    const Timeout timeout_;
    // Both by the endpoint's address, as text.
    std::map<std::string, History> histories_;
    std::map<std::string, Identity> owners_;
};

}  // namespace braid::tools::stat
