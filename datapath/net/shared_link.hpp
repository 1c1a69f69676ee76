#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "datapath/net/connector.hpp"
#include "driver/socket_watcher.hpp"

namespace braid::net {

/// A link of the domain, and the endpoints that use it.
struct SharedLink {
    struct User {
        std::uint64_t key = 0;  ///< The endpoint's UDP port on a link of Family::ip, else its incarnation.
        Connector* connector = nullptr;
    };

    bool has_ports() const { return traits.locator.family == driver::Family::ip; }
    bool is_reliable() const { return traits.reliability == driver::Reliability::reliable; }

    /// Whether a poll is known to find nothing.
    bool is_quiet() const { return watcher != nullptr && !watcher->has_fired(); }

    /// The endpoint that a datagram without a live token is for. If there is none, it is the first user,
    /// which refuses and counts the datagram.
    Connector& user_for(const driver::Incoming& datagram, std::uint64_t incarnation = 0) const {
        const std::uint64_t wanted = has_ports() ? datagram.port : incarnation;
        const auto found = std::ranges::lower_bound(users, wanted, {}, &User::key);
        return *(found != users.end() && found->key == wanted ? *found : users.front()).connector;
    }

    std::string key;  ///< See driver::LinkChoice.
    std::unique_ptr<driver::Link> link;
    driver::Traits traits;
    packet::ReceiveWindow receive_window{traits};
    std::vector<User> users{};  ///< Sorted by key.
    std::uint32_t routes = 0;
    std::uint32_t inbound = 0;
    packet::FlowBudget flows{routes};
    std::optional<driver::Route> loopback{};  ///< Counted in `routes`.
    bool has_logged_version = false;
    const driver::SocketWatcher* watcher = nullptr;  ///< From Link::watch(), until it has fired.
    std::uint32_t local_work = 0;                    ///< Busy passes of shm since this link had events.
};

}  // namespace braid::net
