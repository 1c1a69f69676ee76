#include "tests/sim/world.hpp"

#include <algorithm>

namespace braid::sim {

void World::at(Time time, std::function<void()> action, std::weak_ptr<void> owner) {
    if (free_tasks_.empty()) {
        free_tasks_.push_back(tasks_.size());
        tasks_.emplace_back();
    }
    const std::size_t task = free_tasks_.back();
    free_tasks_.pop_back();
    tasks_[task] = {std::move(action), std::move(owner)};
    events_.push_back({std::max(time, now_), events_made_++, task});
    std::push_heap(events_.begin(), events_.end(), std::greater{});
}

void World::run_next() {
    std::pop_heap(events_.begin(), events_.end(), std::greater{});
    const Event event = events_.back();
    events_.pop_back();
    const Task task = std::move(tasks_[event.task]);
    free_tasks_.push_back(event.task);
    now_ = event.time;
    if (!task.owner.expired()) task.action();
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
        run_next();
    }
    return true;
}

void World::run_for(Duration duration) {
    run_until([] { return false; }, duration);
}

}  // namespace braid::sim
