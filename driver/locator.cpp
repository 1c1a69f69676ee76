#include "driver/locator.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <cstring>

#include "driver/text.hpp"

namespace braid::driver {
namespace {

constexpr std::array<std::string_view, 6> family_names = {"none", "ip", "verbs", "efa-ud", "efa", "shm"};
constexpr std::size_t port_at = 2;
constexpr std::size_t ip_at = 4;

std::optional<Locator> parse_ip(std::string_view text) {
    const std::size_t colon = text.rfind(':');
    if (colon == std::string_view::npos) return std::nullopt;
    const auto port = parse_number(text.substr(colon + 1));
    if (!port || *port > UINT16_MAX) return std::nullopt;

    std::string host(trim(text.substr(0, colon)));
    const bool is_v6 = host.starts_with('[') && host.ends_with(']');
    if (is_v6) host = host.substr(1, host.size() - 2);

    Locator locator{.family = Family::ip};
    locator.bytes[0] = is_v6 ? 6 : 4;
    locator.bytes[port_at] = *port >> 8;
    locator.bytes[port_at + 1] = *port & 0xff;
    if (inet_pton(is_v6 ? AF_INET6 : AF_INET, host.c_str(), &locator.bytes[ip_at]) != 1) return std::nullopt;
    return locator;
}

std::optional<Locator> parse_hex(Family family, std::string_view digits) {
    Locator locator{.family = family};
    if (digits.empty() || digits.size() % 2 != 0 || digits.size() > 2 * locator.bytes.size()) return {};
    for (std::size_t i = 0; i < digits.size() / 2; ++i) {
        const auto value = parse_number(digits.substr(2 * i, 2), 16);
        if (!value) return std::nullopt;
        locator.bytes[i] = *value;
    }
    return locator;
}

}  // namespace

static_assert(link_families.size() + 2 == family_names.size(), "all but none and shm need a rank");

bool is_valid(const Locator& locator) {
    if (locator.family != Family::ip)
        return locator.family > Family::ip && static_cast<std::size_t>(locator.family) < family_names.size();
    sockaddr_storage socket{};
    return to_socket(locator, socket) != 0 && ip_locator(reinterpret_cast<sockaddr&>(socket)) == locator;
}

Locator shm_locator(std::uint64_t incarnation) {
    Locator locator{.family = Family::shm};
    std::memcpy(locator.bytes.data(), &incarnation, sizeof incarnation);
    return locator;
}

std::uint64_t shm_incarnation(const Locator& locator) {
    std::uint64_t incarnation = 0;
    std::memcpy(&incarnation, locator.bytes.data(), sizeof incarnation);
    return incarnation;
}

std::optional<Locator> ip_locator(const sockaddr& socket) {
    Locator locator{.family = Family::ip};
    if (socket.sa_family == AF_INET) {
        const auto& v4 = reinterpret_cast<const sockaddr_in&>(socket);
        locator.bytes[0] = 4;
        std::memcpy(&locator.bytes[port_at], &v4.sin_port, sizeof v4.sin_port);
        std::memcpy(&locator.bytes[ip_at], &v4.sin_addr, sizeof v4.sin_addr);
        return locator;
    }
    if (socket.sa_family == AF_INET6) {
        const auto& v6 = reinterpret_cast<const sockaddr_in6&>(socket);
        locator.bytes[0] = 6;
        std::memcpy(&locator.bytes[port_at], &v6.sin6_port, sizeof v6.sin6_port);
        std::memcpy(&locator.bytes[ip_at], &v6.sin6_addr, sizeof v6.sin6_addr);
        return locator;
    }
    return std::nullopt;
}

std::size_t to_socket(const Locator& locator, sockaddr_storage& socket) {
    socket = {};
    if (locator.family != Family::ip) return 0;
    if (locator.bytes[0] == 4) {
        auto& v4 = reinterpret_cast<sockaddr_in&>(socket);
        v4.sin_family = AF_INET;
        std::memcpy(&v4.sin_port, &locator.bytes[port_at], sizeof v4.sin_port);
        std::memcpy(&v4.sin_addr, &locator.bytes[ip_at], sizeof v4.sin_addr);
        return sizeof v4;
    }
    if (locator.bytes[0] == 6) {
        auto& v6 = reinterpret_cast<sockaddr_in6&>(socket);
        v6.sin6_family = AF_INET6;
        std::memcpy(&v6.sin6_port, &locator.bytes[port_at], sizeof v6.sin6_port);
        std::memcpy(&v6.sin6_addr, &locator.bytes[ip_at], sizeof v6.sin6_addr);
        return sizeof v6;
    }
    return 0;
}

std::string to_string(const Locator& locator) {
    sockaddr_storage socket{};
    if (to_socket(locator, socket) != 0) {
        std::array<char, INET6_ADDRSTRLEN> host{};
        inet_ntop(socket.ss_family, &locator.bytes[ip_at], host.data(), host.size());
        const unsigned port = locator.bytes[port_at] << 8 | locator.bytes[port_at + 1];
        if (socket.ss_family == AF_INET6) return fmt::format("[{}]:{}", host.data(), port);
        return fmt::format("{}:{}", host.data(), port);
    }
    const auto family = static_cast<std::size_t>(locator.family);
    std::string text(family < family_names.size() ? family_names[family] : "unknown");
    text += ':';
    std::size_t used = locator.bytes.size();
    while (used > 1 && locator.bytes[used - 1] == 0) --used;
    for (std::size_t i = 0; i < used; ++i) text += fmt::format("{:02x}", locator.bytes[i]);
    return text;
}

std::optional<Family> link_family_named(std::string_view name) {
    for (auto family = static_cast<std::size_t>(Family::verbs); family < family_names.size(); ++family) {
        if (name == family_names[family]) return static_cast<Family>(family);
    }
    return std::nullopt;
}

std::optional<Locator> parse_locator(std::string_view text) {
    const std::size_t colon = text.find(':');
    if (colon == std::string_view::npos) return std::nullopt;
    const std::optional<Family> family = link_family_named(fold(text.substr(0, colon)));
    return family ? parse_hex(*family, trim(text.substr(colon + 1))) : parse_ip(text);
}

}  // namespace braid::driver
