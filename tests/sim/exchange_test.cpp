// Short exchanges, packet by packet: every pattern of early losses, coalescing, and counters that wrap.
#include <gtest/gtest.h>

#include <set>

#include "datapath/wire/packet.hpp"
#include "tests/sim/model.hpp"
#include "tests/sim/stream.hpp"

namespace braid::sim {
namespace {

constexpr unsigned early_packets = 8;

/// Posts one operation of node `from` on the other node, and whatever that one needs for it.
void post(Cluster& cluster, Model& model, Operation kind, std::size_t from, std::size_t size) {
    const std::size_t to = 1 - from;
    Random& random = cluster.world.random();
    Record& record = model.prepare(kind, from, peer(to), size);
    Endpoint& endpoint = cluster[from].endpoint();
    const Buffer content = pattern(record.id, size);
    const Buffer space(size, blank);
    record.memory = Scattered(kind == Operation::read ? space : content, 1, random);
    if (kind == Operation::send) {
        model.posted(record, endpoint.send(peer(to), record.memory.const_parts(), record.post));
        Record& receive = model.prepare(Operation::receive, to, any_peer, size);
        receive.memory = Scattered(space, 1, random);
        return model.posted(receive, cluster[to].endpoint().receive(receive.memory.parts(), receive.wanted));
    }

    record.source = record.id;
    record.remote = Scattered(kind == Operation::read ? content : space, 1, random);
    record.region.emplace(cluster[to].domain(), record.remote.parts()[0],
                          RegionOptions{.remote_read = true, .remote_write = true});
    const RemoteMemory place{record.region->key(), 0};
    model.posted(record, kind == Operation::read
                             ? endpoint.read(peer(to), record.memory.parts(), place, record.post)
                             : endpoint.write(peer(to), record.memory.const_parts(), place, record.post));
}

/// Runs an exchange once for each set of losses among its first packets, in a new connection and in an old
/// one.
void for_each_loss_pattern(const std::function<void(Cluster&, Model&)>& start) {
    for_each_seed(2 << early_packets, [&](std::uint64_t seed) {
        Cluster cluster(seed, {{}});
        if ((seed >> early_packets & 1) != 0) {
            deliver_one(cluster, 0, 1);
            cluster.world.run_for(1ms);
        }
        cluster.fabric().faults.drop = [lost = seed % (1 << early_packets)](const Packet&) mutable {
            return (std::exchange(lost, lost >> 1) & 1) != 0;
        };
        Model model(cluster, true);
        start(cluster, model);
        cluster.check_settles(2s);
        cluster.world.run_for(10us);
        model.check_all();
    });
}

TEST(EveryEarlyLoss, OneSmallMessage) {
    for_each_loss_pattern(
        [](Cluster& cluster, Model& model) { post(cluster, model, Operation::send, 0, 8); });
}

TEST(EveryEarlyLoss, MessagesOfSeveralPackets) {
    for_each_loss_pattern([](Cluster& cluster, Model& model) {
        for (const std::size_t size : {10'000, 0, 100, 5000}) post(cluster, model, Operation::send, 0, size);
    });
}

TEST(EveryEarlyLoss, ARendezvous) {
    for_each_loss_pattern(
        [](Cluster& cluster, Model& model) { post(cluster, model, Operation::send, 0, 150'000); });
}

TEST(EveryEarlyLoss, BothEndsSendAtOnce) {
    for_each_loss_pattern([](Cluster& cluster, Model& model) {
        for (const std::size_t from : {0, 1, 0, 1}) post(cluster, model, Operation::send, from, 3000);
    });
}

TEST(EveryEarlyLoss, AWriteAndARead) {
    for_each_loss_pattern([](Cluster& cluster, Model& model) {
        post(cluster, model, Operation::write, 0, 6000);
        post(cluster, model, Operation::read, 0, 6000);
    });
}

TEST(Coalescing, SmallMessagesThatWaitForTheWindowSharePackets) {
    for_each_seed(1, [](std::uint64_t seed) {
        constexpr std::size_t count = 10'000;
        Cluster cluster(seed, {{}}, 2, {.endpoint = {.transmit_depth = count}});
        Stream(cluster, 0, 1, {.size = 8, .count = count, .depth = count}).finish();
        EXPECT_LT(cluster.total(0, &LinkStatistics::packets_sent), count / 8);
    });
}

TEST(Coalescing, AcksRideOnReplies) {
    for_each_seed(1, [](std::uint64_t seed) {
        constexpr std::uint64_t count = 1000;
        const Buffer message = pattern(1, 8);
        std::array<Buffer, 2> buffers{message, message};
        Cluster cluster(seed, {{}}, 2, {.counts = false});  // A counter would await each ack.
        std::uint64_t received = 0;
        for (const std::size_t node : {0, 1}) {
            EXPECT_EQ(cluster[node].endpoint().receive(buffers[node]), Status::ok);
            cluster[node].on_completion = [&, node](const Completion& /*reply*/) {
                EXPECT_EQ(cluster[node].endpoint().receive(buffers[node]), Status::ok);
                if (++received < count)
                    std::ignore = cluster[node].endpoint().inject(peer(1 - node), message);
            };
        }
        EXPECT_EQ(cluster[0].endpoint().inject(peer(1), message), Status::ok);
        ASSERT_TRUE(cluster.world.run_until([&] { return received == count; }));
        EXPECT_LT(cluster.fabric().counts.packets, count + count / 20);
    });
}

TEST(Wrap, EveryConnectionSoonCrossesIt) {
    for_each_seed(20, [](std::uint64_t seed) {
        std::set<wire::Serial> sequences;
        Cluster cluster(seed, {{}});
        cluster.fabric().faults = {.loss = 0.2, .duplication = 0.2, .reordering = 0.5};
        cluster.fabric().tap = [&](const Packet& sent) {
            wire::Packet packet;
            if (wire::parse_packet(sent.bytes, packet) != wire::Parsed::ok) return;  // A probe.
            if (packet.has(wire::packet_flag::numbered)) sequences.insert(packet.header.sequence);
        };
        Stream(cluster, 0, 1, {.size = 3000, .count = 40, .depth = 40}).finish();
        EXPECT_TRUE(sequences.contains(UINT32_MAX) && sequences.contains(0));
    });
}

TEST(Simulator, ASeedReplaysExactly) {
    const auto run = [](std::uint64_t seed) {
        Cluster cluster(seed, {{}, {}});
        cluster.fabric().faults = {.loss = 0.1, .duplication = 0.1, .reordering = 0.5};
        std::vector<std::pair<Time, Buffer>> log;
        cluster.fabric().tap = [&](const Packet& packet) {
            log.emplace_back(cluster.world.now(), packet.bytes);
        };
        Stream(cluster, 0, 1, {.size = 100'000, .count = 5}).finish();
        return log;
    };
    for_each_seed(3, [&](std::uint64_t seed) {
        EXPECT_TRUE(run(seed) == run(seed));
        EXPECT_FALSE(run(seed) == run(seed + 1));
    });
}

}  // namespace
}  // namespace braid::sim
