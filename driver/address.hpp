#pragma once

#include <fmt/core.h>

#include <bit>
#include <optional>
#include <string>

#include <braid/address.hpp>

#include "driver/locator.hpp"

namespace braid::driver {

/// What a braid::Address holds, in its byte layout.
struct Address {
    static constexpr std::uint8_t current_version = 1;

    std::uint8_t version = current_version;
    Locator home{};
    std::uint64_t incarnation = 0;  ///< Zero in a bare address.
    std::uint64_t host = 0;         ///< Zero unless the endpoint has an shm link.

    bool is_bare() const { return incarnation == 0; }
    bool is_valid() const;

    /// Whether the two may name the same endpoint.
    bool overlaps(const Address& other) const {
        return home == other.home && (incarnation == other.incarnation || is_bare() || other.is_bare());
    }

    bool operator==(const Address&) const = default;
};
static_assert(sizeof(Address) == braid::Address::size && std::has_unique_object_representations_v<Address>);

inline Address unpack(const braid::Address& address) {
    return std::bit_cast<Address>(address);
}

inline braid::Address pack(const Address& address) {
    return std::bit_cast<braid::Address>(address);
}

std::uint64_t hash(const Locator& locator);

/// "HOME/INCARNATION/HOST", the last two in hex; a bare address is its home alone.
std::string to_string(const Address& address);
std::optional<Address> parse_address(std::string_view text);

}  // namespace braid::driver

/// For logf(). Unlike an argument that calls to_string(), it runs only if the line is wanted, and cannot
/// throw into the data path.
template <>
struct fmt::formatter<braid::driver::Address> {
    static constexpr auto parse(format_parse_context& context) { return context.begin(); }
    static auto format(const braid::driver::Address& address, format_context& context) {
        return fmt::format_to(context.out(), "{}", braid::driver::to_string(address));
    }
};
