#include "driver/host_name.hpp"

#include <arpa/inet.h>
#include <netdb.h>

#include <memory>

#include "driver/text.hpp"

namespace braid::driver {
namespace {

/// False for a mistyped IP address, since getaddrinfo would take "10.0.1" for 10.0.0.1.
bool is_host_name(const std::string& name) {
    constexpr std::size_t none = std::string::npos;
    in_addr number{};
    return name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_") == none &&
           name.find_first_not_of("0123456789.") != none && inet_aton(name.c_str(), &number) == 0 &&
           !link_family_named(name);
}

Locator look_up(const std::string& name, const std::string& port) {
    const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_DGRAM};
    addrinfo* found = nullptr;
    if (const int error = getaddrinfo(name.c_str(), port.c_str(), &hints, &found)) {
        throw Error(Status::invalid_argument,
                    fmt::format("cannot find the host of '{}:{}': {}; check its name, or give its IP address",
                                name, port, gai_strerror(error)));
    }
    const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> list(found, freeaddrinfo);
    // IPv4 is what a peer listens on if it names no host.
    for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
        if (entry->ai_family == AF_INET) return ip_locator(*entry->ai_addr).value();
    }
    return ip_locator(*found->ai_addr).value();
}

}  // namespace

std::optional<Address> resolve_address(std::string_view text) {
    const std::size_t colon = text.find(':');
    if (colon == std::string_view::npos) return std::nullopt;
    std::optional<Address> address = parse_address(fmt::format("0.0.0.0{}", text.substr(colon)));
    const std::string name = fold(text.substr(0, colon));
    if (!address || name.empty()) return address;
    if (!is_host_name(name)) return std::nullopt;
    address->home = look_up(name, std::string(split(text.substr(colon + 1), '/').front()));
    return address;
}

}  // namespace braid::driver
