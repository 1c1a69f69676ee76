#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "verbs/rc_handshake.hpp"
#include "verbs/registrations.hpp"
#include "verbs/ud_sender.hpp"

namespace braid::verbs {

/// This link's windows, and the RC queue pairs through which peers reach them. See rc_handshake.hpp.
class RcResponder {
public:
    /// Throws Error.
    RcResponder(const HcaPort& port, UdSender& sender, Registrations& registrations);

    std::optional<driver::Window> expose(driver::Route route, driver::LocalBuffer buffer,
                                         driver::Access access) noexcept;
    bool revoke(const driver::Window& window, driver::Revocation why, std::uint64_t cookie) noexcept;
    void disconnect(driver::Route route) noexcept;

    void on_request(const Handshake& request) noexcept;

    void add_counters(std::map<std::string, std::uint64_t>& counters) const;

private:
    /// A route that has an open window or a queue pair. With no window it is idle, and may be evicted.
    struct Initiator {
        driver::Route route = 0;
        std::uint32_t windows = 0;
        std::uint64_t last_use = 0;
        QueuePair pair{};
        std::optional<Handshake> answer{};  ///< To its latest request, to repeat if that comes again.
    };

    Ticket ticket_for(driver::Route route);
    Handshake admit(Initiator& initiator, const Handshake& request);
    bool make_room();
    void drop_queue_pair(Ticket ticket);
    void forget(Ticket ticket);

    const HcaPort& port_;
    UdSender& sender_;
    Registrations& registrations_;
    CompletionQueue completions_;  ///< Stays empty: RDMA completes at the initiator alone.
    std::unordered_map<Ticket, Initiator> initiators_;
    std::unordered_map<driver::Route, Ticket> tickets_;
    std::vector<Ticket> connected_;
    std::uint64_t uses_ = 0;

    std::uint64_t accepted_ = 0;
    std::uint64_t refused_ = 0;
    std::uint64_t evicted_ = 0;
    std::uint64_t unknown_tickets_ = 0;
};

}  // namespace braid::verbs
