// Starts and ends the workers' processes. Its own process must not open Braid.
#pragma once

#include <sys/types.h>

#include <functional>

#include "tests/chaos/journal.hpp"
#include "tests/chaos/random.hpp"

namespace braid::test::chaos {

class Crew {
public:
    Crew(Journal& journal, Random& random) : journal_(journal), random_(random) {}
    Crew(const Crew&) = delete;
    Crew& operator=(const Crew&) = delete;
    ~Crew();

    /// Returns when the new worker is open. Its process calls `prepare` first.
    void start(std::size_t place, const std::function<void()>& prepare = [] {});
    void kill(std::size_t place);
    void close(std::size_t place);

    pid_t pid(std::size_t place) const { return pids_[place]; }
    WorkerId started() const { return started_; }

    /// Whether the condition came to hold in time. Throws if a worker ends that was not told to.
    bool await(const std::function<bool()>& condition);

private:
    WorkerState& state(std::size_t place) { return journal_.workers[journal_.worker_at[place]]; }
    void reap(std::size_t place);

    Journal& journal_;
    Random& random_;
    WorkerId started_ = 0;
    std::array<pid_t, place_count> pids_{};
};

}  // namespace braid::test::chaos
