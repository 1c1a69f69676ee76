#include <fmt/core.h>

#include "datapath/progress/endpoint.hpp"
#include "driver/host_name.hpp"

namespace braid {

using Entry = progress::Domain::Entry;

Address Address::parse(std::string_view text) {
    if (const auto address = driver::parse_address(text)) return driver::pack(*address);
    if (const auto address = driver::resolve_address(text)) return driver::pack(*address);
    throw Error(
        Status::invalid_argument,
        fmt::format("'{}' is not an address; give one that an endpoint printed, or a host:port such as "
                    "node7:7471, 10.0.0.1:7471 or [fd00::1]:7471",
                    text));
}

Address Address::from_bytes(ConstBytes bytes) {
    const auto address = wire::Reader(bytes).get<driver::Address>();
    if (bytes.size() < size) {
        throw Error(Status::invalid_argument,
                    fmt::format("an address has {} bytes, not {}", size, bytes.size()));
    }
    if (!address.is_valid())
        throw Error(Status::invalid_argument, "these bytes are not an address of this version of Braid");
    return driver::pack(address);
}

Address Address::from_socket(const sockaddr& socket) {
    if (const auto locator = driver::ip_locator(socket)) return driver::pack({.home = *locator});
    throw Error(Status::invalid_argument, "the socket address is neither IPv4 nor IPv6");
}

std::string Address::to_string() const {
    return *this == Address{} ? "nobody" : driver::to_string(driver::unpack(*this));
}

std::size_t Address::to_socket(sockaddr_storage& socket) const noexcept {
    return driver::to_socket(driver::unpack(*this).home, socket);
}

AddressTable::AddressTable(Domain& domain) {
    state_ = std::make_shared<progress::Table>(required(domain.state_));
}

PeerId AddressTable::insert(const Address& address) {
    if (!driver::unpack(address).is_valid())
        throw Error(Status::invalid_argument, "the address names nobody");
    const Entry entry(*state_->domain);
    entry.require();
    PeerId id{};
    if (!try_to_grow([&] { id = state_->book.insert(driver::unpack(address)); })) {
        throw Error(Status::out_of_memory, "no memory for another address");
    }
    for (progress::Endpoint* endpoint : state_->domain->endpoints()) {
        if (&endpoint->table() == state_.get()) endpoint->engine().peers().on_inserted(id);
    }
    return id;
}

Status AddressTable::remove(PeerId peer) noexcept {
    const Entry entry(*state_->domain);
    if (!entry) return Status::closed;
    if (state_->book.at(peer) == nullptr) return Status::unknown_peer;
    const driver::Address address = *state_->book.at(peer);
    state_->book.remove(peer);
    for (progress::Endpoint* endpoint : state_->domain->endpoints()) {
        if (&endpoint->table() == state_.get()) endpoint->engine().on_address_removed(peer, address);
    }
    return Status::ok;
}

std::optional<Address> AddressTable::lookup(PeerId peer) const noexcept {
    const Entry entry(*state_->domain, Entry::Manner::quiet);
    if (!entry) return std::nullopt;
    if (const driver::Address* address = state_->book.at(peer)) return driver::pack(*address);
    for (progress::Endpoint* endpoint : state_->domain->endpoints()) {
        if (&endpoint->table() != state_.get()) continue;
        if (const auto* address = endpoint->engine().peers().address_of(peer)) return driver::pack(*address);
    }
    return std::nullopt;
}

std::optional<PeerId> AddressTable::find(const Address& address) const noexcept {
    const Entry entry(*state_->domain, Entry::Manner::quiet);
    if (!entry) return std::nullopt;
    // Completions bear the id under which a peer was accepted, even if it has been inserted since.
    for (progress::Endpoint* endpoint : state_->domain->endpoints()) {
        if (&endpoint->table() != state_.get()) continue;
        const message::Peer* peer = endpoint->engine().peers().find(driver::unpack(address));
        if (peer != nullptr && message::is_accepted(peer->id)) return peer->id;
    }
    const PeerId id = state_->book.find(driver::unpack(address));
    return id != any_peer ? std::optional(id) : std::nullopt;
}

}  // namespace braid
