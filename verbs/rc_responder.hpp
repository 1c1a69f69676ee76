#pragma once

#include <map>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "verbs/channel.hpp"
#include "verbs/eviction_budget.hpp"
#include "verbs/rc_handshake.hpp"
#include "verbs/registrations.hpp"
#include "verbs/ud_sender.hpp"

namespace braid::verbs {

/// This link's windows, and the RC queue pairs through which peers reach them. See rc_handshake.hpp.
class RcResponder {
public:
    /// Throws Error.
    RcResponder(const LinkPort& port, const Channel& channel, UdSender& sender, Registrations& registrations,
                std::uint32_t qkey);

    std::optional<driver::Window> expose(driver::Route route, driver::LocalBuffer buffer,
                                         driver::Access access) noexcept;
    bool revoke(const driver::Window& window, driver::Revocation why, std::uint64_t cookie) noexcept;
    bool accept_immediates(driver::Route route) noexcept;
    void disconnect(driver::Route route) noexcept;

    /// A request or a close.
    void on_handshake(const Handshake& asked) noexcept;

    /// False unless a route takes immediates or a handshake has just come.
    bool needs_poll() const noexcept { return needs_poll_; }
    /// All the immediates that had arrived when it was called, valid until the next poll().
    std::span<const driver::Immediate> poll() noexcept;
    std::size_t most_immediates() const { return immediates_.capacity(); }
    void arm() noexcept;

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
    void on_completion(const ibv_wc& completion);
    void close(Ticket ticket);
    void drop_queue_pair(Ticket ticket);
    void forget(Ticket ticket);

    const LinkPort& port_;
    UdSender& sender_;
    Registrations& registrations_;
    std::uint32_t qkey_;
    CompletionQueue completions_;  ///< Of receives: those that immediates take, and those that errors flush.
    std::unordered_map<Ticket, Initiator> initiators_;
    std::unordered_map<driver::Route, Ticket> tickets_;
    std::vector<Ticket> connected_;
    std::unordered_set<driver::Route> taking_immediates_;
    std::vector<driver::Immediate> immediates_;
    EvictionBudget evictions_;
    std::uint64_t uses_ = 0;
    bool needs_poll_ = false;

    std::uint64_t accepted_ = 0;
    std::uint64_t refused_ = 0;
    std::uint64_t evicted_ = 0;
    std::uint64_t unknown_tickets_ = 0;
    std::uint64_t immediates_received_ = 0;
};

}  // namespace braid::verbs
