#include "driver/ip/address.hpp"

#include <arpa/inet.h>

#include <algorithm>

#include "driver/text.hpp"

namespace braid::driver::ip {
namespace {

constexpr std::size_t port_at = 2;
constexpr std::size_t host_at = 4;

constexpr std::size_t size_of(std::uint8_t version) {
    return version == 6 ? 16 : 4;
}

}  // namespace

bool Host::is_any() const {
    return bytes == decltype(bytes){};
}

bool Host::is_loopback() const {
    constexpr decltype(bytes) v6_loopback = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1};
    return version == 6 ? bytes == v6_loopback : bytes[0] == 127;
}

bool Host::is_link_local() const {
    return version == 6 ? bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80 : bytes[0] == 169 && bytes[1] == 254;
}

bool Host::is_unicast() const {
    if (version == 6) return !is_any() && bytes[0] != 0xff;
    const bool is_multicast = (bytes[0] & 0xf0) == 0xe0;
    return version == 4 && bytes[0] != 0 && bytes[0] != 255 && !is_multicast;
}

bool Subnet::contains(const Host& other) const {
    if (other.version != host.version) return false;
    const unsigned whole = prefix / 8;
    const unsigned odd_bits = prefix % 8;
    if (!std::equal(host.bytes.begin(), host.bytes.begin() + whole, other.bytes.begin())) return false;
    return odd_bits == 0 || (host.bytes[whole] ^ other.bytes[whole]) >> (8 - odd_bits) == 0;
}

Host host_of(const Locator& locator) {
    if (locator.family != Family::ip || (locator.bytes[0] != 4 && locator.bytes[0] != 6)) return {};
    Host host{.version = locator.bytes[0]};
    std::copy_n(&locator.bytes[host_at], size_of(host.version), host.bytes.begin());
    return host;
}

std::uint16_t port_of(const Locator& locator) {
    return locator.bytes[port_at] << 8 | locator.bytes[port_at + 1];
}

Locator make_locator(const Host& host, std::uint16_t port) {
    Locator locator{.family = Family::ip};
    locator.bytes[0] = host.version;
    locator.bytes[port_at] = port >> 8;
    locator.bytes[port_at + 1] = port & 0xff;
    std::ranges::copy(host.bytes, &locator.bytes[host_at]);
    return locator;
}

int affinity(const Subnet& own, const Locator& remote) {
    const Host host = host_of(remote);
    if (host.version != own.host.version || !host.is_unicast() || port_of(remote) == 0) return 0;
    return own.contains(host) ? 2 : 1;
}

std::string to_string(const Host& host) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    inet_ntop(host.version == 6 ? AF_INET6 : AF_INET, host.bytes.data(), text.data(), text.size());
    return text.data();
}

std::string to_string(const Subnet& subnet) {
    return to_string(subnet.host) + '/' + std::to_string(subnet.prefix);
}

std::optional<Host> parse_host(std::string_view text) {
    Host host{.version = static_cast<std::uint8_t>(text.find(':') == std::string_view::npos ? 4 : 6)};
    const int family = host.version == 6 ? AF_INET6 : AF_INET;
    if (inet_pton(family, std::string(text).c_str(), host.bytes.data()) != 1) return std::nullopt;
    return host;
}

std::optional<Subnet> parse_subnet(std::string_view text) {
    const std::vector<std::string_view> parts = split(text, '/');
    if (parts.size() != 2) return std::nullopt;
    const std::optional<Host> host = parse_host(parts[0]);
    const std::optional<std::uint64_t> prefix = parse_number(parts[1]);
    if (!host || !prefix || *prefix > 8 * size_of(host->version)) return std::nullopt;
    return Subnet{*host, static_cast<unsigned>(*prefix)};
}

}  // namespace braid::driver::ip
