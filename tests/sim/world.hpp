// The virtual clock and the events that move it.
#pragma once

#include <fmt/core.h>

#include <functional>
#include <memory>
#include <vector>

#include "driver/time.hpp"
#include "tests/sim/random.hpp"
#include "tests/sim/seeds.hpp"

namespace braid::sim {

using namespace std::chrono_literals;

constexpr double microseconds(Duration duration) {
    return std::chrono::duration<double, std::micro>(duration).count();
}

class World {
public:
    explicit World(std::uint64_t seed) : random_(Random(seed).next()) {}

    Time now() const { return now_; }
    Duration elapsed() const { return now_ - start; }
    Random& random() { return random_; }

    /// Events of one instant run in the order in which they were made.
    void at(Time time, std::function<void()> action) { at(time, std::move(action), lifetime_); }
    /// The event is void once its owner is gone.
    void at(Time time, std::function<void()> action, std::weak_ptr<void> owner);
    void in(Duration delay, std::function<void()> action) { at(now_ + delay, std::move(action)); }

    /// False if the limit passes first, or the test has failed.
    bool run_until(const std::function<bool()>& done, Duration limit = 10s);
    void run_for(Duration duration);

    template <class... Args>
    void trace(fmt::format_string<Args...> format, Args&&... args) const {
        if (!tracing()) return;
        fmt::print("{:12.3f} {}\n", microseconds(elapsed()),
                   fmt::format(format, std::forward<Args>(args)...));
    }

private:
    static constexpr Time start{1000s};

    struct Event {
        Time time;
        std::uint64_t order = 0;
        std::size_t task = 0;

        bool operator>(const Event& other) const {
            return time != other.time ? time > other.time : order > other.order;
        }
    };

    /// Apart from its event, so that the heap moves little.
    struct Task {
        std::function<void()> action;
        std::weak_ptr<void> owner;
    };

    void run_next();

    Time now_ = start;
    Random random_;
    std::vector<Event> events_;  ///< A heap, earliest first.
    std::vector<Task> tasks_;
    std::vector<std::size_t> free_tasks_;
    std::uint64_t events_made_ = 0;
    std::shared_ptr<bool> lifetime_ = std::make_shared<bool>();
};

/// Makes events that are void once their maker is gone.
class Agenda {
public:
    explicit Agenda(World& world) : world_(world) {}

    void at(Time time, std::function<void()> action) { world_.at(time, std::move(action), alive_); }
    void in(Duration delay, std::function<void()> action) { at(world_.now() + delay, std::move(action)); }

private:
    World& world_;
    std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace braid::sim
