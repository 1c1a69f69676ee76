#pragma once

#include <array>
#include <concepts>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <braid/domain.hpp>
#include <braid/status.hpp>
#include <braid/types.hpp>

struct sockaddr;
struct sockaddr_storage;

namespace braid {

/// Names an endpoint. A full address names one incarnation of it: after a restart, operations on the old
/// address fail with peer_restarted. A bare `ip:port` names whichever endpoint listens there.
class BRAID_API Address {
public:
    static constexpr std::size_t size = 48;

    /// An empty address, which names no endpoint.
    Address() = default;

    /// Reads what to_string() wrote, or a bare "10.0.0.1:7471", "[fd00::1]:7471" or "node7:7471". It may
    /// block to look a name up, and prefers IPv4. ":7471" is "0.0.0.0:7471". Throws Error.
    static Address parse(std::string_view text);
    /// Reads what bytes() gave, on any host. Throws Error.
    static Address from_bytes(ConstBytes bytes);
    /// The bare address of a sockaddr_in or sockaddr_in6. Throws Error.
    static Address from_socket(const sockaddr& socket);

    std::string to_string() const;
    std::span<const std::byte, size> bytes() const noexcept { return bytes_; }
    /// Writes the IP address and port, and returns their length; zero if the address has none.
    std::size_t to_socket(sockaddr_storage& socket) const noexcept;

    bool operator==(const Address&) const = default;

private:
    std::array<std::byte, size> bytes_{};
};

/// The peers that endpoints can name. Inserting sends no packet. Several endpoints may share a table.
class BRAID_API AddressTable {
public:
    explicit AddressTable(Domain& domain);
    AddressTable(AddressTable&&) noexcept = default;
    AddressTable& operator=(AddressTable&&) noexcept = default;
    ~AddressTable() = default;

    /// Gives the lowest free index, counting from zero; an address inserted twice has two. Throws Error.
    PeerId insert(const Address& address);

    /// Frees the index. Operations already posted continue.
    Status remove(PeerId peer) noexcept;

    // These two also know the peers that the table's endpoints have accepted.
    std::optional<Address> lookup(PeerId peer) const noexcept;
    /// The peer at that address. A bare address finds a full one with its `ip:port`, and the reverse.
    std::optional<PeerId> find(const Address& address) const noexcept;

private:
    friend class Endpoint;

    progress::Handle<std::shared_ptr<progress::Table>> state_;
};

}  // namespace braid

// Partial, so that a program's own specialization still wins.
template <std::same_as<braid::Address> Address>
struct std::hash<Address> {
    std::size_t operator()(const Address& address) const noexcept {
        const auto* bytes = reinterpret_cast<const char*>(address.bytes().data());
        return std::hash<std::string_view>{}({bytes, Address::size});
    }
};
