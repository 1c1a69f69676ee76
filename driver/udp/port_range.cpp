#include "driver/udp/port_range.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "driver/ip/address.hpp"
#include "driver/options.hpp"
#include "driver/placement.hpp"
#include "driver/text.hpp"

namespace braid::driver::udp {
namespace {

constexpr const char* valid_range = "LOW-HIGH, two ports from 1 to 65535 in that order, such as 7000-7199";

/// This many ports are left for receiving even if the launcher reports fewer ranks, or there is none.
constexpr std::uint32_t least_receiving_ports = 64;
/// Of the other ports, one in this many may be a source port.
constexpr std::uint32_t ports_per_source_port = 4;

std::optional<PortRange> parse_range(std::string_view text) {
    const std::vector<std::string_view> ends = split(text, '-');
    const std::uint64_t low = parse_number(ends.front()).value_or(0);
    const std::uint64_t high = parse_number(ends.back()).value_or(0);
    if (ends.size() > 2 || low == 0 || high < low || high > UINT16_MAX) return std::nullopt;
    return PortRange{static_cast<std::uint16_t>(low), static_cast<std::uint16_t>(high)};
}

/// The ports that may be source ports come last. The random start keeps the search short on a busy host.
Socket bind_in_range(Socket socket, const SocketAddress& address, const PortRange& range) {
    const std::uint32_t preferred = range.size() - spare_ports(range, max_paths);
    const std::uint32_t start = this_process().random % preferred;
    for (std::uint32_t tried = 0; tried < range.size(); ++tried) {
        const std::uint32_t offset = tried < preferred ? (start + tried) % preferred : tried;
        if (try_bind(socket, address.with_port(range.low + offset))) return socket;
    }
    throw Error(
        Status::address_in_use,
        fmt::format("all UDP ports from {} to {} are in use on {}, and each endpoint needs one; widen "
                    "the range in BRAID_PORTS or +ports. `ss -ulpn` shows who has them",
                    range.low, range.high, to_string(ip::host_of(address.locator()))));
}

}  // namespace

std::optional<PortRange> port_range(const DeviceSpec& spec) {
    if (spec.options.contains("ports")) {
        const std::optional<PortRange> range = parse_range(spec.options.at("ports"));
        if (!range) refuse_option(spec, "ports", valid_range);
        return range;
    }
    const std::string setting = environment("BRAID_PORTS");
    if (trim(setting).empty()) return std::nullopt;
    if (const std::optional<PortRange> range = parse_range(setting)) return range;
    throw Error(Status::invalid_argument, fmt::format("BRAID_PORTS is '{}'; give {}", setting, valid_range));
}

std::uint32_t spare_ports(const std::optional<PortRange>& range, std::uint32_t wanted) {
    if (!range) return wanted;
    const std::size_t kept = std::max<std::size_t>(least_receiving_ports, this_process().rank.position.count);
    if (range->size() <= kept) return 0;
    return std::min<std::uint32_t>(wanted, (range->size() - kept) / ports_per_source_port);
}

Socket bind_to_receive(Socket socket, const SocketAddress& address, const std::optional<PortRange>& range) {
    if (range) prepare_to_send(socket);  // The link may get no source port.
    if (range && ip::port_of(address.locator()) == 0)
        return bind_in_range(std::move(socket), address, *range);
    return bind_to(std::move(socket), address);
}

std::vector<Socket> source_sockets(const SocketAddress& address, const std::optional<PortRange>& range,
                                   std::uint32_t wanted) {
    std::vector<Socket> sockets;
    for (std::uint32_t i = 0; i < spare_ports(range, max_paths) && sockets.size() < wanted; ++i) {
        Socket socket = range ? new_socket(address) : bound_socket(address);
        if (range) {
            // Receiving sockets do not set this, so none of them shares its port.
            set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
            if (!try_bind(socket, address.with_port(range->high - i))) continue;
        }
        prepare_to_send(socket);
        set_option(socket, SOL_SOCKET, SO_RCVBUF, 0);
        sockets.push_back(std::move(socket));
    }
    return sockets;
}

}  // namespace braid::driver::udp
