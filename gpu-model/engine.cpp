#include "gpu-model/engine.hpp"

#include <algorithm>

namespace gpu_model {
namespace {

constexpr Clock::time_point never = Clock::time_point::max();

bool is_asynchronous_copy(const Work& work) {
    return work.action && !work.is_synchronous;
}

void sleep_until(Clock::time_point time, std::condition_variable& changed, Lock& lock) {
    if (time == never) return changed.wait(lock);
    changed.wait_until(lock, time);
}

}  // namespace

void Engine::submit(const std::shared_ptr<Work>& work, Clock::duration delay) {
    if (!has_thread_) start_thread("gpu-model", [this] { serve(); });
    has_thread_ = true;
    if (is_asynchronous_copy(*work)) work->due = Clock::now() + delay;
    if (work->action && fails_) work->result = Result::illegal_address;
    pending_.push_back(work);
    if (!work->is_synchronous) changed_.notify_all();
}

// Callers do the work that is due themselves, since a program that spins may starve the engine's thread.
Result Engine::query(Work& work, Lock& lock) {
    if (!work.is_done) advance(lock);
    if (!work.is_done) return Result::not_ready;
    work.was_reported = true;
    return work.result;
}

Result Engine::wait(Work& work, Lock& lock) {
    while (!work.is_done) {
        const Clock::time_point next = advance(lock);
        if (!work.is_done) sleep_until(next, changed_, lock);
    }
    return query(work, lock);
}

bool Engine::abandon(const Allocation& allocation) {
    bool found = false;
    for (const auto& work : pending_) {
        if (std::ranges::none_of(work->uses, [&](const auto& used) { return used.get() == &allocation; }))
            continue;
        work->result = Result::illegal_address;
        found = true;
    }
    return found;
}

void Engine::hold(bool on, Lock& lock) {
    is_held_ = on;
    changed_.notify_all();
    const auto is_running = [](const auto& work) { return work->is_running; };
    if (on) changed_.wait(lock, [&] { return std::ranges::none_of(pending_, is_running); });
}

bool Engine::may_start(const Work& work) const {
    if (work.is_running || (is_held_ && is_asynchronous_copy(work))) return false;
    return std::ranges::all_of(work.after, [](const auto& earlier) { return earlier->is_done; });
}

Clock::time_point Engine::advance(Lock& lock) {
    const Clock::time_point now = Clock::now();
    Clock::time_point next = never;
    for (auto entry = pending_.begin(); entry != pending_.end();) {
        Work& work = **entry;
        const bool is_ready = may_start(work);
        if (is_ready && work.due <= now) {
            run(work, lock);
            pending_.erase(entry);
            changed_.notify_all();
            entry = pending_.begin();
            next = never;
            continue;
        }
        if (is_ready) next = std::min(next, work.due);
        ++entry;
    }
    return next;
}

void Engine::run(Work& work, Lock& lock) {
    for (const auto& earlier : work.after) {
        if (earlier->result != Result::success && !earlier->was_reported) work.result = earlier->result;
    }
    if (work.action && fails_) work.result = Result::illegal_address;
    if (work.action && work.result == Result::success) {
        work.is_running = true;
        lock.unlock();
        work.action();
        lock.lock();
        work.is_running = false;
    }
    work.is_done = true;
    work.action = nullptr;
    work.after.clear();
    work.uses.clear();
}

void Engine::serve() {
    Lock lock(mutex_);
    for (;;) sleep_until(advance(lock), changed_, lock);
}

}  // namespace gpu_model
