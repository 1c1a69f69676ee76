// Which packets are accepted: replays, old incarnations, strangers, job keys and malformed packets.
#include <gtest/gtest.h>

#include "datapath/wire/packet.hpp"
#include "tests/sim/stream.hpp"

namespace braid::sim {
namespace {

const NodeOptions impatient{.settings = {.peer_timeout = 200ms}};

/// Keeps every packet of a fabric.
class Recording {
public:
    explicit Recording(Fabric& fabric) : fabric_(fabric) {
        fabric.tap = [this](const Packet& packet) { packets.push_back(packet); };
    }
    ~Recording() { stop(); }

    void stop() { fabric_.tap = nullptr; }

    /// Delivers each packet again, in order or in any, and leaves time for the answers.
    void replay(bool shuffled) {
        stop();
        World& world = fabric_.world();
        for (std::size_t i = 0; i < packets.size(); ++i) {
            fabric_.deliver(packets[shuffled ? world.random().below(packets.size()) : i]);
            world.run_for(world.random().up_to(20us));
        }
        world.run_for(1ms);
    }

    std::vector<Packet> packets;

private:
    Fabric& fabric_;
};

TEST(Handshake, PrecedesAllDataAndLeavesNothingIfItIsNeverFinished) {
    for_each_seed(1, [](std::uint64_t seed) {
        Cluster cluster(seed, {{}}, 2, impatient);
        cluster.fabric().faults.partitions.insert({1, 0});
        Recording recording(cluster.fabric());
        ASSERT_EQ(cluster[0].endpoint().inject(peer(1), pattern(1, 100)), Status::ok);
        cluster.world.run_for(1ms);
        ASSERT_EQ(cluster[1].open_routes(), 1);
        cluster[0].crash();
        cluster.world.run_for(60s);

        for (const Packet& sent : recording.packets) {
            wire::Packet packet;
            ASSERT_EQ(wire::parse_packet(sent.bytes, packet), wire::Parsed::ok);
            EXPECT_TRUE(packet.payload.empty());
        }
        EXPECT_EQ(cluster[1].open_routes(), 0);
        cluster.check_settles();
    });
}

TEST(Replay, IntoALiveConnectionDeliversNothing) {
    for_each_seed(30, [](std::uint64_t seed) {
        Cluster cluster(seed, {{}});
        Recording recording(cluster.fabric());
        converse(cluster, 0, 1);
        recording.replay(seed % 2 == 0);
        cluster.check_settles();
        EXPECT_GT(cluster.total(1, &LinkStatistics::duplicates), 0);
        converse(cluster, 0, 1);
    });
}

TEST(Replay, AfterTheConnectionEndedDeliversNothing) {
    for_each_seed(30, [](std::uint64_t seed) {
        Cluster cluster(seed, {{}}, 2, impatient);
        Recording recording(cluster.fabric());
        converse(cluster, 0, 1);
        cluster[0].close();
        cluster.world.run_for(1s);
        recording.replay(seed % 2 == 0);
        EXPECT_EQ(cluster[1].statistics().unexpected_messages, 0);
        cluster.check_settles();
    });
}

/// Checks that streams between this node and node 1, one each way, outlast the replay.
void replay_amid_streams(Cluster& cluster, std::size_t node, Recording& recording, bool shuffled) {
    Stream there(cluster, node, 1, {.size = 20'000, .count = 500});
    Stream back(cluster, 1, node, {.size = 20'000, .count = 500});
    recording.replay(shuffled);
    there.finish();
    back.finish();
    cluster.check_settles();
}

TEST(Replay, OfAnOldIncarnationNeverEvictsTheNewOne) {
    for_each_seed(12, [](std::uint64_t seed) {
        Cluster cluster(seed, {{}}, 2, impatient);
        Recording recording(cluster.fabric());
        converse(cluster, 0, 1);
        if (seed % 3 == 0) cluster[0].close();
        cluster[0].crash();
        recording.stop();
        cluster.add(impatient, cluster[0].station());

        replay_amid_streams(cluster, 2, recording, seed % 2 == 0);
    });
}

TEST(Replay, OfATimedOutConnectionNeverEvictsTheNextOne) {
    for_each_seed(30, [](std::uint64_t seed) {
        Cluster cluster(seed, {{}}, 2, impatient);
        Recording recording(cluster.fabric());
        converse(cluster, 0, 1);
        cluster.fabric().faults.cut = true;
        ASSERT_EQ(cluster[0].endpoint().inject(peer(1), pattern(1, 8)), Status::ok);
        ASSERT_TRUE(cluster.await(0, 1));
        EXPECT_EQ(cluster[0].completions[0].status, Status::peer_timed_out);
        cluster.fabric().faults.cut = false;
        recording.stop();

        // Node 1 learns of the old connection's end from the new one, which fails its directed receives.
        ASSERT_EQ(cluster[0].endpoint().inject(peer(1), ConstBytes{}), Status::ok);
        ASSERT_EQ(cluster[1].endpoint().receive(Bytes{}), Status::ok);
        ASSERT_TRUE(cluster.await(1, 1));
        replay_amid_streams(cluster, 0, recording, seed % 2 == 0);
    });
}

/// The first packet of a node that is gone at once.
Packet first_packet_of_a_stranger(Cluster& cluster, Station station, const NodeOptions& options = {}) {
    Node stranger(cluster.world, {&cluster.fabric()}, station, options);
    Packet first;
    cluster.fabric().faults.drop = [&](const Packet& packet) {
        if (!first.bytes.empty() || packet.from != station) return false;
        first = packet;
        return true;
    };
    EXPECT_EQ(stranger.endpoint().inject(stranger.table().insert(cluster[0].address()), pattern(1, 800)),
              Status::ok);
    cluster.fabric().faults.drop = nullptr;
    return first;
}

TEST(Strangers, CannotGrowStateWithoutBoundOrKeepOthersOut) {
    for_each_seed(1, [](std::uint64_t seed) {
        constexpr Station wave = 10'000;
        Cluster cluster(seed, {{}}, 3);
        deliver_one(cluster, 1, 0);
        std::vector<std::int64_t> held;
        for (Station station = 0; station < 3 * wave; ++station) {
            cluster.fabric().deliver(first_packet_of_a_stranger(cluster, 10 + station));
            cluster.world.run_for(1us);
            if ((station + 1) % wave == 0) held.push_back(cluster[0].heap().bytes_held);
        }
        report("heap MB after 30,000 strangers", {static_cast<double>(held[2]) / 1e6});
        EXPECT_LE(held[2], held[1]);
        EXPECT_LT(held[2], 16'000'000);
        EXPECT_LT(deliver_one(cluster, 1, 0), 1ms);
        EXPECT_LT(deliver_one(cluster, 2, 0), 10ms);

        cluster.world.run_for(60s);
        EXPECT_EQ(cluster[0].statistics().peers, 2);
        EXPECT_EQ(cluster[0].open_routes(), 2);
        cluster.check_settles();
    });
}

TEST(Strangers, WithoutTheJobKeyOrATokenAllocateNothing) {
    for_each_seed(1, [](std::uint64_t seed) {
        Cluster cluster(seed, {{}}, 2, {.settings = {.job_key = "ours"}});
        Recording recording(cluster.fabric());
        converse(cluster, 0, 1);
        recording.stop();
        cluster.world.run_for(1s);
        const std::uint64_t allocated = cluster[0].heap().bytes_allocated;

        Random& random = cluster.world.random();
        const Packet hello = first_packet_of_a_stranger(cluster, 10, {.settings = {.job_key = "theirs"}});
        for (int i = 0; i < 10'000; ++i) {
            // Packets of every kind, for the live connection's index but with a guess at its nonce.
            Packet packet = i % 2 == 0 ? hello : recording.packets[random.below(recording.packets.size())];
            const std::uint64_t guess = random.next();
            constexpr std::size_t nonce_at = offsetof(wire::Header, receiver) + wire::token_index_bits / 8;
            if (i % 2 != 0) std::memcpy(&packet.bytes[nonce_at], &guess, 8 - wire::token_index_bits / 8);
            wire::seal(packet.bytes);
            packet.to = 0;
            cluster.fabric().deliver(packet);
            cluster.world.run_for(1us);
        }
        EXPECT_GE(cluster.total(0, &LinkStatistics::dropped_stray), 10'000);
        EXPECT_EQ(cluster[0].heap().bytes_allocated, allocated);
        converse(cluster, 0, 1);
    });
}

TEST(JobKey, OnlyItsHoldersAreHeard) {
    for (const FabricOptions& fabric : {FabricOptions{}, reliable_fabric(), local_fabric()}) {
        for_each_seed(5, [&](std::uint64_t seed) {
            Cluster cluster(seed, {fabric}, 0);
            for (const char* key : {"ours", "ours", "theirs", ""}) {
                cluster.add({.settings = {.peer_timeout = 200ms, .job_key = key}, .host = 1});
            }
            cluster.fabric().faults.loss = 0.05;
            // Another job's endpoints do not even count as being on this host.
            const bool is_local = fabric.kind == FabricKind::local;
            for (const std::size_t outsider : {2, 3}) {
                ASSERT_EQ(cluster[outsider].endpoint().inject(peer(0), pattern(1, 8)), Status::ok);
                ASSERT_TRUE(cluster.await(outsider, 1));
                EXPECT_EQ(cluster[outsider].completions[0].status,
                          is_local ? Status::unreachable : Status::job_key_mismatch);
            }
            EXPECT_GE(cluster.total(0, &LinkStatistics::dropped_stray), is_local ? 0 : 2);
            EXPECT_EQ(cluster[0].statistics().peers, 0);
            converse(cluster, 0, 1);
            cluster.check_settles();
        });
    }
}

TEST(BadPackets, AreDroppedAndCounted) {
    for_each_seed(1, [](std::uint64_t seed) {
        Cluster cluster(seed, {{}});
        converse(cluster, 0, 1);
        cluster.world.run_for(1ms);
        Recording recording(cluster.fabric());
        deliver_one(cluster, 0, 1);
        const Packet good = recording.packets.at(0);
        cluster.world.run_for(1ms);

        const auto expect_counted = [&](std::uint64_t LinkStatistics::* counter, auto damage) {
            const std::uint64_t before = cluster.total(1, counter);
            Packet bad = good;
            damage(bad.bytes);
            cluster.fabric().deliver(bad);
            cluster.world.run_for(100us);
            EXPECT_EQ(cluster.total(1, counter), before + 1);
        };
        for (std::size_t size = 0; size < sizeof(wire::Header); ++size) {
            expect_counted(&LinkStatistics::dropped_malformed, [&](Buffer& bytes) { bytes.resize(size); });
        }
        expect_counted(&LinkStatistics::dropped_malformed, [](Buffer& bytes) { bytes[0] = std::byte{'G'}; });
        expect_counted(&LinkStatistics::dropped_version, [](Buffer& bytes) { bytes[0] ^= std::byte{3}; });
        for (std::size_t at = offsetof(wire::Header, receiver); at < offsetof(wire::Header, sequence); ++at) {
            expect_counted(&LinkStatistics::dropped_malformed,
                           [&](Buffer& bytes) { bytes[at] ^= std::byte{0x40}; });
            expect_counted(&LinkStatistics::dropped_stray, [&](Buffer& bytes) {
                bytes[at] ^= std::byte{0x40};
                wire::seal(bytes);
            });
        }
        converse(cluster, 0, 1);
        cluster.check_settles();
    });
}

// Each seed changes one byte, in one packet out of three, from the handshake on. The messages are empty, so
// every byte is a header's, whatever the checksum claims to cover.
TEST(BadPackets, ADamagedHeaderByteLosesNothing) {
    for_each_seed(200, [](std::uint64_t seed) {
        constexpr std::uint64_t count = 60;
        Cluster cluster(seed, {{.lone_sends = 8}});
        Random& random = cluster.world.random();
        cluster.fabric().faults.drop = [&](const Packet& packet) {
            if (!random.chance(0.3)) return false;
            Packet damaged = packet;
            const std::size_t at = seed <= 100 ? seed - 1 : random.next();
            damaged.bytes[at % packet.bytes.size()] ^= std::byte(random.between(1, 255));
            cluster.fabric().deliver(damaged);
            return true;
        };
        for (std::uint64_t i = 0; i < count; ++i) {
            ASSERT_EQ(cluster[1].endpoint().receive(Bytes{}, {.tag = 0, .ignore = UINT64_MAX}), Status::ok);
            ASSERT_EQ(cluster[0].endpoint().send(peer(1), ConstBytes{}, {.tag = i, .data = ~i}), Status::ok);
            if (i % 20 == 0) cluster.world.run_for(1ms);
        }
        ASSERT_TRUE(cluster.await(0, count) && cluster.await(1, count));
        for (std::uint64_t i = 0; i < count; ++i) {
            const Completion& received = cluster[1].completions[i];
            ASSERT_EQ(cluster[0].completions[i].status, Status::ok);
            ASSERT_TRUE(received.status == Status::ok && received.tag == i && received.data == ~i);
        }
        cluster.check_settles();
    });
}

// With a good checksum and the nonce intact, damage may end the connection or alter a message. It must not
// harm the process.
TEST(BadPackets, DamageInALiveConnectionSparesOtherPeers) {
    const Buffer source = pattern(1, 100'000);
    Buffer sink(source.size());
    for_each_seed(300, [&](std::uint64_t seed) {
        Cluster cluster(seed, {{.rdma = driver::RdmaTraits{.can_read = true, .can_write = true}}}, 3,
                        impatient);
        Random& random = cluster.world.random();
        cluster.fabric().faults.drop = [&](const Packet& packet) {
            if (!random.chance(0.1)) return false;
            Packet damaged = packet;
            damaged.bytes[random.below(std::min<std::size_t>(packet.bytes.size(), 90))] =
                std::byte(random.next());
            if (random.chance(0.2)) damaged.bytes.resize(random.below(damaged.bytes.size()));
            if (damaged.bytes.size() >= sizeof(wire::Header)) wire::seal(damaged.bytes);
            cluster.fabric().deliver(damaged);
            return true;
        };
        const MemoryRegion region(cluster[1].domain(), sink, {.remote_read = true, .remote_write = true});
        for (const std::size_t size : {8, 3000, 20'000, 100'000}) {
            const ConstBytes bytes = ConstBytes(source).first(size);
            std::ignore = cluster[1].endpoint().receive(sink);
            std::ignore = cluster[0].endpoint().send(peer(1), bytes);
            std::ignore = cluster[0].endpoint().write(peer(1), bytes, {region.key(), 0});
            std::ignore = cluster[0].endpoint().read(peer(1), Bytes(sink).first(size), {region.key(), 0});
            std::ignore =
                cluster[0].endpoint().atomic(peer(1), {.operand = bytes.first(8)}, {region.key(), 0});
        }
        cluster.world.run_for(10ms);
        cluster.fabric().faults.drop = nullptr;
        cluster[1].close(10ms);
        cluster.world.run_for(1s);
        converse(cluster, 0, 2);
    });
}

}  // namespace
}  // namespace braid::sim
