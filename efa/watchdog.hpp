#pragma once

#include <chrono>
#include <cstdint>
#include <utility>

#include "driver/log.hpp"
#include "efa/plan.hpp"
#include "verbs/port_events.hpp"

namespace braid::driver::efa {

/// Notices a device that has died, and so completes nothing: by its asynchronous event, or else by a long
/// silence. Asking the kernel costs a system call, so it asks only while no request succeeds.
class Watchdog {
public:
    static constexpr Duration interval = std::chrono::milliseconds(250);

    /// Throws Error.
    Watchdog(const verbs::Context& context, const Plan& plan)
        : context_(context),
          port_(context, only_port),
          ends_every_request_(plan.mode == Mode::ud || plan.can_limit_rnr) {}

    /// Call this while requests are outstanding, with the link's totals of completed requests.
    void check(std::uint64_t successes, std::uint64_t failures) noexcept {
        const Time now = std::chrono::steady_clock::now();
        if (now < next_check_) return;
        next_check_ = now + interval;
        const bool has_succeeded = std::exchange(successes_, successes) != successes;
        const bool has_failed = std::exchange(failures_, failures) != failures;
        if (!has_succeeded) port_.check();
        if (is_dead() || !ends_every_request_) return;
        silent_checks_ = has_succeeded || has_failed ? 0 : silent_checks_ + 1;
        if (!is_dead()) return;
        logf(LogLevel::error, "{}: it has completed nothing for {} s, and is taken for dead; see dmesg",
             context_.label(), longest_silence.count());
    }

    bool is_dead() const noexcept {
        return port_.latest() == verbs::Health::dead || silent_checks_ == longest_silence / interval;
    }

private:
    /// Far longer than a device tries to reach a silent peer, and within the default peer timeout.
    static constexpr std::chrono::seconds longest_silence{25};

    const verbs::Context& context_;
    verbs::PortEvents port_;
    bool ends_every_request_;  ///< False if the device retries for ever while a receiver is not ready.
    Time next_check_{};
    std::uint64_t successes_ = UINT64_MAX;
    std::uint64_t failures_ = 0;
    /// A count and not a time, so that a pause of this process is not taken for a dead device.
    std::int64_t silent_checks_ = 0;
};

}  // namespace braid::driver::efa
