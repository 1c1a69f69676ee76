// ARP and the sharing of a port, on a fake Nic.

#include <mutex>
#include <thread>

#include "driver/dpdk/ethernet_port.hpp"
#include "tests/dpdk/fake_nic.hpp"
#include "tests/link/rig.hpp"

namespace braid::driver::dpdk {
namespace {

using namespace std::chrono_literals;
using namespace fake;

class OverFakeNic : public ::testing::Test {
protected:
    void TearDown() override { EXPECT_EQ(wire.buffers.size(), 0U) << "buffers leaked"; }

    void arrive(std::uint16_t udp_port, const Payload& payload) {
        Payload& frame = wire.arriving.emplace_back(room);
        frame.resize(write_datagram(frame.data(), {peer, self, 9, udp_port}, payload, {}));
    }

    std::vector<Payload> take_sent() { return std::exchange(wire.sent, {}); }

    static Arp arp_in(const Payload& frame) { return std::get<Arp>(parse_frame(frame, peer.ip, false)); }

    static bool goes_to(const Payload& frame, const Mac& mac) {
        return std::ranges::equal(ConstBytes(frame).first(mac.size()), std::as_bytes(std::span(mac)));
    }

    Wire wire;
};

class Resolving : public OverFakeNic {
protected:
    void send(Neighbour& neighbour, Duration at) {
        Frame frame{};
        nic.allocate({&frame, 1});
        neighbours.use(neighbour, Time(at));
        neighbours.hold(neighbour, {&frame, 1}, Time(at));
    }

    FakeNic nic{wire};
    Neighbours neighbours{nic, self};
    Neighbour& next_hop = *neighbours.find_or_add(peer.ip);
};

TEST_F(Resolving, FramesWaitForTheAnswerToOneRequest) {
    for (int i = 0; i < 3; ++i) send(next_hop, 1s);
    ASSERT_EQ(wire.sent.size(), 1U);
    EXPECT_EQ(arp_in(take_sent()[0]).target.ip, peer.ip);

    neighbours.hear({false, peer, self}, Time(1s));
    ASSERT_EQ(wire.sent.size(), 3U);
    for (const Payload& frame : wire.sent) EXPECT_TRUE(goes_to(frame, peer.mac));
}

TEST_F(Resolving, ReplyAddressesFromTheWireFillNeitherTheTableNorTheQueue) {
    for (int i = 0; i < 10'000; ++i) {
        const Ipv4 address{10, 1, static_cast<std::uint8_t>(i / 256), static_cast<std::uint8_t>(i)};
        Neighbour& named = *neighbours.find_or_add(address);
        send(named, 1s);
        neighbours.release(named);
    }
    EXPECT_LT(neighbours.size(), 2000U);

    send(next_hop, 1s);
    take_sent();
    neighbours.hear({false, peer, self}, Time(1s));
    EXPECT_EQ(take_sent().size(), 1U);
    neighbours.tick(Time(3s));
    EXPECT_FALSE(neighbours.waiting());
}

TEST_F(Resolving, ASilentHostIsAskedAgainAndThenCostsItsFramesOnly) {
    Neighbour& dead = *neighbours.find_or_add({10, 0, 0, 3});
    for (int i = 0; i < 1000; ++i) send(dead, 1s);
    send(next_hop, 1s);
    take_sent();
    neighbours.hear({false, peer, self}, Time(1s));
    EXPECT_EQ(take_sent().size(), 1U);

    neighbours.tick(Time(1010ms));
    EXPECT_EQ(take_sent().size(), 0U);
    neighbours.tick(Time(1100ms));
    EXPECT_EQ(take_sent().size(), 1U);
    neighbours.tick(Time(3s));
    EXPECT_FALSE(neighbours.waiting());
    EXPECT_EQ(neighbours.lost(), 1000U);
}

TEST_F(Resolving, AnAddressThatMovesIsFollowed) {
    neighbours.hear({false, peer, self}, Time(1s));
    neighbours.use(next_hop, Time(5s));
    EXPECT_EQ(take_sent().size(), 0U);
    neighbours.use(next_hop, Time(12s));
    EXPECT_TRUE(arp_in(take_sent().at(0)).is_request);
    EXPECT_TRUE(next_hop.known);

    const Station moved{{2, 9, 9, 9, 9, 9}, peer.ip};
    neighbours.hear({false, moved, self}, Time(12s));
    EXPECT_EQ(next_hop.station, moved);
}

TEST_F(Resolving, OnlyRequestsForTheOwnAddressAreAnswered) {
    neighbours.hear({true, peer, {.ip = {10, 0, 0, 3}}}, Time(1s));
    neighbours.hear({true, {peer.mac, self.ip}, {.ip = self.ip}}, Time(1s));
    neighbours.hear({true, peer, {.ip = self.ip}}, Time(1s));
    ASSERT_EQ(wire.sent.size(), 1U);
    const Arp answer = arp_in(wire.sent[0]);
    EXPECT_TRUE(!answer.is_request && answer.sender == self && goes_to(wire.sent[0], peer.mac));
    EXPECT_EQ(neighbours.find_or_add(self.ip)->station, self);
}

class Sharing : public OverFakeNic {
protected:
    void SetUp() override {
        for (std::size_t i = 0; i < queues.size(); ++i) port.bind(100 + i, queues[i]);
    }

    void TearDown() override {
        for (LinkQueue& queue : queues) port.detach(queue);
        OverFakeNic::TearDown();
    }

