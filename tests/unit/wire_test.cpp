#include <gtest/gtest.h>

#include <numeric>

#include "datapath/wire/frames.hpp"
#include "datapath/wire/packet.hpp"
#include "datapath/wire/siphash.hpp"

namespace braid::wire {
namespace {

std::vector<std::byte> from_hex(std::string_view hex) {
    std::vector<std::byte> bytes;
    std::string digits(hex);
    std::erase(digits, ' ');
    for (std::size_t i = 0; i < digits.size(); i += 2) {
        bytes.push_back(static_cast<std::byte>(std::stoi(digits.substr(i, 2), nullptr, 16)));
    }
    return bytes;
}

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
    from_hex("b1 31 03 01  05000000 1122334455667788  f0ffffff f1ffffff  01 01 0200 2a00000000000000 6869");

TEST(Packet, TheSpecificationsExampleParses) {
    Packet packet;
    ASSERT_EQ(parse_packet(example, packet), Parsed::ok);
    EXPECT_EQ(packet.header.flags, packet_flag::numbered | packet_flag::ordered | packet_flag::wants_ack);
    EXPECT_EQ(packet.header.path, 3);
    EXPECT_EQ(packet.header.receiver, (Token{5, 0x8877'6655'4433'2211}));
    EXPECT_EQ(packet.numbers.sequence, first_serial);
    EXPECT_EQ(packet.numbers.order, first_serial + 1);

    Reader reader(packet.payload);
    Request request;
    ASSERT_TRUE(request.parse(reader.get<FrameHead>(), reader));
    EXPECT_EQ(request.type, FrameType::message);
    EXPECT_EQ(request.tag, 42U);
    EXPECT_TRUE(std::ranges::equal(request.payload, std::as_bytes(std::span("hi", 2))));
}

TEST(Packet, EveryCutHeaderIsMalformed) {
    for (std::size_t size = 0; size < numbered_overhead; ++size) {
        Packet packet;
        EXPECT_EQ(parse_packet(ConstBytes(example).first(size), packet), Parsed::malformed) << size;
    }
}

TEST(Packet, AnotherVersionIsToldFromNoise) {
    std::vector<std::byte> bytes = example;
    Packet packet;
    bytes[0] = std::byte{0xb2};
    EXPECT_EQ(parse_packet(bytes, packet), Parsed::foreign_version);
    bytes[0] = std::byte{0x45};
    EXPECT_EQ(parse_packet(bytes, packet), Parsed::malformed);
}

TEST(Request, EveryShapeTakesTheRoomItAnnounces) {
    const std::array<std::byte, max_window_size> window{};
    for (const FrameType type : {FrameType::message, FrameType::write, FrameType::read, FrameType::atomic}) {
        for (std::uint8_t flags = 0; flags < 128; ++flags) {
            const Request request{
                .type = type, .flags = flags, .tag = 1, .data = 2, .id = 3, .window = window};
            std::array<std::byte, Request::max_head_size> space{};
            Writer writer(space);
            request.write_head(writer, 0);
            ASSERT_EQ(writer.written().size(), request.head_size());

            Reader reader(writer.written());
            Request parsed;
            ASSERT_TRUE(parsed.parse(reader.get<FrameHead>(), reader));
            EXPECT_EQ(reader.remaining(), 0U);
            EXPECT_EQ(parsed.data, request.has(Request::has_data) ? 2U : 0U);
            EXPECT_EQ(parsed.id, request.has(Request::offer | Request::receipt) ? 3U : 0U);
        }
    }
}

TEST(AddressText, ToleratesSpacesAndLetterCase) {
    EXPECT_EQ(braid::Address::parse(" EFA:FE80/00000000000000FF/0\n").to_string(),
              "efa:fe80/00000000000000ff/0");
}

TEST(AddressText, RefusesWhatIsNone) {
    for (const char* text : {"", "host:1", "10.0.0.1", "10.0.0.1:65536", "fd00::1:7471", "10.0.0.1:1/0/0",
                             "10.0.0.1:1/1", "shm:01", "efa:0g/1/1", "efa:012/1/1"}) {
        EXPECT_THROW(braid::Address::parse(text), Error) << text;
    }
}

}  // namespace
}  // namespace braid::wire
