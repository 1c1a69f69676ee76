// Timeouts while the congestion window is full. A sender hangs if its tail probe waits for the window, or if
// it is not the oldest packet: the receiver may have room for no other.
#include <gtest/gtest.h>

#include "tests/unit/sender_rig.hpp"

namespace braid::test {
namespace {

class AFullWindow : public testing::Test, protected SenderRig {
protected:
    AFullWindow() {
        while (sender.has_room()) {
            add(1000);
            transmit();
        }
        add(1000);
        link.sent.clear();
    }

    void time_out() {
        time = sender.deadline();
        clock.start_batch();
        sender.on_timer(time);
    }

    const std::vector<wire::Serial> only_the_oldest{wire::first_serial};
};

TEST_F(AFullWindow, SendsNothingBeforeATimeout) {
    EXPECT_TRUE(transmit());
    EXPECT_TRUE(link.sent.empty());
}

TEST_F(AFullWindow, LetsAProbeGoThatTheLinkRefusedAtFirst) {
    time_out();
    link.room = 0;
    EXPECT_FALSE(transmit());
    link.room = 1;
    transmit();
    EXPECT_EQ(link.sent, only_the_oldest);
}

TEST_F(AFullWindow, IsProbedWithItsOldestPacketEvenIfThatIsStillDue) {
    time_out();
    time_out();
    EXPECT_EQ(sender.queue.next_due()->sequence, wire::first_serial);
}

TEST_F(AFullWindow, DrawsTwoResendsFromSilenceAndThenOnlyPings) {
    for (int timeouts = 0; timeouts < 20; ++timeouts) {
        time_out();
        transmit();
    }
    EXPECT_EQ(sender.packets_resent, 2U);
    EXPECT_EQ(sender.pings_due, 1);
}

class GsoPadding : public testing::Test, protected SenderRig {};

// One damaged bit would turn the padding into an empty message.
TEST_F(GsoPadding, StartsWithinWhatTheChecksumCovers) {
    const std::vector<std::byte> body(900);
    const driver::Frame frame{.head_size = 3, .body = body};
    const packet::SendQueue::Packing packing{.capacity = 1000, .is_followed = true, .has_gso = true};
    ASSERT_TRUE(sender.queue.start_packet(frame, packing));
    ASSERT_TRUE(sender.queue.start_packet(frame, packing));
    EXPECT_EQ(sender.queue.next_due()->payload_size(), 1000U);
    EXPECT_GT(sender.queue.next_due()->checked_size, frame.size());
}

}  // namespace
}  // namespace braid::test
