#include "tools/perf/client.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "tools/sizes.hpp"

namespace braid::tools::perf {
namespace {

/// Each slot of a window has its own buffer, so that its data can be checked.
constexpr std::uint64_t default_window_bytes = 16 << 20;
/// Every round trip's time is kept.
constexpr std::uint64_t most_round_trips = 20'000'000;

}  // namespace

Latency Latency::of(std::vector<Clock::duration> round_trips) {
    std::ranges::sort(round_trips);
    const std::size_t count = round_trips.size();
    const auto half = [&](std::size_t index) {
        return std::chrono::duration<double, std::micro>(round_trips[index]).count() / 2;
    };
    // By nearest rank: the sample that at most one in `one_in` exceeds.
    const auto tail = [&](std::size_t one_in) {
        return count >= one_in ? std::optional(half(count - count / one_in - 1)) : std::nullopt;
    };
    return {half(0), half((count - 1) / 2), tail(100), tail(1000), half(count - 1)};
}

std::uint64_t Client::window_for(const Test& test, std::uint64_t size) const {
    if (test.times_round_trips()) return 2;
    size = std::max<std::uint64_t>(size, 1);
    if (effort_.window > 0) return std::min(effort_.window, 2 * max_size / size);
    return std::clamp<std::uint64_t>(default_window_bytes / size, 2, test.default_window);
}

Result Client::measure(const Test& test, std::uint64_t size) {
    Result result = run(test, size, window_for(test, size), Check::all);
    const Check check = effort_.check_all ? Check::all : Check::ends;
    const std::uint64_t most = test.times_round_trips() ? most_round_trips : UINT32_MAX;
    if (effort_.iterations > 0) return run(test, size, std::min(effort_.iterations, most), check);

    // Short rounds find the pace, and the last one takes about the time asked for.
    do {
        const auto wanted = static_cast<std::uint64_t>(result.per_second() * effort_.seconds);
        const std::uint64_t count = std::min({wanted, 16 * result.iterations, most});
        result = run(test, size, std::max(count, result.iterations + 1), check);
    } while (result.seconds < 0.7 * effort_.seconds && result.iterations < most);
    return result;
}

Result Client::run(const Test& test, std::uint64_t size, std::uint64_t count, Check check) {
    const auto index = static_cast<std::uint32_t>(&test - all_tests().data());
    const Plan plan{index, check, size, count, window_for(test, size), next_number_};
    next_number_ += 2 * count + plan.window;

    Round round(channel_, plan, memory_);
    channel_.tell(plan);
    test.client(round);
    round.drain();
    const std::uint64_t damaged = round.damaged + channel_.hear<std::uint64_t>();
    const std::chrono::duration<double> elapsed = Clock::now() - round.start;
    if (damaged > 0) {
        throw std::runtime_error(fmt::format("the data check failed: {} damaged in the {} test at {}",
                                             damaged, test.name, format_size(size)));
    }

    Result result{&test, size, count, plan.window, elapsed.count()};
    if (test.times_round_trips()) result.latency = Latency::of(std::move(round.round_trips));
    return result;
}

std::vector<Traffic> Client::finish() {
    channel_.tell(Plan{.test = end_of_tests});
    std::vector<Traffic> links;
    for (auto left = channel_.hear<std::uint64_t>(); left > 0; --left) {
        links.push_back(channel_.hear<Traffic>());
        links.back().device[sizeof Traffic::device - 1] = '\0';
    }
    return links;
}

}  // namespace braid::tools::perf
