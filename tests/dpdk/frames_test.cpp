#include "driver/dpdk/frames.hpp"

#include <algorithm>
#include <random>

#include "tests/link/rig.hpp"

namespace braid::driver::dpdk {
namespace {

using rig::Payload;

constexpr Station alice{{2, 0, 0, 0, 0, 1}, {192, 168, 0, 1}};
constexpr Station bob{{2, 0, 0, 0, 0, 2}, {192, 168, 0, 199}};
constexpr std::size_t ip_at = ethernet_header_size;
constexpr std::size_t udp_at = ip_at + 20;

Payload frame_with(const Payload& payload, Checksum checksum = Checksum::software) {
    Payload frame(payload_offset + payload.size() + min_frame_size, std::byte{0xcc});
    const ConstBytes bytes = payload;
    const std::size_t cut = bytes.size() / 3;
    frame.resize(write_datagram(frame.data(), {alice, bob, 1000, 2000, checksum}, bytes.first(cut),
                                bytes.subspan(cut)));
    return frame;
}

/// RFC 1071, word by word.
std::uint16_t slow_sum(ConstBytes bytes, std::uint32_t sum = 0) {
    for (std::size_t i = 0; i < bytes.size(); ++i)
        sum += std::to_integer<unsigned>(bytes[i]) << (i % 2 == 0 ? 8 : 0);
    while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
    return sum;
}

void put(Payload& frame, std::size_t at, std::uint16_t value) {
    frame[at] = static_cast<std::byte>(value >> 8);
    frame[at + 1] = static_cast<std::byte>(value);
}

void mend_ip_checksum(Payload& frame, std::size_t header_size = 20) {
    put(frame, ip_at + 10, 0);
    put(frame, ip_at + 10, ~slow_sum(ConstBytes(frame).subspan(ip_at, header_size)));
}

std::optional<Rejection> rejection_of(const Payload& frame, bool verified = false) {
    const Parsed parsed = parse_frame(frame, bob.ip, verified);
    const auto* rejection = std::get_if<Rejection>(&parsed);
    return rejection != nullptr ? std::optional(*rejection) : std::nullopt;
}

Datagram datagram_of(const Payload& frame) {
    return std::get<Datagram>(parse_frame(frame, bob.ip, false));
}

TEST(Frames, EverySizeHasTheChecksumsOfRfc1071AndParsesBack) {
    for (std::size_t size = 0; size <= 9000; size += 1 + size / 100) {
        const Payload payload = size % 5 == 0 ? Payload(size, std::byte{0xff}) : rig::pattern(size, size);
        const Payload frame = frame_with(payload);
        const ConstBytes bytes = frame;
        ASSERT_EQ(frame.size(), std::max(payload_offset + size, min_frame_size));
        ASSERT_EQ(slow_sum(bytes.subspan(ip_at, 20)), 0xffff);
        const std::uint16_t pseudo = slow_sum(bytes.subspan(ip_at + 12, 8), 17 + 8 + size);
        ASSERT_EQ(slow_sum(bytes.subspan(udp_at), pseudo), 0xffff) << size << " bytes, and zeros as padding";
        ASSERT_TRUE(std::ranges::equal(datagram_of(frame).payload, payload));
        ASSERT_EQ(datagram_of(frame).port, 2000);
    }
}

TEST(Frames, AChecksumIsNeverWrittenAsZero) {
    for (std::uint32_t value = 0; value <= 0xffff; ++value) {
        const Payload frame = frame_with(rig::pattern(2, value));
        ASSERT_NE(slow_sum(ConstBytes(frame).subspan(udp_at + 6, 2)), 0);
    }
}

TEST(Frames, APortCanCompleteAnOffloadedChecksum) {
    Payload frame = frame_with(rig::pattern(101, 1), Checksum::offloaded);
    EXPECT_EQ(rejection_of(frame), Rejection::unfinished_checksum);
    put(frame, udp_at + 6, ~slow_sum(ConstBytes(frame).subspan(udp_at)));
    EXPECT_EQ(frame, frame_with(rig::pattern(101, 1)));
}

TEST(Frames, AnyFlippedBitBehindTheMacAddressesIsCaught) {
    const Payload intact = frame_with(rig::pattern(77, 1));
    for (std::size_t bit = 2 * sizeof(Mac) * 8; bit < intact.size() * 8; ++bit) {
        Payload frame = intact;
        frame[bit / 8] ^= static_cast<std::byte>(1 << bit % 8);
        ASSERT_TRUE(rejection_of(frame)) << "bit " << bit;
    }
}

TEST(Frames, AChecksumThatThePortVerifiedOrThatIsZeroIsNotChecked) {
    Payload frame = frame_with(rig::pattern(40, 1));
    frame.back() ^= std::byte{1};
    EXPECT_EQ(rejection_of(frame), Rejection::bad_checksum);
    EXPECT_FALSE(rejection_of(frame, true));
    EXPECT_FALSE(rejection_of(frame_with(rig::pattern(40, 1), Checksum::none)));
}

TEST(Frames, OptionsAreSkippedMarksAreSeenAndFragmentsAreNotOurs) {
    Payload frame = frame_with(rig::pattern(40, 1));
    EXPECT_FALSE(datagram_of(frame).congested);
    frame.insert(frame.begin() + udp_at, 4, std::byte{1});
    put(frame, ip_at, 0x4603);
    put(frame, ip_at + 2, frame.size() - ip_at);
    mend_ip_checksum(frame, 24);
    EXPECT_TRUE(std::ranges::equal(datagram_of(frame).payload, rig::pattern(40, 1)));
    EXPECT_TRUE(datagram_of(frame).congested);

    put(frame, ip_at + 6, 0x2000);
    mend_ip_checksum(frame, 24);
    EXPECT_EQ(rejection_of(frame), Rejection::foreign);
}

TEST(Frames, ArpRequestsAreBroadcastAndParseBack) {
    Payload frame(min_frame_size);
    ASSERT_EQ(write_arp(frame.data(), {true, alice, {.ip = bob.ip}}), min_frame_size);
    EXPECT_TRUE(std::ranges::equal(ConstBytes(frame).first(6), std::as_bytes(std::span(everyone))));
    const Arp arp = std::get<Arp>(parse_frame(frame, bob.ip, false));
    EXPECT_TRUE(arp.is_request && arp.sender == alice && arp.target.ip == bob.ip);

    write_arp(frame.data(), {false, {everyone, alice.ip}, bob});
    EXPECT_EQ(rejection_of(frame), Rejection::malformed);
}

// Each frame has a heap block of its exact size, so that a sanitizer sees any read beyond it.
TEST(Frames, MangledFramesYieldNothingOutsideThemselves) {
    std::mt19937 random(1);
    Payload arp(min_frame_size);
    write_arp(arp.data(), {true, alice, bob});
    std::array<std::size_t, std::variant_size_v<Parsed>> outcomes{};
    for (int round = 0; round < 300'000; ++round) {
        Payload draft = round % 8 == 0 ? arp : frame_with(rig::pattern(random() % 80, round));
        for (unsigned changes = random() % 4; changes > 0; --changes) {
            draft[random() % payload_offset] =
                static_cast<std::byte>(random() % 2 == 0 ? random() : random() % 70);
        }
        if (round % 8 != 0) mend_ip_checksum(draft);
        const Payload frame(draft.begin(),
                            random() % 4 == 0 ? draft.begin() + random() % draft.size() : draft.end());

        const Parsed parsed = parse_frame(frame, bob.ip, random() % 2 == 0);
        ++outcomes[parsed.index()];
        if (const auto* datagram = std::get_if<Datagram>(&parsed)) {
            ASSERT_GE(datagram->payload.data(), frame.data() + payload_offset) << "round " << round;
            ASSERT_LE(datagram->payload.size(), frame.size());
            ASSERT_LE(datagram->payload.data() + datagram->payload.size(), frame.data() + frame.size());
        }
    }
    for (const std::size_t count : outcomes) EXPECT_GT(count, 10'000U);
}

}  // namespace
}  // namespace braid::driver::dpdk
