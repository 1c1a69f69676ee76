// Keeping a host's UDP ports within the range that its firewall admits.
//
// A receiving port belongs to one endpoint. Nothing is read from a source port, so all links of a host share
// the same few, at the top of the range.
#pragma once

#include <optional>
#include <vector>

#include "driver/driver.hpp"
#include "driver/udp/socket.hpp"

namespace braid::driver::udp {

struct PortRange {
    std::uint16_t low = 0;
    std::uint16_t high = 0;  ///< Part of the range.

    std::uint32_t size() const { return high - low + 1; }
};

/// The option `ports`, or else BRAID_PORTS. Throws Error.
std::optional<PortRange> port_range(const DeviceSpec& spec);

/// How many of the `wanted` source ports the range can spare. With none, a link sends from a receiving port.
std::uint32_t spare_ports(const std::optional<PortRange>& range, std::uint32_t wanted);

/// Binds it to the address; to a free port of the range if the address has no port. Throws Error.
Socket bind_to_receive(Socket socket, const SocketAddress& address, const std::optional<PortRange>& range);

/// At most `wanted` sockets that only send, each from another port. Throws Error.
std::vector<Socket> source_sockets(const SocketAddress& address, const std::optional<PortRange>& range,
                                   std::uint32_t wanted);

}  // namespace braid::driver::udp
