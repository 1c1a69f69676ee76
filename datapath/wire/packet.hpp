// A packet is a Header, the sections that its flags announce in the order of the flags, and a payload.
// The structs are the byte layouts. docs/wire.md is the specification.
#pragma once

#include <braid/status.hpp>

#include "driver/address.hpp"
#include "datapath/wire/bytes.hpp"
#include "datapath/wire/serial.hpp"

namespace braid::wire {

/// A packet's first byte: 0xB for Braid, then the protocol version.
inline constexpr std::uint8_t signature = 0xb1;

namespace packet_flag {
inline constexpr std::uint8_t numbered = 1;  ///< Numbers follow, and the payload is delivered once.
inline constexpr std::uint8_t fragment = 2;
inline constexpr std::uint8_t hello = 4;
inline constexpr std::uint8_t ack = 8;
inline constexpr std::uint8_t ordered = 16;    ///< Numbers::order counts.
inline constexpr std::uint8_t wants_ack = 32;  ///< The link will not tell the sender that it arrived.
inline constexpr std::uint8_t rails = 64;      ///< The payload is a list of rails, not frames.
}  // namespace packet_flag

/// One end's name for a session. Only that end's peer learns the nonce, which is never zero.
struct [[gnu::packed]] Token {
    std::uint32_t index = 0;
    std::uint64_t nonce = 0;

    bool operator==(const Token&) const = default;
};

struct Header {
    std::uint8_t signature = wire::signature;
    std::uint8_t flags = 0;
    std::uint8_t path = 0;
    std::uint8_t attempt = 0;  ///< Counts this packet's transmissions, and wraps.
    Token receiver{};          ///< Zero until the sender has learned it.
};
static_assert(sizeof(Header) == 16);

struct Numbers {
    Serial sequence = 0;
    Serial order = 0;
};

/// The payload is a piece of a packet that had to be cut smaller after it was numbered.
struct Fragment {
    static constexpr std::size_t unit = 256;  ///< Pieces start at its multiples.

    std::uint16_t offset = 0;
    std::uint16_t whole_size = 0;
};

enum class Signal : std::uint8_t {
    none,
    probe,      ///< Answer if you live.
    goodbye,    ///< The sender is closing.
    reset,      ///< The sender has no such session, for Hello::cause.
    challenge,  ///< The sender has another session with you: echo Hello::argument to replace it.
    response,   ///< That echo.
};

/// Says who the sender is. It is in every packet until both ends are bound, and in every signal.
struct Hello {
    /// The sender has seen its nonce echoed, and talks to this receiver for good.
    static constexpr std::uint8_t bound = 1;
    /// It counts numbered packets of this session as delivered.
    static constexpr std::uint8_t under_way = 2;

    bool is_bound() const { return (flags & bound) != 0; }
    bool is_under_way() const { return (flags & under_way) != 0; }

    Signal signal = Signal::none;
    /// The other bits are sent as zero and ignored, so that a later release can
    /// offer features in them.
    std::uint8_t flags = 0;
    std::uint16_t mtu = 0;
    Token sender{};
    driver::Address address{};
    driver::Locator reply_to{};  ///< Of the link that sent it.
    std::uint8_t link_name = 0;  ///< Likewise; see RailOffer.
    std::uint64_t argument = 0;  ///< The incarnation it is meant for (zero: any), a challenge, or a cause.
    std::uint64_t proof = 0;     ///< Of the job key: covers the receiver's token and the fields above.
};
static_assert(sizeof(Hello) == 112 && std::has_unique_object_representations_v<Hello>);

/// Followed by `words` 64-bit words, whose bit n is set if packet `cumulative + n` has arrived.
struct Ack {
    static constexpr std::uint8_t has_echo = 1;
    static constexpr std::uint8_t congested = 2;    ///< A packet since the last ack bore an ECN mark.
    static constexpr std::uint8_t duplicate = 4;    ///< The echoed packet had arrived before.
    static constexpr std::uint8_t reassembled = 8;  ///< A packet since the last ack came in fragments only.
    static constexpr std::size_t max_words = 64;

    Serial cumulative = 0;  ///< The first packet that is missing.
    Serial echo_sequence = 0;
    std::uint8_t echo_attempt = 0;
    std::uint8_t echo_path = 0;
    std::uint8_t flags = 0;
    std::uint8_t words = 0;
    std::uint32_t hold_ns = 0;  ///< From the echoed packet's arrival until this ack left; saturates.
};
static_assert(sizeof(Ack) == 16);

/// The payload of a `rails` packet is one of these for each link of the sender.
struct RailOffer {
    driver::Locator locator{};
    std::uint8_t link_name =
        0;  ///< Sixteen times its family, plus its rank among the sender's of that family.
    std::uint16_t mtu = 0;
};
static_assert(sizeof(RailOffer) == 34);

/// What a numbered packet needs besides its payload, once the session has settled.
inline constexpr std::size_t numbered_overhead = sizeof(Header) + sizeof(Numbers);

/// A received packet. Sections that its flags do not announce are zero or empty.
struct Packet {
    Header header;
    Numbers numbers;
    Fragment fragment;
    ConstBytes hello;  ///< Rare, so left for parse_hello().
    Ack ack;
    ConstBytes ack_bitmap;
    ConstBytes payload;

    bool has(std::uint8_t flag) const { return (header.flags & flag) != 0; }
};

enum class Parsed : std::uint8_t { ok, malformed, foreign_version };

inline Parsed parse_packet(ConstBytes bytes, Packet& packet) {
    Reader reader(bytes);
    packet.header = reader.get<Header>();
    if (packet.header.signature != signature) [[unlikely]] {
        const bool is_braid = reader.ok() && packet.header.signature >> 4 == signature >> 4;
        return is_braid ? Parsed::foreign_version : Parsed::malformed;
    }
    if (packet.has(packet_flag::numbered)) packet.numbers = reader.get<Numbers>();
    if (packet.has(packet_flag::fragment)) packet.fragment = reader.get<Fragment>();
    if (packet.has(packet_flag::hello)) packet.hello = reader.take(sizeof(Hello));
    if (packet.has(packet_flag::ack)) {
        packet.ack = reader.get<Ack>();
        packet.ack_bitmap = reader.take(packet.ack.words * sizeof(std::uint64_t));
    }
    packet.payload = reader.rest();
    return reader.ok() ? Parsed::ok : Parsed::malformed;
}

inline bool parse_hello(ConstBytes bytes, Hello& hello) {
    hello = Reader(bytes).get<Hello>();
    return hello.signal <= Signal::response && hello.address.is_valid() && !hello.address.is_bare();
}

}  // namespace braid::wire
