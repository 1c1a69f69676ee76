// Braid's links ignore ICMP, which anyone can forge. But only ICMP can tell why a UDP port is silent.
#pragma once

#include <braid/address.hpp>

namespace braid::tools::ping {

enum class IcmpResult : std::uint8_t {
    silence,
    port_closed,
    prohibited,    ///< A firewall on the way said so.
    blocked_here,  ///< This host's own firewall.
    no_route,
    no_host,
};

/// Sends nothing.
bool has_route(const Address& address);

/// Sends a few empty datagrams to the address's port from an ordinary socket, and returns the ICMP error.
IcmpResult probe_icmp(const Address& address, Timeout timeout);

}  // namespace braid::tools::ping
