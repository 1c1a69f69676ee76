// libfabric's forms of an address, and Braid's.
#pragma once

#include <rdma/fabric.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include <braid/address.hpp>

namespace braid::ofi {

/// One of libfabric's address formats: a socket address, text, or else Braid's own bytes.
class AddressFormat {
public:
    /// The value in fi_info::addr_format for Braid's own bytes: provider-specific.
    static constexpr std::uint32_t native = (1U << 31) | 0xb2a1d;

    explicit AddressFormat(std::uint32_t value) noexcept : value_(value) {}

    bool is_socket() const noexcept;
    /// The family that the format demands, or AF_UNSPEC.
    int family() const noexcept;

    /// Throws Error or Refusal if it is not an address.
    Address decode(const void* encoded) const;
    /// The same where the caller gives a length, past which nothing is read.
    Address decode(const void* encoded, std::size_t length) const;
    std::string encode(const Address& address) const;
    /// Writes as much as fits, and sets `length` to what all of it needs. False if it did not fit.
    bool encode(const Address& address, void* buffer, std::size_t& length) const;

    /// Steps over one address of an array given to fi_av_insert, and returns it in encoded form.
    const void* take(const void*& array) const noexcept;

    /// For people, in libfabric's "format://..." style.
    std::string describe(const void* encoded) const;

private:
    std::uint32_t value_;
};

/// The bare address of a node and a service, either of which may be null. A null node is every
/// interface with FI_SOURCE in `flags`, and else loopback. Throws Refusal.
Address resolve(const char* node, const char* service, std::uint64_t flags, int family);

/// Its IP address and port; the family is AF_UNSPEC if it has none.
sockaddr_storage socket_of(const Address& address) noexcept;
Address address_of(const sockaddr_storage& socket);
/// Its IP address and port alone, if it has them.
std::optional<Address> bare_address(const Address& address);

/// The bare address in src_addr, if there is one.
std::optional<Address> listen_address(const fi_info& info);

/// Anything out of range, FI_ADDR_UNSPEC included, becomes any_peer, to which nothing can be sent.
inline PeerId peer_of(fi_addr_t address) noexcept {
    return static_cast<PeerId>(std::min(address, static_cast<fi_addr_t>(any_peer)));
}

inline fi_addr_t fi_addr_of(PeerId peer) noexcept {
    return peer == any_peer ? FI_ADDR_NOTAVAIL : static_cast<fi_addr_t>(peer);
}

}  // namespace braid::ofi
