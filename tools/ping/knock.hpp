// Braid's links ignore ICMP, which anyone can forge. But when a port is silent, ICMP is the only witness.
#pragma once

#include <braid/address.hpp>

namespace braid::tools::ping {

enum class Knock : std::uint8_t {
    silence,
    port_closed,
    prohibited,    ///< A firewall on the way said so.
    blocked_here,  ///< This host's own firewall.
    no_route,
    no_host,
};

/// Sends a few empty datagrams to the address's port from an ordinary socket, and tells what came of it.
Knock knock(const Address& address, Timeout patience);

}  // namespace braid::tools::ping
