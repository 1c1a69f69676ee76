#pragma once

#include <braid/endpoint.hpp>

#include "tests/fuzz/mock_platform.hpp"

namespace braid::fuzz {

/// The links and options of two endpoints, as the first two bytes of an input choose them.
class Setup {
public:
    static constexpr std::size_t layout_count = 5;

    // The bits of the second byte.
    static constexpr std::uint8_t cold = 1;  ///< No connection is open at the start.
    /// If the first link is lossy, peers know only the home locator of an address.
    static constexpr std::uint8_t bare = 2;
    static constexpr std::uint8_t small_mtu = 4;
    static constexpr std::uint8_t rdma_reads = 8;
    static constexpr std::uint8_t rdma_writes = 16;
    static constexpr std::uint8_t unordered = 32;
    static constexpr std::uint8_t small_pools = 64;
    static constexpr std::uint8_t gso = 128;  ///< As with UDP_SEGMENT, for which packets are padded.

    explicit Setup(Input& input);

    bool starts_cold() const { return has(cold); }
    std::vector<LinkState> link_states(std::uint8_t host) const;
    EndpointOptions endpoint() const;
    /// What peers are told of an endpoint's address.
    Address as_known(const Address& address) const;

private:
    bool has(std::uint8_t bit) const { return (bits_ & bit) != 0; }

    std::vector<driver::Reliability> links_;
    std::uint8_t bits_;
};

}  // namespace braid::fuzz
