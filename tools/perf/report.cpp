#include "tools/perf/report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "tools/sizes.hpp"

namespace braid::tools::perf {
namespace {

/// Each slot of a window has its own buffer, so that its data can be checked.
constexpr std::uint64_t default_window_bytes = 16 << 20;
/// Each is 6% wider than the one before.
constexpr double buckets_per_decade = 40;

double bucket_edge(int index) {
    const double picoseconds = std::round(std::pow(10, 3 + index / buckets_per_decade));
    return picoseconds / 1e6;
}

}  // namespace

std::uint64_t Effort::window_for(const Test& test, std::uint64_t size, std::uint64_t streams) const {
    if (test.is_latency()) return 1;
    const std::uint64_t bytes = std::max<std::uint64_t>(size, 1);
    const std::uint64_t modest =
        std::clamp<std::uint64_t>(default_window_bytes / (bytes * streams), 2, test.default_window);
    const std::uint64_t most = std::max<std::uint64_t>(2 * max_size / (bytes * streams), 1);
    return std::min(window > 0 ? window : modest, most);
}

Latency Latency::of(std::vector<Clock::duration> round_trips, double part) {
    std::ranges::sort(round_trips);
    const std::size_t count = round_trips.size();
    const auto sample = [&](std::size_t index) {
        return std::chrono::duration<double, std::micro>(round_trips[index]).count() * part;
    };
    // By nearest rank: the sample that at most one in `one_in` exceeds.
    const auto tail = [&](std::size_t one_in) {
        return count >= one_in ? std::optional(sample(count - count / one_in - 1)) : std::nullopt;
    };
    Latency latency{sample(0), sample((count - 1) / 2), tail(100), tail(1000), sample(count - 1)};

    std::size_t next = 0;
    for (int index = 0; next < count; ++index) {
        Bucket bucket{bucket_edge(index), bucket_edge(index + 1), 0};
        for (; next < count && sample(next) < bucket.to; ++next) ++bucket.count;
        if (bucket.count > 0) latency.histogram.push_back(bucket);
    }
    return latency;
}

double Result::fairness() const {
    double senders = 0;
    double sum = 0;
    double squares = 0;
    for (const Share& share : ranks) {
        senders += share.sent > 0 ? 1 : 0;
        sum += share.per_second();
        squares += share.per_second() * share.per_second();
    }
    return squares > 0 ? std::min(sum * sum / (senders * squares), 1.0) : 1;
}

std::uint64_t Result::packets_resent() const {
    std::uint64_t packets = 0;
    for (const Share& share : ranks) packets += share.packets_resent;
    return packets;
}

void require_intact(std::uint64_t damaged, const Test& test, std::uint64_t size) {
    if (damaged == 0) return;
    throw std::runtime_error(fmt::format("the data check failed: {} damaged in the {} test at {}", damaged,
                                         test.name, format_size(size)));
}

std::vector<std::span<const Result>> Report::by_test() const {
    std::vector<std::span<const Result>> runs;
    for (auto first = results.begin(); first != results.end();) {
        const auto is_other = [&](const Result& result) { return result.test != first->test; };
        const auto end = std::find_if(first, results.end(), is_other);
        runs.emplace_back(first, end);
        first = end;
    }
    return runs;
}

}  // namespace braid::tools::perf
