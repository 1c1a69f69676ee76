// IP addresses, as the udp and dpdk links see them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "driver/locator.hpp"

namespace braid::driver::ip {

struct Host {
    std::uint8_t version = 0;              ///< 4 or 6; zero if this is no address.
    std::array<std::uint8_t, 16> bytes{};  ///< In network order. IPv4 leaves the last twelve zero.

    bool is_any() const;
    bool is_loopback() const;
    bool is_link_local() const;
    /// False for what names no single host: zeros, multicast and broadcast.
    bool is_unicast() const;

    bool operator==(const Host&) const = default;
};

/// An address, and how many of its leading bits its neighbours share.
struct Subnet {
    Host host{};
    unsigned prefix = 0;

    bool contains(const Host& other) const;

    bool operator==(const Subnet&) const = default;
};

/// The IP and UDP headers in front of a datagram.
constexpr std::uint32_t header_size(std::uint8_t version) {
    return version == 6 ? 48 : 28;
}

/// The version is zero unless the locator is a valid one of Family::ip.
Host host_of(const Locator& locator);
std::uint16_t port_of(const Locator& locator);
Locator make_locator(const Host& host, std::uint16_t port);

/// Whether listening there means a given port on every address of the host.
inline bool is_wildcard(const Locator& listen) {
    return port_of(listen) != 0 && host_of(listen).is_any();
}

/// Link::affinity() for a link with this address.
int affinity(const Subnet& own, const Locator& remote);

std::string to_string(const Host& host);
std::string to_string(const Subnet& subnet);
std::optional<Host> parse_host(std::string_view text);
/// "10.1.0.0/16" or "fd00::/64". The bits after the prefix are kept.
std::optional<Subnet> parse_subnet(std::string_view text);

}  // namespace braid::driver::ip
