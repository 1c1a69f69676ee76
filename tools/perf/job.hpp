// The ranks of a launcher. Rank 0 leads, and the others carry out its plans.
#pragma once

#include <deque>

#include "tools/perf.hpp"
#include "tools/perf/client.hpp"
#include "tools/perf/flows.hpp"

namespace braid::tools::perf {

/// Every failure throws. The other ranks then find this one closed.
class Job {
public:
    Job(const Settings& settings, const PerfOptions& options);

    std::size_t rank() const { return rank_; }
    std::size_t size() const { return channels_.size(); }

    // Rank 0 calls these.
    const Effort& effort() const { return effort_; }
    /// A test for a pair runs between ranks 0 and 1, while the others sleep.
    Result measure(const Test& test, std::uint64_t size);
    /// Ends the others' follow(), and returns all sides by rank.
    std::vector<Side> finish();

    /// For every other rank.
    void follow();

private:
    using Seconds = std::chrono::duration<double>;

    Result lead(const Test& test, std::uint64_t size, std::uint64_t count, Check check, Seconds limit);
    Flows prepare(const Plan& plan);
    Share run(Flows& flows, Seconds limit);
    std::uint64_t packets_resent() const;
    Side own_side() const;

    const Settings settings_;
    const bool sleep_;
    Effort effort_;
    std::deque<Workspace> memory_;  ///< For each stream. It outlives the endpoint.
    SharedEndpoint shared_;
    std::size_t rank_ = 0;
    std::deque<BraidChannel> channels_;  ///< By rank. This rank's own is never used.
    std::optional<Client> pair_;
    std::uint64_t rounds_ = 0;
};

}  // namespace braid::tools::perf
