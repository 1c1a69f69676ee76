#include <gtest/gtest.h>

#include <numeric>

#include "datapath/wire/frames.hpp"
#include "datapath/wire/packet.hpp"
#include "datapath/wire/siphash.hpp"
#include "tests/unit/hex.hpp"

namespace braid::wire {
namespace {

using test::from_hex;

// The key 00..0f and messages 00.., from the SipHash paper and its reference vectors.
TEST(SipHash, MatchesThePublishedVectors) {
    const HashKey key = {0x0706'0504'0302'0100, 0x0f0e'0d0c'0b0a'0908};
    std::array<std::uint8_t, 15> message{};
    std::iota(message.begin(), message.end(), 0);
    EXPECT_EQ(siphash(key, {}), 0x726f'db47'dd0e'0e31U);
    EXPECT_EQ(siphash(key, std::as_bytes(std::span(message))), 0xa129'ca61'49be'45e5U);
}

// The example in docs/wire.md. If this test has to change, so does the version.
const std::vector<std::byte> example =
    from_hex("b2 fdaea4f9 11 2100  0500001122334455 f0ffffff 03 01  09 0200 2a00000000000000 6869");
constexpr std::size_t example_checked_size = 33;

/// Whether the bytes are exactly one request.
bool parse_request(ConstBytes bytes, Request& request) {
    request.kind = std::to_integer<std::uint8_t>(bytes.front());
    return request.parse(bytes) == bytes.size();
}

bool is_request(const std::string& digits) {
    Request request;
    return parse_request(from_hex(digits), request);
}

Parsed parse(ConstBytes bytes) {
    Packet packet;
    return parse_packet(bytes, packet);
}

TEST(Packet, TheSpecificationsExampleParses) {
    Packet packet;
    ASSERT_EQ(parse_packet(example, packet), Parsed::ok);
    const Header header = packet.header;
    EXPECT_EQ(header.flags, packet_flag::numbered | packet_flag::ack_now);
    EXPECT_EQ(header.path, 3);
    EXPECT_EQ(Token{header.receiver}, 0x5544'3322'1100'0005U);
    EXPECT_EQ(index_of(header.receiver), 5U);
    EXPECT_EQ(Serial{header.sequence}, first_serial);

    Request request;
    ASSERT_TRUE(parse_request(packet.payload, request));
    EXPECT_EQ(request.type(), RequestType::message);
    EXPECT_EQ(request.tag, 42U);
    EXPECT_EQ(test::hex(request.payload), "6869");
}

TEST(Packet, EveryCutInTheCheckedBytesIsMalformed) {
    for (std::size_t size = 0; size < example_checked_size; ++size)
        EXPECT_EQ(parse(ConstBytes(example).first(size)), Parsed::malformed) << size;
}

TEST(Packet, EveryFlippedBitInTheCheckedBytesIsFound) {
    for (std::size_t bit = 0; bit < 8 * example_checked_size; ++bit) {
        std::vector<std::byte> bytes = example;
        bytes[bit / 8] ^= std::byte{1} << bit % 8;
        EXPECT_NE(parse(bytes), Parsed::ok) << bit;
    }
}

TEST(Packet, ASealMayBeMadeInTwoParts) {
    std::vector<std::byte> bytes = example;
    std::fill_n(&bytes[offsetof(Header, checksum)], sizeof(Header::checksum), std::byte{});
    const Bytes checked = Bytes(bytes).first(example_checked_size);
    seal(checked.first(sizeof(Header)), checked.subspan(sizeof(Header)));
    EXPECT_EQ(bytes, example);
}

TEST(Packet, AChecksumMustCoverEverySection) {
    std::vector<std::byte> bytes(sizeof(Header) + sizeof(Ack));
    Writer(bytes).put<Header>({.flags = packet_flag::ack});
    seal(Bytes(bytes).first(bytes.size() - 1));
    EXPECT_EQ(parse(bytes), Parsed::malformed);
    seal(bytes);
    EXPECT_EQ(parse(bytes), Parsed::ok);
}

TEST(Packet, AnotherVersionIsToldFromNoise) {
    std::vector<std::byte> bytes = example;
    for (const std::byte first : {std::byte{0xb1}, std::byte{0xb3}}) {
        bytes[0] = first;
        EXPECT_EQ(parse(bytes), Parsed::foreign_version);
    }
    bytes[0] = std::byte{0x45};
    EXPECT_EQ(parse(bytes), Parsed::malformed);
}

TEST(Request, EveryShapeTakesTheRoomItAnnounces) {
    const std::array<std::byte, max_window_size> window{};
    for (unsigned kind = 0; kind < 256; ++kind) {
        const Request request{.kind = static_cast<std::uint8_t>(kind),
                              .tag = 1,
                              .data = 2,
                              .length = 4,
                              .id = 3,
                              .window = window};
        if (request.type() < RequestType::message || request.type() > RequestType::fetch_atomic) continue;
        if (request.has(Request::partial) && request.has(Request::rendezvous)) continue;
        ASSERT_LE(request.head_size(), driver::Frame::max_head_size);
        std::array<std::byte, driver::Frame::max_head_size> space{};
        Writer writer(space);
        request.write_head(writer);
        ASSERT_EQ(writer.written().size(), request.head_size());

        Request parsed;
        ASSERT_TRUE(parse_request(writer.written(), parsed)) << kind;
        EXPECT_EQ(parsed.data, request.has(Request::has_data) ? 2U : 0U);
        EXPECT_EQ(parsed.id, request.has(Request::rendezvous) || !request.is_message() ? 3U : 0U);
    }
}

TEST(Request, ContradictionsAreMalformed) {
    const std::string nine = "0900000000000000";
    EXPECT_TRUE(is_request("41 0000" + nine + nine + "00"));
    EXPECT_FALSE(is_request("41 0100" + nine + nine + "00 ff")) << "an RTS with a payload";
    EXPECT_FALSE(is_request("61 0000" + nine + nine + "00")) << "a partial RTS";
    EXPECT_FALSE(is_request("41 0000" + nine + nine + "52" + test::spelled("", 82))) << "nine keys";
    EXPECT_FALSE(is_request("41 0000 0100000000800000" + nine + "00")) << "more than 128 TiB";
    EXPECT_TRUE(is_request("21 0800" + nine + test::spelled("", 8)));
    EXPECT_FALSE(is_request("21 0900" + nine + test::spelled("", 9))) << "partial, with nothing to come";
    EXPECT_FALSE(is_request("06 0000" + test::spelled("", 26))) << "an unknown type";
}

TEST(AddressText, ToleratesSpacesAndLetterCase) {
    EXPECT_EQ(braid::Address::parse(" EFA:FE80/00000000000000FF/0\n").to_string(),
              "efa:fe80/00000000000000ff/0");
}

TEST(AddressText, RefusesWhatIsNone) {
    for (const char* text : {"", "a host:1", "10.0.0.1", "10.0.0.1:65536", "fd00::1:7471", "10.0.0.1:1/0/0",
                             "10.0.0.1:1/1", "shm:01", "efa:0g/1/1", "efa:012/1/1"}) {
        EXPECT_THROW(braid::Address::parse(text), Error) << text;
    }
}

}  // namespace
}  // namespace braid::wire
