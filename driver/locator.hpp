// Where a link can be reached. Locators travel in addresses and packets, so their layouts are fixed.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

struct sockaddr;
struct sockaddr_storage;

namespace braid::driver {

/// Links of one family can talk to each other. The values travel in packets.
enum class Family : std::uint8_t {
    none = 0,
    ip = 1,      ///< udp and dpdk: IP version (4 or 6), a zero, port, address; in network order.
    verbs = 2,   ///< See verbs/.
    efa_ud = 3,  ///< See efa/.
    efa = 4,
    shm = 5,  ///< The endpoint's incarnation, little-endian.
};

/// The families of links, best first. A connection's data takes the first that both ends have.
inline constexpr std::array link_families{Family::efa, Family::efa_ud, Family::verbs, Family::ip};

struct Locator {
    Family family = Family::none;
    std::array<std::uint8_t, 30> bytes{};  ///< Unused bytes are zero.

    bool operator==(const Locator&) const = default;
};

/// Whether its family is known and, for IP, all unused bytes are zero: a later version may give them a
/// meaning.
bool is_valid(const Locator& locator);

/// Changes with anything in shm/layout.hpp, socket.hpp or directory.hpp. Processes that differ in it meet
/// over the network.
inline constexpr unsigned shm_version = 3;

Locator shm_locator(std::uint64_t incarnation);
std::uint64_t shm_incarnation(const Locator& locator);

/// Empty unless the socket address is IPv4 or IPv6.
std::optional<Locator> ip_locator(const sockaddr& socket);

/// Returns the length of the socket address; zero if the locator is not a valid one of Family::ip.
std::size_t to_socket(const Locator& locator, sockaddr_storage& socket);

/// "10.0.0.1:7471" or "[fd00::1]:7471"; for other families their name, a colon and hex digits.
std::string to_string(const Locator& locator);
std::optional<Locator> parse_locator(std::string_view text);
/// The family whose locators start with this word, such as "efa".
std::optional<Family> link_family_named(std::string_view name);

}  // namespace braid::driver
