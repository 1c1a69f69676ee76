#pragma once

#include <optional>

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
};

/// Half round trips, in microseconds. A percentile is empty if there are too few samples to have one.
struct Latency {
    double least;
    double median;
    std::optional<double> p99;
    std::optional<double> p999;
    double most;

    static Latency of(std::vector<Clock::duration> round_trips);
};

struct Result {
    const Test* test;
    std::uint64_t size;
    std::uint64_t iterations;
    std::uint64_t window;
    double seconds;
    std::optional<Latency> latency;

    double per_second() const { return static_cast<double>(iterations) / seconds; }
    double bytes_per_second() const { return per_second() * static_cast<double>(size); }
};

/// Leads the server through the tests. Damaged data throws, as does any other failure.
class Client {
public:
    Client(Channel& channel, const Effort& effort) : channel_(channel), effort_(effort) {}

    Result measure(const Test& test, std::uint64_t size);

    /// Lets the server go, and returns what its links carried.
    std::vector<Traffic> finish();

private:
    Result run(const Test& test, std::uint64_t size, std::uint64_t count, Check check);
    std::uint64_t window_for(const Test& test, std::uint64_t size) const;

    Channel& channel_;
    const Effort effort_;
    std::uint64_t next_number_ = 0;
    std::vector<std::byte> memory_;
};

}  // namespace braid::tools::perf
