#include "tests/sim/world.hpp"

#include <algorithm>

namespace braid::sim {

void World::at(Time time, std::function<void()> action) {
    events_.push_back({std::max(time, now_), events_made_++, std::move(action)});
    std::ranges::push_heap(events_, [](const Event& a, const Event& b) { return a > b; });
}

bool World::run_until(const std::function<bool()>& done, Duration limit) {
    constexpr std::uint64_t events_between_failure_checks = 1024;
    const Time end = after(now_, limit);
    for (std::uint64_t count = 1; !done(); ++count) {
        if (events_.empty() || events_.front().time > end) {
            if (check(end != never, "a wait without a timeout can never end")) now_ = std::max(now_, end);
            return false;
        }
        if (count % events_between_failure_checks == 0 && has_failed()) return false;

        std::ranges::pop_heap(events_, [](const Event& a, const Event& b) { return a > b; });
        const Event event = std::move(events_.back());
        events_.pop_back();
        now_ = event.time;
        event.action();
    }
    return true;
}

void World::run_for(Duration duration) {
    run_until([] { return false; }, duration);
}

}  // namespace braid::sim
