#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "driver/address.hpp"

namespace braid::message {

/// Equal for addresses that overlap. Only an IP address can be bare, and other homes are shared by a domain.
inline std::uint64_t lookup_hash(const driver::Address& address) {
    return driver::hash(address.home) ^ (address.home.family == driver::Family::ip ? 0 : address.incarnation);
}

/// Accepted peers have the ids from here to twice this, and table entries those below.
inline constexpr std::uint32_t first_accepted_id = 1 << 30;

inline bool is_accepted(PeerId id) {
    return static_cast<std::uint32_t>(id) / first_accepted_id == 1;
}

/// Addresses by index, and indices by address, in about 64 bytes an entry.
class AddressBook {
public:
    /// `on_reuse` is called when an index is reused for another address.
    explicit AddressBook(std::function<void(PeerId)> on_reuse) : on_reuse_(std::move(on_reuse)) {}

    /// Throws std::bad_alloc, and then nothing has changed.
    PeerId insert(const driver::Address& address);
    /// Needs an entry that exists.
    void remove(PeerId id) noexcept;

    /// Null if there is no such entry.
    const driver::Address* at(PeerId id) const;

    /// An entry that equals the address, else one that overlaps it, else any_peer.
    PeerId find(const driver::Address& address) const;

    /// Counted here, so that endpoints which share the table give out different ones.
    PeerId next_accepted_id() { return PeerId{first_accepted_id + accepted_++ % first_accepted_id}; }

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
    std::uint32_t accepted_ = 0;
    std::function<void(PeerId)> on_reuse_;
};

}  // namespace braid::message
