// Version 2 of the packets and addresses, byte for byte. Releases that differ in any of this cannot talk to
// each other: if a test here has to change, so does the version.
#include <gtest/gtest.h>

#include <functional>

#include "datapath/net/identity.hpp"
#include "datapath/wire/frames.hpp"
#include "datapath/wire/probe.hpp"
#include "tests/unit/hex.hpp"

namespace braid::wire {
namespace {

using test::bytes_of;
using test::hex;
using test::spelled;

std::vector<std::byte> written(const std::function<void(Writer&)>& write) {
    std::vector<std::byte> bytes(driver::min_mtu);
    Writer writer(bytes);
    write(writer);
    bytes.resize(writer.written().size());
    return bytes;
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

constexpr Token receiver = 0x5544'3322'1100'0005;

TEST(Golden, AFragmentWithAnAck) {
    std::vector<std::byte> bytes = written([](Writer& writer) {
        writer.put<Header>(
            {.flags = 0x1b, .receiver = receiver, .sequence = first_serial, .path = 3, .attempt = 2});
        writer.put<Fragment>({.offset = 2 * Fragment::unit, .whole_size = 514});
        writer.put<Ack>({.cumulative = 7,
                         .echo_sequence = 9,
                         .echo_attempt = 4,
                         .echo_path = 6,
                         .flags = Ack::has_echo | Ack::congested,
                         .words = 1,
                         .hold_ns = 1000,
                         .receive_window = 65536});
        writer.put<std::uint64_t>(0b110);
        seal(writer.written());
        writer.append(bytes_of("hi"));
    });
    EXPECT_EQ(hex(bytes), spelled("b2 b98b5a94 1b 3600  0500001122334455 f0ffffff 03 02  0002 0202"
                                  "07000000 09000000 04 06 03 01 e8030000 00000100  0600000000000000  6869"));

    Packet packet;
    ASSERT_EQ(parse_packet(bytes, packet), Parsed::ok);
    EXPECT_EQ(packet.fragment.whole_size, 514);
    EXPECT_EQ(packet.ack.hold_ns, 1000U);
    EXPECT_EQ(hex(packet.ack_bitmap), "0600000000000000");
    EXPECT_EQ(hex(packet.payload), "6869");
}

TEST(Golden, AHello) {
    const driver::Address address = driver::unpack(braid::Address::parse(ip_address_text));
    Hello hello{.signal = Signal::ping,
                .flags = Hello::bound,
                .link_count = 2,
                .reply_link = 1,
                .lease_us = 1000,
                .features = 0xf1,
                .sender = 0xa1a2'a3a4'a500'0009,
                .argument = 0xc1c2'c3c4'c5c6'c7c8,
                .address = address,
                .links = {{{address.home, 16, 1472}, {address.home, 17, 8972}}}};
    hello.proof = net::Identity("secret", {}).proof(receiver, hello);

    const std::vector<std::byte> bytes = written([&](Writer& writer) { writer.put<Hello>(hello); });
    const std::string links = spelled(ip_locator + "10 c005" + ip_locator + "11 0c23", 8 * sizeof(LinkEntry));
    EXPECT_EQ(hex(bytes),
              spelled("01 01 02 01 e8030000  f100000000000000  090000a5a4a3a2a1  c8c7c6c5c4c3c2c1" +
                      ip_address + links + "5d9cb34d2a2a4482"));
    EXPECT_TRUE(parse_hello(bytes, hello));
}

TEST(Golden, ATaggedMessageOf8BytesFitsTheInlineBytesOfEfa) {
    const Request request{.kind = 1 | Request::tagged, .tag = 42, .payload = bytes_of("8 bytes!")};
    const std::vector<std::byte> bytes = written([&](Writer& writer) {
        writer.put<ShortHeader>({ShortHeader::marker | ShortHeader::ack_now, first_serial, receiver});
        request.write_head(writer);
        writer.append(request.payload);
    });
    EXPECT_EQ(hex(bytes), spelled("c1 f0ffffff 0500001122334455  09 0800 2a00000000000000 3820627974657321"));
    EXPECT_EQ(bytes.size(), 32U);
}

TEST(Golden, AWindow) {
    const std::vector<std::byte> bytes = written([](Writer& writer) {
        writer.put<WindowHead>({.kind = driver::MemoryKind::host, .address = 0xa1});
        writer.put<WindowKey>({.link_name = 0x41, .key = 0xa2});
    });
    EXPECT_EQ(hex(bytes), spelled("00 a100000000000000  41 a200000000000000"));
    EXPECT_EQ(max_window_size, 81U);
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
    EXPECT_EQ(hex(bytes), spelled("b0 01 02 02  07000000" + ip_locator + "03" +
                                  "0100000000000000 0200000000000000 03000000 11 04 0000 0500000000000000"));
}

TEST(Golden, Requests) {
    const auto head = [](RequestType type, std::uint8_t flags, std::string_view payload = "8 bytes!") {
        const Request request{.kind = static_cast<std::uint8_t>(static_cast<int>(type) | flags),
                              .op = AtomicOp::sum,
                              .datatype = Datatype::uint64,
                              .tag = 0xa1,
                              .data = 0xa2,
                              .length = 0xa3,
                              .id = 0xa4,
                              .key = 0xa5,
                              .offset = 0xa6,
                              .window = bytes_of("win"),
                              .payload = bytes_of(payload)};
        return hex(written([&](Writer& writer) { request.write_head(writer); }));
    };
    using enum RequestType;
    const std::string target = "a400000000000000 a500000000000000 a600000000000000";
    EXPECT_EQ(head(message, 0), spelled("01 0800"));
    EXPECT_EQ(head(message, Request::unordered), spelled("81 0800"));
    EXPECT_EQ(head(message, Request::tagged | Request::has_data | Request::partial),
              spelled("39 0800  a100000000000000 a200000000000000 a300000000000000"));
    EXPECT_EQ(head(message, Request::rendezvous, ""),
              spelled("41 0000  a300000000000000 a400000000000000 03 77696e"));
    EXPECT_EQ(head(write, 0), spelled("02 0800" + target));
    EXPECT_EQ(head(read, Request::rendezvous, ""),
              spelled("43 0000  a300000000000000" + target + "03 77696e"));
    EXPECT_EQ(head(atomic, 0), spelled("04 0800" + target + "02 07"));
    EXPECT_EQ(head(fetch_atomic, 0), spelled("05 0800" + target + "02 07"));
}

TEST(Golden, ControlFrames) {
    const auto head = [](const auto& fields, std::string_view payload = "") {
        driver::Frame frame;
        write_control(frame, fields, bytes_of(payload));
        return hex(ConstBytes(frame.head).first(frame.head_size));
    };
    EXPECT_EQ(head(Continuation{.request = 1, .offset = 2}, "hi"), spelled("08 0a00  01000000 02000000"));
    EXPECT_EQ(head(ClearToSend{.source = 1, .sink = 2, .length = 3}, "win"),
              spelled("10 1b00  0100000000000000 0200000000000000 0300000000000000"));
    EXPECT_EQ(head(Segment{.sink = 1, .offset = 2}, "hi"),
              spelled("18 1200  0100000000000000 0200000000000000"));
    EXPECT_EQ(head(Finish{.id = 1, .status = Status::bad_key}), spelled("20 0900  0100000000000000 0d"));
    EXPECT_EQ(head(Credit{.byte_limit = 1, .message_limit = 2, .bytes_denied = 1}),
              spelled("28 0900  01000000 02000000 01"));
    EXPECT_EQ(head(KeyRequest{.key = 1}), spelled("40 0800  0100000000000000"));
    EXPECT_EQ(head(KeyReply{1, 2, 3, 4, 1, 5}, "win"),
              spelled("48 1e00  0100000000000000 0200000000000000 0300000000000000 04 01 05"));
    EXPECT_EQ(head(Notice{.data = 1, .key = 2, .offset = 3, .length = 4}),
              spelled("50 2000  0100000000000000 0200000000000000 0300000000000000 0400000000000000"));
    EXPECT_EQ(head(ImmediateQuery{.id = 1, .count = 2}), spelled("58 0c00  0100000000000000 02000000"));
}

/// Whether the values count up from `first`.
template <class Enum>
bool are_numbered(int first, std::initializer_list<Enum> values) {
    return std::ranges::all_of(values, [&](Enum value) { return static_cast<int>(value) == first++; });
}

TEST(Golden, TheNumbersOfNames) {
    namespace flag = packet_flag;
    const std::vector<int> packet_flags = {flag::numbered, flag::fragment, flag::hello, flag::ack,
                                           flag::ack_now};
    EXPECT_EQ(packet_flags, (std::vector{1, 2, 4, 8, 16}));
    const std::vector<int> hello_flags = {Hello::bound, Hello::established, Hello::seeks_local,
                                          Hello::seeks_path};
    EXPECT_EQ(hello_flags, (std::vector{1, 2, 4, 8}));
    const std::vector<int> ack_flags = {Ack::has_echo, Ack::congested,    Ack::duplicate, Ack::reassembled,
                                        Ack::pong,     Ack::pushing_back, Ack::lease};
    EXPECT_EQ(ack_flags, (std::vector{1, 2, 4, 8, 16, 32, 64}));
    {
        using enum Control;
        const std::vector later = {ping, withdraw, key_request, key_reply, key_query};
        EXPECT_EQ(hex(std::as_bytes(std::span(later))), "3038404880");
    }
    {
        using enum Signal;
        EXPECT_TRUE(are_numbered(0, {none, ping, goodbye, reset, redirect}));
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
                                     operation_failed,
                                     expired,
                                     peer_cancelled,
                                     bad_memory}));
    }
}

}  // namespace
}  // namespace braid::wire
