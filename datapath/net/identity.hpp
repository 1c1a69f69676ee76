#pragma once

#include <string_view>
#include <vector>

#include "datapath/wire/packet.hpp"
#include "datapath/wire/siphash.hpp"

namespace braid::net {

/// Who an endpoint is, and how it proves that it holds the job key.
class Identity {
public:
    /// `secret` is random, and known to no one else.
    Identity(std::string_view job_key, wire::HashKey secret);

    /// It cannot be predicted from earlier results.
    std::uint64_t next_random();

    std::uint64_t proof(wire::Token receiver, const wire::Hello& hello) const;

    /// The hash covers the length too, so the proof of one kind of packet never fits another.
    std::uint64_t proof(ConstBytes covered) const { return wire::siphash(job_key_, covered); }

    /// Mixes the job key into a host id. shm reports a send complete without asking the receiver, so
    /// endpoints with different keys must not meet there.
    std::uint64_t keyed_host(std::uint64_t host) const;

    /// Appends to `links`, and returns the link's name.
    std::uint8_t add_link(const driver::Locator& locator, std::uint32_t mtu);

    driver::Address address;
    std::vector<wire::LinkEntry> links;  ///< The home first, and shm last if there is room.

private:
    wire::HashKey job_key_;
    wire::HashKey secret_;
    std::uint64_t draws_ = 0;
};

/// The name of an endpoint's first link of this family, which is the one that its address names.
constexpr std::uint8_t first_link_of(driver::Family family) {
    return 16 * static_cast<int>(family);
}

}  // namespace braid::net
