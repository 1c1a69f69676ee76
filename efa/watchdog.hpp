#pragma once

#include <chrono>
#include <cstdint>
#include <utility>

#include "efa/plan.hpp"
#include "verbs/port_events.hpp"

namespace braid::driver::efa {

/// Notices a device that has died, and so completes nothing. Asking the kernel costs a system call, so it
/// asks only while requests are outstanding and none succeeds.
class Watchdog {
public:
    static constexpr Duration interval = std::chrono::milliseconds(250);

    /// Throws Error.
    explicit Watchdog(const verbs::Context& context) : port_(context, only_port) {}

    /// For a link that has requests outstanding. `successes` counts those that have ever succeeded.
    void look(std::uint64_t successes) noexcept {
        const Time now = std::chrono::steady_clock::now();
        if (now < next_look_) return;
        next_look_ = now + interval;
        if (std::exchange(successes_, successes) == successes) port_.check();
    }

    bool is_dead() const noexcept { return port_.latest() == verbs::Health::dead; }

private:
    verbs::PortEvents port_;
    Time next_look_{};
    std::uint64_t successes_ = UINT64_MAX;
};

}  // namespace braid::driver::efa
