// The rings against plain memory. Expected bytes are spelled out, not taken from the structs under test.

#include "efa/rings.hpp"

#include <gtest/gtest.h>

#include <numeric>
#include <vector>

namespace braid::driver::efa {
namespace {

using Octets = std::vector<std::uint8_t>;

constexpr std::uint32_t unrung = 0xdead'beef;
constexpr Destination peer{.handle_number = 0x0a0b, .queue_pair = 0x0c0d, .queue_key = 0x1122'3344};
constexpr Segment buffer{.length = 0x0102, .key = 0xff55'6677, .address = 0x8182'8384'8586'8788};

class FakeRing {
public:
    FakeRing(std::uint32_t entry_size, std::uint32_t size, std::uint8_t fill = 0xee)
        : memory_{reinterpret_cast<std::byte*>(bytes_.data()), entry_size, size, &doorbell} {
        bytes_.fill(fill);
    }

    const RingMemory& memory() const { return memory_; }
    std::uint8_t* at(std::size_t index) { return &bytes_.at(index * memory_.entry_size); }
    Octets entry(std::size_t index) { return {at(index), at(index) + memory_.entry_size}; }

    std::uint32_t doorbell = unrung;

private:
    alignas(64) std::array<std::uint8_t, 16384> bytes_{};
    RingMemory memory_;
};

/// A descriptor for `peer`, with request 0x0201.
Octets descriptor(std::uint8_t kind, std::uint8_t count, const Octets& rest, std::size_t size = 64) {
    Octets bytes = {0x01, 0x02, kind, 0x1c, 0x0d, 0x0c, count, 0,    0,    0,
                    0,    0,    0x0b, 0x0a, 0,    0,    0x44,  0x33, 0x22, 0x11};
    bytes.resize(size);
    std::ranges::copy(rest, bytes.begin() + 32);
    return bytes;
}

Octets buffer_bytes() {
    return {0x02, 0x01, 0, 0, 0x77, 0x66, 0x55, 0, 0x88, 0x87, 0x86, 0x85, 0x84, 0x83, 0x82, 0x81};
}

ConstBytes as_bytes(const Octets& octets) {
    return std::as_bytes(std::span(octets));
}

TEST(SendRing, NothingReachesTheDeviceBeforeFlush) {
    FakeRing fake(64, 8);
    SendRing ring(fake.memory(), 7);
    ring.send(0x0201, peer, buffer);
    EXPECT_EQ(fake.entry(0), Octets(64, 0xee));
    EXPECT_EQ(fake.doorbell, unrung);

    ring.flush();
    EXPECT_EQ(fake.entry(0), descriptor(0x80, 1, buffer_bytes()));
    EXPECT_EQ(fake.entry(1), Octets(64, 0xee));
    EXPECT_EQ(fake.doorbell, 1U);
}

TEST(SendRing, InlineBytesOfEverySizeAreJoinedAndLeaveNoTrace) {
    for (const auto& [entry_size, limit] : {std::pair(64U, 32), std::pair(128U, 80)}) {
        FakeRing fake(entry_size, 128);
        SendRing ring(fake.memory(), 7);
        for (int size = limit; size >= 0; --size) {
            Octets payload(size);
            std::iota(payload.begin(), payload.end(), 1);
            ring.send_inline(0x0201, peer, as_bytes(payload).first(size / 3),
                             as_bytes(payload).subspan(size / 3));
            ring.flush();
            ASSERT_EQ(fake.entry(limit - size), descriptor(0xa0, size, payload, entry_size));
        }
    }
}

TEST(SendRing, CopiesNameTheRemoteSegmentFirstWithItsWholeKey) {
    FakeRing fake(64, 8);
    SendRing ring(fake.memory(), 7);
    const Segment remote{.key = 0xa1a2'a3a4, .address = 0x90};
    const RequestId request = 0x0201;
    const Range range{.remote = 9, .length = buffer.length};
    ring.copy_ranges(&request, peer, {Operation::read, buffer, remote}, {&range, 1});
    ring.copy_ranges(&request, peer, {Operation::write, buffer, remote}, {&range, 1});

    Octets segments = {0, 0, 0, 0, 0xa4, 0xa3, 0xa2, 0xa1, 0x99, 0, 0, 0, 0, 0, 0, 0};
    std::ranges::copy_n(buffer_bytes().begin(), 4, segments.begin());  // Both have the same length.
    std::ranges::copy(buffer_bytes(), std::back_inserter(segments));
    EXPECT_EQ(fake.entry(0), descriptor(0x81, 1, segments));
    EXPECT_EQ(fake.entry(1), descriptor(0x82, 1, segments));
}

TEST(SendRing, PhaseFlipsEachLapAndTheDoorbellWrapsAt16Bits) {
    FakeRing fake(64, 8);
    SendRing ring(fake.memory(), 7);
    for (std::uint32_t first = 0; first < 70'000; first += 3) {
        for (std::uint32_t index = first; index < first + 3; ++index) ring.send(index % 256, peer, buffer);
        ring.flush();
        ASSERT_EQ(fake.doorbell, (first + 3) % 65'536);
        for (std::uint32_t index = first; index < first + 3; ++index) {
            ASSERT_EQ(fake.at(index % 8)[0], index % 256);
            ASSERT_EQ(fake.at(index % 8)[3], 0x1c + index / 8 % 2);
        }
    }
}

TEST(SendRing, NoDoorbellCoversMoreThanTheBatchLimit) {
    for (const std::uint32_t limit : {1, 5, 65'535}) {
        FakeRing fake(64, 128);
        fake.doorbell = 0;
        SendRing ring(fake.memory(), limit);
        for (std::uint32_t posted = 1; posted <= 100; ++posted) {
            ring.send(posted, peer, buffer);
            ASSERT_LE(posted - fake.doorbell, limit);
            ASSERT_EQ(fake.entry(fake.doorbell), Octets(64, 0xee));
        }
        ring.flush();
        EXPECT_EQ(fake.doorbell, 100U);
        for (std::uint32_t index = 0; index < 100; ++index) ASSERT_EQ(fake.at(index)[0], index + 1);
    }
}

TEST(ReceiveRing, WritesWholeEntriesAndWraps) {
    FakeRing fake(16, 4);
    ReceiveRing ring(fake.memory());
    for (std::uint32_t index = 0; index < 65'541; ++index) ring.post(0x0201, buffer);
    ring.post(0x0403, buffer);
    EXPECT_EQ(fake.doorbell, unrung);

    ring.flush();
    EXPECT_EQ(fake.doorbell, 6U);
    EXPECT_EQ(fake.entry(1), (Octets{0x88, 0x87, 0x86, 0x85, 0x84, 0x83, 0x82, 0x81, 0x03, 0x04, 0x02, 0x01,
                                     0x77, 0x66, 0x55, 0xc0}));
    EXPECT_EQ(fake.entry(4), Octets(16, 0xee));
}

void complete(FakeRing& fake, std::uint32_t position, std::uint8_t status, bool is_receive) {
    const std::uint8_t flags = (is_receive ? 4 : 2) | (position / fake.memory().size % 2 == 0 ? 1 : 0);
    const Octets entry = {static_cast<std::uint8_t>(position), 0x01, status, flags, 0, 0, 0xe0, 0x22};
    std::ranges::copy(entry, fake.at(position % fake.memory().size));
}

Completion take(CompletionRing& ring) {
    Completion taken;
    ring.take([&](const Completion& completion) { taken = completion; },
              [](const WriteArrival&) { ADD_FAILURE() << "it is no write"; });
    return taken;
}

TEST(CompletionRing, TakesEachEntryOnceOverManyLaps) {
    for (const std::uint32_t entry_size : {16, 32}) {
        FakeRing fake(entry_size, 4, 0);
        RingMemory without_doorbell = fake.memory();
        without_doorbell.doorbell = nullptr;
        CompletionRing ring(without_doorbell);
        for (std::uint32_t position = 0; position < 300; ++position) {
            ASSERT_FALSE(ring.has_entry());
            complete(fake, position, position % 19, position % 3 == 0);
            ASSERT_TRUE(ring.has_entry());

            const Completion completion = take(ring);
            ASSERT_EQ(completion.request, 0x100 + position % 256);
            ASSERT_EQ(completion.status, static_cast<VendorStatus>(position % 19));
            ASSERT_EQ(completion.is_receive, position % 3 == 0);
            ASSERT_EQ(completion.length, 8928);
        }
    }
}

TEST(CompletionRing, AWriteWithAnImmediateNamesItsSource) {
    FakeRing fake(32, 4, 0);
    const Octets entry = {2,    1,    0,    0x2d, 0,    0,    0x04, 0x03, 0x06,
                          0x05, 0x08, 0x07, 0x0c, 0x0b, 0x0a, 0x09, 0x0e, 0x0d};
    std::ranges::copy(entry, fake.at(0));
    WriteArrival write;
    CompletionRing(fake.memory())
        .take([](const Completion&) {}, [&](const WriteArrival& taken) { write = taken; });
    EXPECT_EQ(write.request, 0x0102);
    EXPECT_TRUE(write.source == (Source{0x0506, 0x0708}));
    EXPECT_EQ(write.immediate, 0x090a'0b0cU);
    EXPECT_EQ(write.length, 0x0d0e'0304U);
}

TEST(CompletionRing, TheDeviceHearsOfProgressInTime) {
    FakeRing fake(32, 128, 0);
    fake.doorbell = 0;
    CompletionRing ring(fake.memory());
    for (std::uint32_t position = 0; position < 70'000; ++position) {
        complete(fake, position, 0, true);
        take(ring);
        ASSERT_LE(fake.doorbell, 0xffffU);
        ASSERT_LT((position + 1 - fake.doorbell) % 65'536, CompletionRing::report_interval);
    }
}

TEST(CompletionRing, ArmingCountsInterruptsModuloFour) {
    FakeRing fake(32, 8, 0);
    CompletionRing ring(fake.memory());
    ring.arm(0);
    EXPECT_EQ(fake.doorbell, 0x8000'0000U);

    complete(fake, 0, 0, true);
    take(ring);
    for (const std::uint32_t expected : {0xa000'0001, 0xc000'0001, 0xe000'0001, 0x8000'0001}) {
        ring.arm(1);
        EXPECT_EQ(fake.doorbell, expected);
    }
}

}  // namespace
}  // namespace braid::driver::efa
