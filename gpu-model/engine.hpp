// The copy engine: does each piece of work late, and after the work that it must follow.
#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>

#include "gpu-model/memory.hpp"

namespace gpu_model {

using Clock = std::chrono::steady_clock;
using Lock = std::unique_lock<std::mutex>;

/// A copy, a fill, or, with no action, a point in a stream.
struct Work {
    std::function<void()> action;
    std::vector<std::shared_ptr<Work>> after;
    /// Keeps the memory that the action touches.
    std::vector<std::shared_ptr<Allocation>> uses;
    /// Its caller waits for it, so it is neither delayed nor held.
    bool is_synchronous = false;

    Clock::time_point due;
    bool is_running = false;
    bool is_done = false;
    /// An error passes on to the work that follows, until the program has seen it.
    Result result = Result::success;
    bool was_reported = false;
};

/// Everything here needs the mutex. It is released while bytes move.
class Engine {
public:
    explicit Engine(std::mutex& mutex) : mutex_(mutex) {}

    void submit(const std::shared_ptr<Work>& work, Clock::duration delay);
    /// not_ready, or how the work ended.
    Result query(Work& work, Lock& lock);
    Result wait(Work& work, Lock& lock);

    /// Makes the unfinished work that uses this memory fail. Returns whether there was any.
    bool abandon(const Allocation& allocation);

    /// When this returns, no copy is under way.
    void hold(bool on, Lock& lock);
    void fail_copies(bool on) { fails_ = on; }

private:
    /// Does all work that is due. Returns when more will be.
    Clock::time_point advance(Lock& lock);
    bool may_start(const Work& work) const;
    void run(Work& work, Lock& lock);
    [[noreturn]] void serve();

    std::mutex& mutex_;
    std::condition_variable changed_;
    /// In the order of submission.
    std::list<std::shared_ptr<Work>> pending_;
    bool has_thread_ = false;
    bool is_held_ = false;
    bool fails_ = false;
};

}  // namespace gpu_model
