// What a run finds out. The text, the JSON and the HTML are all made from this.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/perf/side.hpp"
#include "tools/perf/tests.hpp"

namespace braid::tools::perf {

struct Effort {
    /// How long to measure each size, unless there is a count of iterations.
    double seconds = 0.2;
    std::uint64_t iterations = 0;
    /// 0: the test's own.
    std::uint64_t window = 0;
    /// Whether the timed round checks every byte too. The warm-up always does.
    bool check_all = false;
    /// Whether any side's data is in GPU memory.
    bool uses_gpu = false;

    Check timed_check() const {
        if (check_all) return Check::all;
        return uses_gpu ? Check::untimed : Check::ends;
    }
    /// For each of the `streams` that one side has buffers for.
    std::uint64_t window_for(const Test& test, std::uint64_t size, std::uint64_t streams) const;
};

/// How many samples were at least `from`, and less than `to`.
struct Bucket {
    double from;
    double to;
    std::uint64_t count;
};

/// In microseconds. A percentile is empty if there are too few samples to have one.
struct Latency {
    double least;
    double median;
    std::optional<double> p99;
    std::optional<double> p999;
    double most;
    /// In rising order, without the empty buckets.
    std::vector<Bucket> histogram;

    /// Takes `part` of each round trip.
    static Latency of(std::vector<Clock::duration> round_trips, double part);
};

/// One rank's part in a round among many. Plain data, since each sends its own to rank 0.
struct Share {
    std::uint64_t sent;
    std::uint64_t received;
    std::uint64_t damaged;
    std::uint64_t packets_resent;
    double seconds;  ///< Until all that it sent had arrived.

    double per_second() const { return sent > 0 ? static_cast<double>(sent) / seconds : 0; }
};

struct Result {
    const Test* test;
    std::uint64_t size;
    std::uint64_t iterations;  ///< Of all streams together.
    std::uint64_t window;      ///< Of each stream.
    double seconds;
    std::optional<Latency> latency;
    std::vector<Share> ranks;

    double per_second() const { return static_cast<double>(iterations) / seconds; }
    double bytes_per_second() const { return per_second() * static_cast<double>(size); }
    /// Jain's index of the senders' rates: 1 if all are equal, and 1/n if one has everything.
    double fairness() const;
    std::uint64_t packets_resent() const;
};

/// Throws, unless `damaged` is zero.
void require_intact(std::uint64_t damaged, const Test& test, std::uint64_t size);

struct Report {
    std::string transport;
    std::string started;  ///< In UTC, as in ISO 8601.
    Effort effort;
    std::vector<Result> results;
    std::vector<Side> sides;
    /// Those of `all` that cannot use GPU memory.
    std::vector<std::string_view> skipped_tests;

    /// The results, cut wherever the test changes.
    std::vector<std::span<const Result>> by_test() const;
};

}  // namespace braid::tools::perf
