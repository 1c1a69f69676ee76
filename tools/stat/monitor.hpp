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

    /// A user and an endpoint's address. A process can claim any address, but only among its user's.
    using Key = std::pair<std::uint32_t, std::string>;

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
    Endpoint compare(History& now, const History& before, std::uint32_t uid) const;
    std::optional<Identity> owner_of(std::uint32_t uid, const Address& address) const;

    const std::vector<int> roots_;
    const Timeout timeout_;
    std::map<Key, History> histories_;
    std::map<Key, Identity> owners_;
};

}  // namespace braid::tools::stat
