// Version 1 of the packets and addresses, byte for byte, as docs/wire.md gives them. Releases that differ in
// any of this cannot talk to each other: if a test here has to change, so does the version.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <functional>

#include "datapath/session/identity.hpp"
#include "datapath/wire/frames.hpp"
#include "datapath/wire/probe.hpp"

namespace braid::wire {
namespace {

std::string hex(ConstBytes bytes) {
    std::string digits;
    for (const std::byte byte : bytes) digits += fmt::format("{:02x}", static_cast<unsigned>(byte));
    return digits;
}

/// Hex digits as a test spells them, less the spaces between fields, and filled with zeros to a size.
std::string spelled(std::string digits, std::size_t size = 0) {
    std::erase(digits, ' ');
    digits.resize(std::max(digits.size(), 2 * size), '0');
    return digits;
}

std::vector<std::byte> written(const std::function<void(Writer&)>& write) {
    std::vector<std::byte> bytes(256);
    Writer writer(bytes);
    write(writer);
    bytes.resize(writer.written().size());
    return bytes;
}

ConstBytes bytes_of(std::string_view text) {
    return std::as_bytes(std::span(text));
}

const std::string ip_locator = spelled("01 04 00 1d2f 0a000001", 31);
const std::string ip_address = "01" + ip_locator + spelled("e1a8bf70ab12e64d 0201000000000000");
constexpr const char* ip_address_text = "10.0.0.1:7471/4de612ab70bfa8e1/102";

TEST(Golden, AddressesAsTextAndBytes) {
    const auto with_home = [](const char* home, const char* rest = "") {
        return "01" + spelled(home, 31) + spelled(rest, 16);
    };
    const std::pair<const char*, std::string> addresses[] = {
        {ip_address_text, ip_address},
        {"10.0.0.1:7471", with_home("01 04 00 1d2f 0a000001")},
        {"[fd00::1]:7471", with_home("01 06 00 1d2f fd000000000000000000000000000001")},
        {"verbs:03ab/00000000000000ff/0", with_home("02 03ab", "ff")},
        {"efa-ud:fe80/00000000000000ff/0", with_home("03 fe80", "ff")},
        {"efa:fe8000000001/0123456789abcdef/1", with_home("04 fe8000000001", "efcdab8967452301 01")},
        {"shm:0102030405060708/0807060504030201/abc",
         with_home("05 0102030405060708", "0102030405060708 bc0a")},
    };
    for (const auto& [text, digits] : addresses) {
        const braid::Address address = braid::Address::parse(text);
        EXPECT_EQ(hex(address.bytes()), digits) << text;
        EXPECT_EQ(braid::Address::from_bytes(address.bytes()).to_string(), text);
    }
}

TEST(Golden, APacketWithEverySection) {
    constexpr Token receiver{.index = 5, .nonce = 0x8877'6655'4433'2211};
    const Address address = unpack(braid::Address::parse(ip_address_text));
    Hello hello{.signal = Signal::probe,
                .flags = Hello::bound,
                .mtu = 1472,
                .sender = {.index = 9, .nonce = 0xa1a2'a3a4'a5a6'a7a8},
                .address = address,
                .reply_to = address.home,
                .link_name = 16,
                .argument = 0xc1c2'c3c4'c5c6'c7c8};
    hello.proof = session::Identity(address, "secret", {}).proof(receiver, hello);

    const std::vector<std::byte> bytes = written([&](Writer& writer) {
        writer.put<Header>({.flags = 0x3f, .path = 3, .attempt = 2, .receiver = receiver});
        writer.put<Numbers>({.sequence = first_serial, .order = first_serial + 1});
        writer.put<Fragment>({.offset = 2 * Fragment::unit, .whole_size = 514});
        writer.put<Hello>(hello);
        writer.put<Ack>({.cumulative = 7,
                         .echo_sequence = 9,
                         .echo_attempt = 4,
                         .echo_path = 6,
                         .flags = Ack::has_echo | Ack::congested,
                         .words = 1,
                         .hold_ns = 1000});
        writer.put<std::uint64_t>(0b110);
        writer.append(bytes_of("hi"));
    });
    const std::string hello_digits = spelled("01 01 c005  09000000 a8a7a6a5a4a3a2a1" + ip_address +
                                             ip_locator + "10  c8c7c6c5c4c3c2c1  422a9ab64c86398c");
    EXPECT_EQ(hex(bytes),
              spelled("b1 3f 03 02  05000000 1122334455667788  f0ffffff f1ffffff  0002 0202" + hello_digits +
                      "07000000 09000000 04 06 03 01 e8030000  0600000000000000  6869"));

    Packet packet;
    ASSERT_EQ(parse_packet(bytes, packet), Parsed::ok);
    EXPECT_EQ(packet.numbers.order, first_serial + 1);
    EXPECT_EQ(packet.fragment.whole_size, 514);
    EXPECT_EQ(hex(packet.hello), hello_digits);
    EXPECT_EQ(packet.ack.hold_ns, 1000U);
    EXPECT_EQ(hex(packet.ack_bitmap), "0600000000000000");
    EXPECT_EQ(hex(packet.payload), "6869");
}

TEST(Golden, AnOfferOfARail) {
    const RailOffer offer{.locator = *driver::parse_locator("10.0.0.1:7471"), .link_name = 17, .mtu = 8972};
    EXPECT_EQ(hex(written([&](Writer& writer) { writer.put<RailOffer>(offer); })), ip_locator + "110c23");
}

// The head may not change even with the version.
TEST(Golden, AProbe) {
    const std::vector<std::byte> bytes = written([](Writer& writer) {
        writer.put<ProbeHead>({.id = 7, .reply_to = *driver::parse_locator("10.0.0.1:7471"), .path = 3});
        writer.put<ProbeBody>({.incarnation = 1,
                               .host = 2,
                               .hold_ns = 3,
                               .status = Status::peer_closed,
                               .links = 4,
                               .proof = 5});
    });
    EXPECT_EQ(hex(bytes), spelled("b0 01 01 01  07000000" + ip_locator + "03" +
                                  "0100000000000000 0200000000000000 03000000 11 04 0000 0500000000000000"));
}

TEST(Golden, Requests) {
    const auto head = [](FrameType type, std::uint8_t flags) {
        const Request request{.type = type,
                              .flags = flags,
                              .op = AtomicOp::sum,
                              .datatype = Datatype::uint64,
                              .tag = 0xa1,
                              .data = 0xa2,
                              .length = 0xa3,
                              .id = 0xa4,
                              .key = 0xa5,
                              .offset = 0xa6,
                              .window = bytes_of("win")};
        return hex(written([&](Writer& writer) { request.write_head(writer, 8); }));
    };
    const std::string place = "a500000000000000 a600000000000000";
    EXPECT_EQ(head(FrameType::message, 0), spelled("01 00 0800"));
    EXPECT_EQ(
        head(FrameType::message, Request::tagged | Request::has_data | Request::partial | Request::offer),
        spelled("01 0f 0800  a100000000000000 a200000000000000 a300000000000000 a400000000000000"));
    EXPECT_EQ(head(FrameType::write, Request::receipt), spelled("02 10 0800  a400000000000000" + place));
    EXPECT_EQ(head(FrameType::read, Request::has_window), spelled("03 40 0800" + place + "03 77696e"));
    EXPECT_EQ(head(FrameType::atomic, Request::fetch), spelled("04 20 0800" + place + "02 07"));
}

TEST(Golden, OtherFrames) {
    const auto frame = [](const auto& fields, std::uint8_t flags, std::size_t size) {
        return hex(written([&](Writer& writer) { write_frame(writer, fields, flags, size); }));
    };
    EXPECT_EQ(frame(Pull{.source = 1, .sink = 2, .length = 3}, 0, 17),
              spelled("06 00 1100  0100000000000000 0200000000000000 0300000000000000"));
    EXPECT_EQ(frame(Segment{.sink = 1, .offset = 2}, 0, 1024),
              spelled("07 00 0004  0100000000000000 0200000000000000"));
    EXPECT_EQ(frame(Done{.id = 1}, static_cast<std::uint8_t>(Status::bad_key), 0),
              spelled("08 0d 0000  0100000000000000"));
    EXPECT_EQ(frame(Credit{.byte_limit = 1, .message_limit = 2}, Credit::bytes_denied, 0),
              spelled("09 01 0000  01000000 02000000"));
}

/// Whether the values count up from `first`.
template <class Enum>
bool are_numbered(int first, std::initializer_list<Enum> values) {
    return std::ranges::all_of(values, [&](Enum value) { return static_cast<int>(value) == first++; });
}

TEST(Golden, TheNumbersOfNames) {
    namespace flag = packet_flag;
    const std::vector<int> packet_flags = {flag::numbered, flag::fragment,  flag::hello, flag::ack,
                                           flag::ordered,  flag::wants_ack, flag::rails};
    EXPECT_EQ(packet_flags, (std::vector{1, 2, 4, 8, 16, 32, 64}));
    const std::vector<int> ack_flags = {Ack::has_echo, Ack::congested, Ack::duplicate, Ack::reassembled};
    EXPECT_EQ(ack_flags, (std::vector{1, 2, 4, 8}));
    const std::vector<int> request_flags = {Request::tagged, Request::has_data, Request::partial,
                                            Request::offer};
    EXPECT_EQ(request_flags, (std::vector{1, 2, 4, 8}));
    EXPECT_EQ(static_cast<int>(FrameType::continuation), 5);
    {
        using enum Signal;
        EXPECT_TRUE(are_numbered(0, {none, probe, goodbye, reset, challenge, response}));
    }
    {
        using enum Datatype;
        EXPECT_TRUE(are_numbered(
            0, {int8, uint8, int16, uint16, int32, uint32, int64, uint64, float32, float64, complex_float32,
                complex_float64, long_double, complex_long_double, int128, uint128}));
    }
    {
        using enum AtomicOp;
        EXPECT_TRUE(are_numbered(
            0, {min, max, sum, product, logical_or, logical_and, bitwise_or, bitwise_and, logical_xor,
                bitwise_xor, read, write, swap_if_equal, swap_if_not_equal, swap_if_less_equal, swap_if_less,
                swap_if_greater_equal, swap_if_greater, masked_swap}));
    }
    {
        using enum Status;
        EXPECT_TRUE(are_numbered(0, {ok,
                                     again,
                                     timed_out,
                                     interrupted,
                                     cancelled,
                                     truncated,
                                     no_message,
                                     unknown_sender,
                                     too_large,
                                     invalid_argument,
                                     unknown_peer,
                                     unsupported,
                                     out_of_memory,
                                     bad_key,
                                     out_of_bounds,
                                     access_denied,
                                     key_in_use,
                                     peer_closed,
                                     peer_died,
                                     peer_timed_out,
                                     peer_restarted,
                                     peer_reset,
                                     unreachable,
                                     job_key_mismatch,
                                     protocol_error,
                                     device_error,
                                     address_in_use,
                                     closed,
                                     operation_failed}));
    }
}

}  // namespace
}  // namespace braid::wire
