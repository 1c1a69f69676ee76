// The sender for NIC-reliable rails on scripted links, for orders of events that a fabric rarely produces.
#include <gtest/gtest.h>

#include "datapath/nic/sender.hpp"
#include "tests/unit/stub_link.hpp"

namespace braid::nic {
namespace {

using namespace std::chrono_literals;
using wire::Ack;

class ScriptedLink final : public test::StubLink {
public:
    ScriptedLink() { its_traits.reliability = driver::Reliability::reliable; }

    std::size_t send(driver::Route, std::span<const driver::Outgoing> batch) noexcept override {
        if (is_full) return 0;
        sent.insert(sent.end(), batch.begin(), batch.end());
        return batch.size();
    }

    bool is_full = false;
    std::vector<driver::Outgoing> sent;
};

/// Two rails, under a lease. The first packet takes rail 0.
class NicSender : public testing::Test, TimeSource {
protected:
    NicSender() { pong(0, sender.stamp_ping()); }

    Time now() noexcept override { return time; }

    bool send(ConstBytes body = {}, driver::MemoryHandle* memory = nullptr) {
        const driver::Frame frame{.head = {}, .head_size = 4, .body = body, .memory = memory};
        EXPECT_TRUE(sender.queue.start_packet(frame, {.capacity = sender.capacity(), .is_followed = true}));
        sender.queue.seal();
        return sender.transmit(receiver);
    }

    void result(std::size_t rail, std::size_t datagram, driver::SendResult outcome) {
        outcome.cookie = links[rail].sent.at(datagram).cookie;
        sender.on_send_result(outcome);
        sender.transmit(receiver);
    }

    void pong(std::uint8_t rail, wire::Serial stamp, std::uint8_t flags = 0) {
        flags |= Ack::pong | Ack::lease;
        sender.on_ack(
            {.cumulative = sender.handled, .echo_sequence = stamp, .echo_attempt = rail, .flags = flags}, {});
    }

    /// Lets 200 ms pass. `answer` gets the stamp of each round of pings.
    void wait(const std::function<void(wire::Serial)>& answer) {
        for (int step = 0; step < 200; ++step) {
            time += 1ms;
            clock.start_batch();
            if (time >= sender.deadline()) sender.on_timer(time);
            if (std::exchange(sender.pings_due, 0) != 0) answer(sender.stamp_ping());
            sender.transmit(receiver);
        }
    }

    void wait_while_only_rail_1_answers() {
        wait([&](wire::Serial stamp) { pong(1, stamp); });
    }

    std::int32_t acknowledged() const { return wire::distance(wire::first_serial, sender.acknowledged); }

    Time time = Time{} + 1s;
    BatchClock clock{*this};
    std::unique_ptr<packet::Batch> batch = std::make_unique<packet::Batch>();
    packet::Resources resources{clock, *batch};
    std::array<ScriptedLink, 2> links;
    std::array<packet::EndpointLink, 2> uses{
        {{links.data(), &links[0].traits()}, {&links[1], &links[1].traits()}}};
    std::array<packet::Rail, 2> rails{{{uses.data()}, {&uses[1]}}};
    packet::Receiver receiver{resources};
    Sender sender{resources, rails, 1, 0, 10s};
};

TEST_F(NicSender, ALateResultIsNotTakenForTheNewTransmissions) {
    send();
    wait_while_only_rail_1_answers();
    ASSERT_EQ(links[1].sent.size(), 1U);
    pong(0, sender.stamp_ping());

    result(0, 0, {.unanswered = true});
    EXPECT_FALSE(sender.is_down(0) || sender.is_down(1));
    EXPECT_EQ(links[0].sent.size() + links[1].sent.size(), 2U);
}

TEST_F(NicSender, APacketThatAnOldRailMayStillSendNeedsThePeersAck) {
    send();
    wait_while_only_rail_1_answers();
    result(1, 0, {.delivered = true});
    EXPECT_EQ(acknowledged(), 0);
    sender.on_ack({.cumulative = wire::first_serial + 1}, {});
    EXPECT_EQ(acknowledged(), 1);

    send();
    result(1, 1, {.delivered = true});
    EXPECT_EQ(acknowledged(), 2);
}

TEST_F(NicSender, ASendThatWaitsForASilentOrPushingBackReceiverIsNoFailure) {
    send();
    wait([](wire::Serial) {});
    wait([&](wire::Serial stamp) { pong(1, stamp, Ack::pushing_back); });
    EXPECT_FALSE(sender.is_down(0));
    EXPECT_TRUE(links[1].sent.empty());
}

TEST_F(NicSender, OnlyAPingFromAfterTheDoubtClearsARail) {
    const wire::Serial early = sender.stamp_ping();
    send();
    result(0, 0, {.unanswered = true});
    sender.suspect(1);
    for (const std::uint8_t rail : {0, 1}) pong(rail, early);
    EXPECT_TRUE(sender.is_down(0));
    EXPECT_FALSE(sender.was_down_at(0, early));
    EXPECT_EQ(sender.suspects, packet::only(1));

    for (const std::uint8_t rail : {0, 1}) pong(rail, sender.stamp_ping());
    EXPECT_FALSE(sender.is_down(0));
    EXPECT_EQ(sender.suspects, 0);
}

TEST_F(NicSender, ARailThatIsOnlyDownTakesOverFromOneThatHasFailed) {
    send();
    result(0, 0, {.unanswered = true});
    ASSERT_TRUE(sender.fail(1));
    sender.transmit(receiver);
    EXPECT_EQ(links[0].sent.size(), 2U);
    pong(1, sender.stamp_ping());
    EXPECT_TRUE(sender.is_down(1));
    EXPECT_FALSE(sender.fail(0));
}

TEST_F(NicSender, AFullLinkHoldsUpNoOther) {
    links[0].is_full = true;
    EXPECT_TRUE(send());
    EXPECT_EQ(links[1].sent.size(), 1U);
    links[1].is_full = true;
    EXPECT_FALSE(send());
}

TEST_F(NicSender, ABodyWithAHandleIsBorrowedWhateverItsSize) {
    std::array<std::byte, 40> body{};
    driver::MemoryHandle memory(nullptr, body);
    send(body, &memory);
    EXPECT_EQ(links[0].sent.at(0).body.data(), body.data());
    EXPECT_EQ(links[0].sent.at(0).memory, &memory);
}

}  // namespace
}  // namespace braid::nic
