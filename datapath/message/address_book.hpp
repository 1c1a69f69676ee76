#pragma once

#include <deque>
#include <vector>

#include "driver/address.hpp"

namespace braid::message {

/// Equal for addresses that overlap. Only an IP address can be bare, and other homes are shared by a domain.
inline std::uint64_t lookup_hash(const driver::Address& address) {
    return driver::hash(address.home) ^ (address.home.family == driver::Family::ip ? 0 : address.incarnation);
}

/// Addresses by index, and indices by address, in about 64 bytes an entry.
class AddressBook {
public:
    /// Throws std::bad_alloc, and then nothing has changed.
    PeerId insert(const driver::Address& address);
    /// Needs an entry that exists.
    void remove(PeerId id) noexcept;

    /// Null if there is no such entry.
    const driver::Address* at(PeerId id) const;

    /// An entry that equals the address, else one that overlaps it, else any_peer.
    PeerId find(const driver::Address& address) const;

private:
    static constexpr std::uint32_t none = UINT32_MAX;

    struct Entry {
        driver::Address address;
        std::uint32_t next = none;  ///< In its bucket.
        bool used = false;
    };

    std::size_t bucket_of(const driver::Address& address) const;
    void link(std::uint32_t index);

    std::deque<Entry> entries_;
    std::vector<std::uint32_t> buckets_;
    std::vector<std::uint32_t> free_;  ///< A heap, lowest first.
};

}  // namespace braid::message
