#include "tools/perf/client.hpp"

#include <algorithm>

namespace braid::tools::perf {
namespace {

/// Every round trip's time is kept.
constexpr std::uint64_t most_round_trips = 20'000'000;

}  // namespace

Result Client::measure(const Test& test, std::uint64_t size) {
    std::uint64_t count = std::max<std::uint64_t>(effort_.window_for(test, size, test.directions()), 2);
    Result result = run(test, size, count, Check::all);
    const Check check = effort_.timed_check();
    const std::uint64_t most = test.is_latency() ? most_round_trips : UINT32_MAX;
    if (effort_.iterations > 0) return run(test, size, std::min(effort_.iterations, most), check);

    // Short rounds estimate the rate, and the last one takes about the time asked for.
    do {
        const double growth = std::min(effort_.seconds / result.seconds, 16.0);
        const auto wanted = static_cast<std::uint64_t>(static_cast<double>(count) * growth);
        count = std::max(std::min(wanted, most), count + 1);
        result = run(test, size, count, check);
    } while (result.seconds < 0.7 * effort_.seconds && count < most);
    return result;
}

Result Client::run(const Test& test, std::uint64_t size, std::uint64_t count, Check check) {
    const std::uint64_t window = effort_.window_for(test, size, test.directions());
    const Plan plan{test.index(), check, size, count, window * test.directions(), next_number_};
    next_number_ += 2 * (count + plan.window);

    Round round(channel_, plan, memory_, Role::client);
    channel_.tell(plan);
    test.client(round);
    round.drain();
    std::uint64_t damaged = round.damaged + channel_.hear<std::uint64_t>();
    const std::chrono::duration<double> elapsed = Clock::now() - round.start;
    damaged += round.count_damaged_slots() + channel_.hear<std::uint64_t>();
    require_intact(damaged, test, size);

    Result result{&test, size, test.kind == Kind::two_streams ? 2 * count : count, window, elapsed.count()};
    if (test.is_latency()) {
        result.latency = Latency::of(std::move(round.round_trips), test.kind == Kind::ping_pong ? 0.5 : 1);
    }
    return result;
}

}  // namespace braid::tools::perf
