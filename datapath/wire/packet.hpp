// A packet is a Header, the sections that its flags announce in the order of the flags, and a payload of
// frames. On a reliable link, a packet of frames has a ShortHeader instead. The structs are the byte
// layouts, and docs/wire.md has the rules.
#pragma once

#include <array>

#include "datapath/wire/bytes.hpp"
#include "datapath/wire/serial.hpp"
#include "driver/address.hpp"
#include "driver/link.hpp"

namespace braid::wire {

inline constexpr std::uint8_t protocol_version = 2;

/// The first byte of a Header: 0xB for Braid, then the version.
inline constexpr std::uint8_t signature = 0xb0 | protocol_version;

/// One end's name for a connection: an index in the low bits, and above it a nonce that is never zero.
using Token = std::uint64_t;
inline constexpr unsigned token_index_bits = 24;

constexpr std::uint32_t index_of(Token token) {
    return token & ((1U << token_index_bits) - 1);
}

namespace packet_flag {
inline constexpr std::uint8_t numbered = 1;  ///< The payload is frames, and is delivered once.
inline constexpr std::uint8_t fragment = 2;
inline constexpr std::uint8_t hello = 4;
inline constexpr std::uint8_t ack = 8;
inline constexpr std::uint8_t ack_now = 16;  ///< A completion waits for the ack.
}  // namespace packet_flag

struct [[gnu::packed]] Header {
    std::uint8_t signature = wire::signature;
    std::uint32_t checksum = 0;  ///< CRC32C of the packet from `flags` up to `checked_size`.
    std::uint8_t flags = 0;
    std::uint16_t checked_size = 0;  ///< From the packet's start. It covers the head of every frame.
    Token receiver = 0;              ///< Zero until the sender has learned it.
    Serial sequence = 0;             ///< In a ping: a number for the ack to echo.
    std::uint8_t path = 0;
    std::uint8_t attempt = 0;  ///< Counts this packet's transmissions, and wraps. In a ping: its rail.
};
static_assert(sizeof(Header) == 22);

/// With the head of a tagged message and 8 bytes, it fills the 32 bytes that EFA can send inline.
struct [[gnu::packed]] ShortHeader {
    static constexpr std::uint8_t marker = 0xc0;
    static constexpr std::uint8_t ack_now = 1;  ///< Otherwise the packet draws no ack.

    static bool starts(std::byte first) { return (std::to_integer<unsigned>(first) & ~ack_now) == marker; }

    std::uint8_t first = marker;
    Serial sequence = 0;
    Token receiver = 0;
};
static_assert(sizeof(ShortHeader) == 13);

/// The payload is a piece of a packet that had to be cut smaller after it was numbered.
struct Fragment {
    static constexpr std::size_t unit = 256;  ///< Pieces start at its multiples.

    std::uint16_t offset = 0;
    std::uint16_t whole_size = 0;
};

/// One link of an endpoint, as its peers see it.
struct LinkEntry {
    driver::Locator locator{};
    std::uint8_t name = 0;  ///< Sixteen times its family, plus its rank among the endpoint's of that family.
    std::uint16_t mtu = 0;
};
static_assert(sizeof(LinkEntry) == 34);

enum class Signal : std::uint8_t {
    none,      ///< A step of the handshake.
    ping,      ///< Answer with an ack.
    goodbye,   ///< The sender is closing the connection. Answer with a reset.
    reset,     ///< The sender has no such connection.
    redirect,  ///< The sender is on the receiver's host: connect by shared memory.
};

/// Says who the sender is. A packet that has one has no payload.
struct Hello {
    /// The sender has seen its nonce echoed, and has fixed the receiver's token.
    static constexpr std::uint8_t bound = 1;
    /// The sender needs no further hello.
    static constexpr std::uint8_t established = 2;
    /// The sender has only a bare address, and would take a redirect.
    static constexpr std::uint8_t seeks_local = 4;
    /// In a ping: the sender has long had no ack, so the receiver is to answer on another path from now on.
    static constexpr std::uint8_t seeks_path = 8;

