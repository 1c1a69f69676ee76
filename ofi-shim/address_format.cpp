#include "ofi-shim/address_format.hpp"

#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "ofi-shim/abi.hpp"
#include "ofi-shim/errors.hpp"

namespace braid::ofi {
namespace {

constexpr std::string_view own_scheme = "fi_addr_braid://";

/// Addresses in a caller's array need not be aligned.
sa_family_t family_of(const void* socket) noexcept {
    sa_family_t family = AF_UNSPEC;
    std::memcpy(&family, socket, sizeof family);
    return family;
}

std::size_t socket_size(int family) noexcept {
    return family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
}

/// Reads "fi_addr_braid://...", "fi_sockaddr_in://ip:port" and its like, or what follows the scheme.
Address parse(std::string_view text) {
    if (text.starts_with("fi_") && text.find("://") != std::string_view::npos) {
        text.remove_prefix(text.find("://") + 3);
    }
    return Address::parse(text);
}

/// In a job, bytes that are not a Braid address come from a rank that uses another provider.
Address from_bytes(ConstBytes bytes) {
    try {
        return Address::from_bytes(bytes);
    } catch (const Error&) {
        sockaddr_storage socket{};
        std::memcpy(&socket, bytes.data(), bytes.size());
        const bool is_ip = socket.ss_family == AF_INET || socket.ss_family == AF_INET6;
        throw Refusal(FI_EINVAL, (is_ip ? "the peer at " + address_of(socket).to_string() : "a peer") +
                                     " has an address that is not Braid's; it probably runs without the "
                                     "preload, or with another release of Braid");
    }
}

std::string trimmed(const char* text) {
    constexpr const char* spaces = " \t\r\n";
    std::string rest = text != nullptr ? text : "";
    rest.erase(rest.find_last_not_of(spaces) + 1);
    return rest.erase(0, rest.find_first_not_of(spaces));
}

/// A port number or a service's name. getaddrinfo takes any number, and keeps its low 16 bits.
std::string checked_service(const char* service) {
    std::string text = trimmed(service);
    if (text.empty()) return "0";
    char* end = nullptr;
    const long long number = std::strtoll(text.c_str(), &end, 10);
    if (*end == '\0' && (number < 0 || number > UINT16_MAX)) {
        throw Refusal(FI_EINVAL, "the service \"" + text + "\" is no port; give a number from 0 to 65535");
    }
    return text;
}

}  // namespace

bool AddressFormat::is_socket() const noexcept {
    return value_ == FI_SOCKADDR || value_ == abi::sockaddr_ip || family() != AF_UNSPEC;
}

int AddressFormat::family() const noexcept {
    if (value_ == FI_SOCKADDR_IN) return AF_INET;
    return value_ == FI_SOCKADDR_IN6 ? AF_INET6 : AF_UNSPEC;
}

Address AddressFormat::decode(const void* encoded) const {
    require(encoded != nullptr, FI_EINVAL, "an address is null");
    if (value_ == FI_ADDR_STR) {
        const auto* text = static_cast<const char*>(encoded);
        return text == own_scheme ? Address() : parse(text);
    }
    if (is_socket()) {
        sockaddr_storage socket{};
        std::memcpy(&socket, encoded, socket_size(family() == AF_INET ? AF_INET : family_of(encoded)));
        require(family() == AF_UNSPEC || family() == socket.ss_family, FI_EINVAL,
                "an address is not of the family that addr_format names");
        return address_of(socket);
    }
    const ConstBytes bytes(static_cast<const std::byte*>(encoded), Address::size);
    return std::ranges::equal(bytes, Address().bytes()) ? Address() : from_bytes(bytes);
}

Address AddressFormat::decode(const void* encoded, std::size_t length) const {
    require(encoded != nullptr, FI_EINVAL, "an address is null");
    std::string padded(static_cast<const char*>(encoded), length);
    padded.append(Address::size, '\0');
    return decode(padded.data());
}

std::string AddressFormat::encode(const Address& address) const {
    if (value_ == FI_ADDR_STR) {
        return std::string(own_scheme) + (address == Address() ? "" : address.to_string()) + '\0';
    }
    if (is_socket()) {
        const sockaddr_storage socket = socket_of(address);
        return {reinterpret_cast<const char*>(&socket), socket_size(socket.ss_family)};
    }
    return {reinterpret_cast<const char*>(address.bytes().data()), Address::size};
}

bool AddressFormat::encode(const Address& address, void* buffer, std::size_t& length) const {
    const std::string encoded = encode(address);
    const std::size_t copied = buffer != nullptr ? encoded.copy(static_cast<char*>(buffer), length) : 0;
    length = encoded.size();
    return copied == length;
}

const void* AddressFormat::take(const void*& array) const noexcept {
    const void* first = array;
    if (value_ == FI_ADDR_STR) {
        array = static_cast<const char* const*>(first) + 1;
        return *static_cast<const char* const*>(first);
    }
    const auto size = [&] { return socket_size(family() != AF_UNSPEC ? family() : family_of(first)); };
    array = static_cast<const std::byte*>(first) + (is_socket() ? size() : Address::size);
    return first;
}

std::string AddressFormat::describe(const void* encoded) const {
    const std::string text = decode(encoded).to_string();
    if (!is_socket()) return std::string(own_scheme) + text;
    return (family_of(encoded) == AF_INET ? "fi_sockaddr_in://" : "fi_sockaddr_in6://") + text;
}

Address resolve(const char* node, const char* service, std::uint64_t flags, int family) {
    const std::string host = trimmed(node);
    try {
        if (host.find("://") != std::string::npos) return parse(host);
    } catch (const Error& error) {
        throw Refusal(FI_EINVAL, error.what());
    }

    addrinfo hints{.ai_family = family, .ai_socktype = SOCK_DGRAM};
    if ((flags & FI_SOURCE) != 0) hints.ai_flags |= AI_PASSIVE;
    if ((flags & FI_NUMERICHOST) != 0) hints.ai_flags |= AI_NUMERICHOST;
    addrinfo* found = nullptr;
    const std::string port = checked_service(service);
    if (const int error =
            getaddrinfo(node != nullptr ? host.c_str() : nullptr, port.c_str(), &hints, &found)) {
        throw Refusal(FI_EADDRNOTAVAIL, "cannot resolve node \"" + host + "\" and service \"" + port +
                                            "\": " + gai_strerror(error));
    }
    const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> list(found, freeaddrinfo);

    // Where a name has both, prefer IPv4: that is what a peer given no node listens on.
    for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
        if (entry->ai_family == AF_INET) return Address::from_socket(*entry->ai_addr);
    }
    return Address::from_socket(*found->ai_addr);
}

sockaddr_storage socket_of(const Address& address) noexcept {
    sockaddr_storage socket{};
    address.to_socket(socket);
    return socket;
}

Address address_of(const sockaddr_storage& socket) {
    return Address::from_socket(reinterpret_cast<const sockaddr&>(socket));
}

std::optional<Address> bare_address(const Address& address) {
    const sockaddr_storage socket = socket_of(address);
    return socket.ss_family != AF_UNSPEC ? std::optional(address_of(socket)) : std::nullopt;
}

std::optional<Address> listen_address(const fi_info& info) {
    if (info.src_addr == nullptr) return std::nullopt;
    return bare_address(AddressFormat(info.addr_format).decode(info.src_addr, info.src_addrlen));
}

}  // namespace braid::ofi
