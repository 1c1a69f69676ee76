// Sends from the caller's buffer, and what becomes of borrowed buffers when the device dies.

#include <algorithm>

#include "driver/registration.hpp"
#include "tests/efa/model.hpp"

namespace braid::driver::efa {
namespace {

using namespace std::chrono_literals;
using test::Buffer;
using test::pattern;

constexpr std::size_t head_size = 13;

/// Two links, and a packet whose body has a handle.
struct Pair {
    explicit Pair(const OptionValues& options = {}) : sender(0, options), receiver(1, options) {}

    bool send(std::size_t head = head_size, std::size_t size = 3000) {
        const ConstBytes bytes = ConstBytes(packet).first(size);
        const Outgoing datagram{bytes.first(head), bytes.subspan(head), 1, 0, &memory};
        return sender.link->send(route, {&datagram, 1}) == 1;
    }

    bool settles(std::size_t arrivals) {
        return poll_until({&sender, &receiver}, [&] {
            return receiver.received.size() == arrivals && !sender.link->borrows(route);
        });
    }

    Buffer packet = pattern(3000, 1);
    MemoryHandle memory{nullptr, packet};
    End sender;
    End receiver;
    Route route = sender.connect(receiver);
};

TEST(EfaInPlace, ABodyWithAHandleIsBorrowedUntilItsCompletion) {
    for (const char* capabilities : {"read", "no-read,no-write"}) {
        for (const char* mode : {"srd", "ud"}) {
            const ModelSetting device("CAPS", capabilities);
            Pair pair(OptionValues{{"mode", mode}});
            ASSERT_TRUE(pair.sender.traits().sends_in_place);
            const Growth gathered("gathered_sends");
            const Growth registrations("registrations");
            ASSERT_TRUE(pair.send() && pair.send(0) && pair.send());
            EXPECT_TRUE(pair.sender.link->borrows(pair.route));
            EXPECT_FALSE(pair.memory.registrations().close());

            ASSERT_TRUE(pair.settles(3));
            EXPECT_EQ(pair.receiver.received, rig::Payloads(3, pair.packet));
            EXPECT_TRUE(pair.memory.registrations().close());
            EXPECT_EQ(pair.sender.counter("sends_in_place"), 3U);
            EXPECT_EQ(*gathered, 2U) << "a datagram without a head has one segment";
            EXPECT_EQ(*registrations, 1U);
        }
    }
}

TEST(EfaInPlace, WhatFitsInlineIsNotRegistered) {
    Pair pair;
    const Growth registrations("registrations");
    ASSERT_TRUE(pair.send(head_size, 32));
    EXPECT_FALSE(pair.sender.link->borrows(pair.route));
    EXPECT_EQ(*registrations, 0U);
}

TEST(EfaInPlace, ABodyIsCopiedIfItCannotBeRegisteredOrMightNeverComeBack) {
    // The two pools of a link take two registrations.
    for (const auto& [name, value] : {std::pair{"LIMITS", "mr=2"}, {"CAPS", "no-rnr-retry"}}) {
        const ModelSetting device(name, value);
        Pair pair;
        ASSERT_TRUE(pair.send());
        EXPECT_FALSE(pair.sender.link->borrows(pair.route));
        ASSERT_TRUE(pair.settles(1));
        EXPECT_EQ(pair.receiver.received[0], pair.packet);
    }
}

TEST(EfaInPlace, ARevokeWaitsForTheSendsFromItsRange) {
    Pair pair;
    Rdma& rdma = *pair.sender.link->rdma();
    const Window window = rdma.expose(pair.route, {pair.packet, &pair.memory}, Access::read).value();
    ASSERT_TRUE(pair.send());
    ASSERT_FALSE(rdma.revoke(window, Revocation::aborted, 9));
    EXPECT_LE(pair.sender.link->arm(), 5ms);
    ASSERT_TRUE(poll_until({&pair.sender}, [&] { return !pair.sender.copied.empty(); }));
    EXPECT_EQ(pair.sender.copied[0].cookie, 9U);
    EXPECT_FALSE(pair.sender.link->borrows(pair.route));
    EXPECT_EQ(pair.sender.link->arm(), forever);
}

TEST(EfaDeadDevice, HandsOverWhatItAcceptedAndThenEndsEveryRequestAndRoute) {
    constexpr std::size_t count = 70;  // More than fit in two polls.
    Pair pair;
    End& end = pair.sender;
    const Route back = pair.receiver.connect(end);
    for (std::size_t i = 0; i < count; ++i) ASSERT_TRUE(pair.receiver.send(back, {}, 1));
    ASSERT_TRUE(poll_until({&pair.receiver}, [&] { return pair.receiver.sent.size() == count; }));
    // Registers the packet now, because a dead device cannot.
    end.link->rdma()->expose(pair.route, {pair.packet, &pair.memory}, Access::read).value();

    const DeviceFault fault(0, 0, "fatal");
    for (std::size_t i = 0; i < count; ++i) {
        ASSERT_TRUE(pair.send());
        ASSERT_EQ(end.link->rdma()->read(pair.route, {pair.packet, &pair.memory}, {}, 2), Status::ok);
    }
    EXPECT_NE(end.link->arm(), forever);
    ASSERT_TRUE(poll_until({&end}, [&] { return !end.failed.empty(); }));
    EXPECT_EQ(end.failed[0].cause, Status::device_error);
    EXPECT_EQ(end.received.size(), count);
    EXPECT_EQ(std::ranges::count(end.sent, true, &SendResult::unanswered), count);
    EXPECT_EQ(std::ranges::count(end.copied, false, &RdmaResult::succeeded), count);
    EXPECT_FALSE(end.link->borrows(pair.route));
    EXPECT_TRUE(pair.memory.registrations().close());

    Route refused = 0;
    EXPECT_EQ(end.link->connect(pair.receiver.traits().locator, 0, refused), Status::device_error);
    EXPECT_FALSE(pair.send());
    EXPECT_EQ(end.link->arm(), forever);
    EXPECT_TRUE(end.link->poll().empty());
}

}  // namespace
}  // namespace braid::driver::efa
