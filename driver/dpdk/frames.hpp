// Ethernet, ARP (RFC 826), IPv4 (RFC 791) and UDP (RFC 768): bytes in, values out, and no I/O.
#pragma once

#include <variant>

#include <braid/types.hpp>

#include "driver/ip/interfaces.hpp"

namespace braid::driver::dpdk {

using ip::Mac;
using Ipv4 = std::array<std::uint8_t, 4>;

inline constexpr Mac everyone = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff};
inline constexpr std::size_t ethernet_header_size = 14;
inline constexpr std::size_t payload_offset = ethernet_header_size + ip::header_size(4);
/// Shorter frames are padded.
inline constexpr std::size_t min_frame_size = 60;

inline Ipv4 to_ipv4(const ip::Host& host) {
    return {host.bytes[0], host.bytes[1], host.bytes[2], host.bytes[3]};
}

struct Station {
    Mac mac{};
    Ipv4 ip{};

    bool operator==(const Station&) const = default;
};

struct Arp {
    bool is_request = false;
    Station sender{};
    Station target{};
};

struct Datagram {
    ConstBytes payload{};
    std::uint16_t port = 0;  ///< The destination's.
    bool congested = false;
};

enum class Rejection : std::uint8_t {
    foreign,  ///< For another host, or of another protocol.
    malformed,
    bad_checksum,
    /// The sender's kernel left the checksum to an offload that no device performed. Other offloads may be
    /// undone too.
    unfinished_checksum,
};

using Parsed = std::variant<Rejection, Arp, Datagram>;

/// Any bytes are safe. `verified` says that the port has checked the UDP checksum.
Parsed parse_frame(ConstBytes frame, const Ipv4& own, bool verified);

enum class Checksum : std::uint8_t {
    software,
    offloaded,  ///< The field holds the sum of the pseudo-header, for the port to complete.
    none,       ///< IPv4 allows that, and shared memory needs no more.
};

struct Envelope {
    Station source{};
    Station destination{};  ///< With the next hop's MAC.
    std::uint16_t source_port = 0;
    std::uint16_t destination_port = 0;
    Checksum checksum = Checksum::software;
};

/// These return the size of the frame, for which there must be room.
std::size_t write_datagram(std::byte* frame, const Envelope& envelope, ConstBytes head, ConstBytes body);
std::size_t write_arp(std::byte* frame, const Arp& arp);

/// For a frame that was written before its next hop was known.
void set_destination(std::byte* frame, const Mac& mac);

}  // namespace braid::driver::dpdk
