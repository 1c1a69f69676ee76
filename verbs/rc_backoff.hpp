#pragma once

#include <optional>
#include <unordered_map>

#include "verbs/rc_handshake.hpp"
#include "verbs/ud_sender.hpp"

namespace braid::verbs {

/// The routes on which RC has lately been refused or has failed. Their copies are declined at once.
class RcBackoff {
public:
    explicit RcBackoff(UdSender& sender) : sender_(sender) {}

    /// Pauses the route. Each pause is twice as long as the last, until forget().
    void pause(driver::Route route, Time now) noexcept { extend(route, now, std::nullopt); }
    /// As pause(), but the route also stays paused until the responder answers a probe, so that no copy waits
    /// on a dead rail again.
    void pause_until_answered(driver::Route route, const Handshake& request, Time now) noexcept {
        extend(route, now, request.as(Handshake::close));
    }
    void on_answer(const Handshake& answer) noexcept;
    void forget(driver::Route route) noexcept { pauses_.erase(route); }

    /// Also sends a probe, if one is due.
    bool is_paused(driver::Route route) noexcept;

private:
    struct Pause {
        Time until{};
        Duration length{};
        std::optional<Handshake> probe{};  ///< Until it is answered.
    };

    void extend(driver::Route route, Time now, const std::optional<Handshake>& probe) noexcept;

    UdSender& sender_;
    std::unordered_map<driver::Route, Pause> pauses_;
};

}  // namespace braid::verbs