    bool has(std::uint8_t flag) const { return (flags & flag) != 0; }
    std::span<const LinkEntry> listed_links() const { return {links.data(), link_count}; }

    Signal signal = Signal::none;
    std::uint8_t flags = 0;
    std::uint8_t link_count = 0;
    std::uint8_t reply_link = 0;  ///< The index in `links` of the one that sent it.
    std::uint32_t lease_us = 0;   ///< The length of the lease that Ack::lease grants.
    /// Sent as zero and ignored. A later release sets a bit for each new kind of frame that it takes.
    std::uint64_t features = 0;
    Token sender = 0;
    std::uint64_t argument = 0;  ///< A Status in a goodbye or reset; else the incarnation meant, or zero.
    driver::Address address{};
    std::array<LinkEntry, driver::max_links> links{};
    std::uint64_t proof = 0;  ///< Proves the job key. It covers the receiver's token and the fields above.
};
static_assert(sizeof(Hello) == 360 && std::has_unique_object_representations_v<Hello>);

/// Followed by `words` 64-bit words, whose bit n is set if packet `cumulative + n` has arrived.
struct Ack {
    static constexpr std::uint8_t has_echo = 1;
    static constexpr std::uint8_t congested = 2;      ///< A packet since the last ack bore an ECN mark.
    static constexpr std::uint8_t duplicate = 4;      ///< The echoed packet had arrived before.
    static constexpr std::uint8_t reassembled = 8;    ///< A packet since the last ack came in fragments only.
    static constexpr std::uint8_t pong = 16;          ///< The echo fields are those of a ping.
    static constexpr std::uint8_t pushing_back = 32;  ///< The sender lacks the memory to take more.
    /// In a pong: for Hello::lease_us, the sender will handle every packet that its NIC accepts.
    static constexpr std::uint8_t lease = 64;

    static constexpr std::size_t max_words = 63;  ///< So that any ack fits driver::min_mtu.

    bool has(std::uint8_t flag) const { return (flags & flag) != 0; }

    Serial cumulative = 0;  ///< The first packet that has not been handled.
    Serial echo_sequence = 0;
    std::uint8_t echo_attempt = 0;
    std::uint8_t echo_path = 0;
    std::uint8_t flags = 0;
    std::uint8_t words = 0;
    std::uint32_t hold_ns = 0;  ///< From the echoed packet's arrival until this ack left; saturates.
    /// The connection's share of the receive queue that the echoed packet came to, in bytes. Zero leaves the
    /// share unchanged.
    std::uint32_t receive_window = 0;
};
static_assert(sizeof(Ack) == 20);

inline constexpr std::size_t max_ack_size = sizeof(Ack) + 8 * Ack::max_words;
static_assert(sizeof(Header) + max_ack_size <= driver::min_mtu);
static_assert(sizeof(Header) + sizeof(Hello) + sizeof(Ack) <= driver::min_mtu);

/// A received packet with a Header. Sections that its flags do not announce are zero or empty.
struct Packet {
    Header header;
    Fragment fragment;
    ConstBytes hello;  ///< Rare, so left for parse_hello().
    Ack ack;
    ConstBytes ack_bitmap;
    ConstBytes payload;

    bool has(std::uint8_t flag) const { return (header.flags & flag) != 0; }
};

enum class Parsed : std::uint8_t { ok, malformed, foreign_version };

/// A wrong checksum counts as malformed.
Parsed parse_packet(ConstBytes bytes, Packet& packet);

bool parse_hello(ConstBytes bytes, Hello& hello);

/// Fills in the checksum of a packet that starts with `head`, so that it covers `head` and `checked_body`.
void seal(Bytes head, ConstBytes checked_body = {});

}  // namespace braid::wire
