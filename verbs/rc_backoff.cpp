#include "verbs/rc_backoff.hpp"

#include "driver/grow.hpp"
#include "verbs/rc_signalling.hpp"

namespace braid::verbs {
namespace {

using namespace std::chrono_literals;

constexpr Duration first_pause = 100ms;
constexpr Duration longest_pause = 5s;

}  // namespace

void RcBackoff::on_answer(const Handshake& answer) noexcept {
    for (auto& [route, pause] : pauses_) {
        if (pause.probe && pause.probe->is_about(answer)) pause.probe.reset();
    }
}

bool RcBackoff::is_paused(driver::Route route) noexcept {
    const auto found = pauses_.find(route);
    if (found == pauses_.end()) return false;
    Pause& pause = found->second;
    const Time now = std::chrono::steady_clock::now();
    if (now < pause.until) return true;
    if (!pause.probe) return false;
    send_handshake(sender_, route, *pause.probe);
    pause.until = now + first_pause;
    return true;
}

void RcBackoff::extend(driver::Route route, Time now, const std::optional<Handshake>& probe) noexcept {
    try_to_grow([&] {
        Pause& pause = pauses_[route];
        pause.length = std::clamp(2 * pause.length, first_pause, longest_pause);
        pause.until = now + pause.length;
        pause.probe = probe;
    });
}

}  // namespace braid::verbs
