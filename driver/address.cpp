#include "driver/address.hpp"

#include <fmt/core.h>

#include "driver/text.hpp"

namespace braid::driver {

bool Address::is_valid() const {
    if (version != current_version || !driver::is_valid(home)) return false;
    return !is_bare() || (home.family == Family::ip && host == 0);
}

std::uint64_t hash(const Locator& locator) {
    return std::hash<std::string_view>{}({reinterpret_cast<const char*>(&locator), sizeof locator});
}

std::string to_string(const Address& address) {
    if (address.is_bare()) return to_string(address.home);
    return fmt::format("{}/{:016x}/{:x}", to_string(address.home), address.incarnation, address.host);
}

std::optional<Address> parse_address(std::string_view text) {
    const auto fields = split(text, '/');
    const auto home = parse_locator(fields[0]);
    if (!home || (fields.size() != 1 && fields.size() != 3)) return std::nullopt;

    Address address{.home = *home};
    if (fields.size() == 3) {
        const auto incarnation = parse_number(fields[1], 16);
        const auto host = parse_number(fields[2], 16);
        if (!incarnation || *incarnation == 0 || !host) return std::nullopt;
        address.incarnation = *incarnation;
        address.host = *host;
    }
    if (!address.is_valid()) return std::nullopt;
    return address;
}

}  // namespace braid::driver