    rig::Payloads drain(LinkQueue& queue) {
        rig::Payloads all;
        for (auto batch = port.poll(queue); !batch.empty() || !wire.arriving.empty();
             batch = port.poll(queue)) {
            for (const Incoming& datagram : batch)
                all.emplace_back(datagram.bytes.begin(), datagram.bytes.end());
        }
        return all;
    }

    EthernetPort port{std::make_unique<FakeNic>(wire), self.ip, 1200, true};
    std::array<LinkQueue, 4> queues = {LinkQueue(100), LinkQueue(101), LinkQueue(102), LinkQueue(103)};
};

TEST_F(Sharing, EachLinkGetsItsOwnDatagramsInOrder) {
    const rig::Payloads payloads = rig::patterns(100, 50);
    for (const Payload& payload : payloads) {
        for (const std::uint16_t udp_port : {100, 101, 999}) arrive(udp_port, payload);
    }
    arrive(100, Payload(1201));
    EXPECT_EQ(drain(queues[0]), payloads);
    EXPECT_EQ(drain(queues[1]), payloads);
    EXPECT_EQ(drain(queues[2]).size(), 0U);
    EXPECT_EQ(port.counters()["foreign_frames"], 100U);
    EXPECT_EQ(port.counters()["dropped_malformed"], 1U);
}

TEST_F(Sharing, LinksThatNeverPollHoldBoundedMemoryAndStarveNobody) {
    const rig::Payloads payloads = rig::patterns(3000, 20);
    for (const Payload& payload : payloads) {
        for (const std::uint16_t udp_port : {100, 101, 102, 103}) arrive(udp_port, payload);
    }
    EXPECT_EQ(drain(queues[0]), payloads);
    EXPECT_EQ(wire.buffers.size(), EthernetPort::max_backlog);
    EXPECT_EQ(port.counters()["dropped_queue_full"], 9000 - EthernetPort::max_backlog);
}

TEST_F(Sharing, UnbindingAPortDropsOnlyWhatWasQueuedForIt) {
    port.bind(200, queues[1]);
    const rig::Payloads kept = rig::patterns(50, 20);
    for (const Payload& payload : kept) {
        arrive(200, Payload(30));
        arrive(101, payload);
    }
    drain(queues[0]);
    port.unbind(200);
    EXPECT_EQ(wire.buffers.size(), kept.size());
    EXPECT_EQ(drain(queues[1]), kept);
}

TEST_F(Sharing, AnOldMacIsAskedForAgainByALinkThatOnlyPolls) {
    Neighbour& next_hop = *port.neighbour(queues[0], peer.ip);
    next_hop = {peer, true, std::chrono::steady_clock::now() - 1s, 1};
    for (int i = 0; i < 16; ++i) port.poll(queues[0]);
    const rig::Payloads payloads = rig::patterns(1, 300);
    EXPECT_EQ(port.send(queues[0], {&next_hop, peer.ip, 7}, rig::datagrams(payloads)), 1U);
    ASSERT_EQ(wire.sent.size(), 2U);
    EXPECT_TRUE(arp_in(wire.sent[0]).is_request);
}

TEST(PortLock, KeepsItsOwnerAndOthersApartWhileTheBiasComesAndGoes) {
    PortLock lock;
    const int link = 0;
    volatile std::uint64_t count = 0;
    std::atomic<std::uint64_t> by_owner = 0;
    constexpr std::uint64_t by_other = 5000;
    {
        const std::jthread owner([&](const std::stop_token& stop) {
            for (; !stop.stop_requested(); by_owner.store(by_owner.load() + 1, std::memory_order_relaxed)) {
                const PortLock::Guard guard(lock, &link);
                count = count + 1;
            }
        });
        for (std::uint64_t i = 0; i < by_other; ++i) {
            const std::lock_guard guard(lock);
            count = count + 1;
            lock.bias_to(i % 4 != 0 ? &link : nullptr);
        }
    }
    EXPECT_EQ(std::uint64_t{count}, by_owner + by_other);
}

TEST_F(Sharing, ASiblingIsReachedWithoutTheWire) {
    const rig::Payloads payloads = rig::patterns(70, 300);
    EXPECT_EQ(
        port.send(queues[0], {port.neighbour(queues[0], self.ip), self.ip, 101}, rig::datagrams(payloads)),
        70U);
    EXPECT_EQ(drain(queues[1]), payloads);
    EXPECT_TRUE(wire.sent.empty());
}

TEST_F(Sharing, AFullRingTakesOnlyTheFirstDatagramsAndPathsDifferInSourcePort) {
    Neighbour& next_hop = *port.neighbour(queues[0], peer.ip);
    next_hop = {peer, true, never};
    const rig::Payloads payloads = rig::patterns(70, 300);
    std::vector<Outgoing> batch = rig::datagrams(payloads);
    for (std::size_t i = 0; i < batch.size(); ++i) batch[i].path = i % max_paths;
    wire.transmit_room = 40;
    EXPECT_EQ(port.send(queues[0], {&next_hop, peer.ip, 7}, batch), 40U);

    std::set<Payload> source_ports;
    for (const Payload& frame : wire.sent)
        source_ports.emplace(&frame[payload_offset - 8], &frame[payload_offset - 6]);
    EXPECT_EQ(source_ports.size(), max_paths);
}

}  // namespace
}  // namespace braid::driver::dpdk
