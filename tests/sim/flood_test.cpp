// No peer can grow an endpoint's memory without bound, by any operation.
#include <gtest/gtest.h>

#include "tests/sim/stream.hpp"

namespace braid::sim {
namespace {

using Post = std::function<Status(Endpoint&)>;

const NodeOptions deep{.endpoint = {.transmit_depth = 65'536}, .host = 1};

/// Has node 0 post until it is refused for 10 ms, or has posted `count`. Returns how many it has.
std::size_t flood(Cluster& cluster, std::size_t count, const Post& post) {
    std::size_t posted = 0;
    for (int refusals = 0; posted < count && refusals < 10;) {
        const bool accepted = post(cluster[0].endpoint()) == Status::ok;
        posted += accepted ? 1 : 0;
        refusals = accepted ? 0 : refusals + 1;
        if (!accepted) cluster.world.run_for(1ms);
    }
    cluster.world.run_for(10ms);
    return posted;
}

/// Node 1 polls its domain, but does not read its queue. Once it does, all that was posted must complete.
void expect_unread_completions_bounded(Cluster& cluster, std::string_view what, const Post& post) {
    constexpr std::size_t count = 1'000'000;
    cluster[1].reads_queue = false;
    const std::size_t posted = flood(cluster, count, post);
    const double megabytes = static_cast<double>(cluster[1].heap().peak_bytes) / 1e6;
    report(fmt::format("target's heap MB under a flood of {}", what), {megabytes});
    EXPECT_LT(posted, count / 2);
    EXPECT_LT(megabytes, 60);

    std::size_t completed = 0;
    cluster[1].on_completion = [&](const Completion& done) {
        completed += done.status == Status::ok ? 1 : 0;
    };
    cluster[1].reads_queue = true;
    cluster[1].collect();
    cluster[1].domain().poll();
    EXPECT_TRUE(cluster.world.run_until([&] { return completed == posted; }));
    cluster[1].on_completion = nullptr;
}

TEST(Flood, OfWritesWithRemoteDataStallsItsSender) {
    Buffer memory(8);
    for_each_seed(2, [&](std::uint64_t seed) {
        Cluster cluster(seed, {seed % 2 == 0 ? FabricOptions{} : local_fabric()}, 2, deep);
        const MemoryRegion region(cluster[1].domain(), memory, {.remote_write = true});
        expect_unread_completions_bounded(cluster, "writes with remote data", [&](Endpoint& endpoint) {
            return endpoint.write(peer(1), ConstBytes{}, {region.key(), 0}, {.data = 1, .quiet = true});
        });
    });
}

TEST(Flood, OfEmptyMessagesIntoAMultiReceiveBufferStallsItsSender) {
    Buffer memory(64);
    for_each_seed(2, [&](std::uint64_t seed) {
        Cluster cluster(seed, {seed % 2 == 0 ? FabricOptions{} : local_fabric()}, 2, deep);
        ASSERT_EQ(cluster[1].endpoint().receive_many(memory, 1), Status::ok);
        expect_unread_completions_bounded(cluster, "empty messages", [](Endpoint& endpoint) {
            return endpoint.inject(peer(1), ConstBytes{});
        });
    });
}

/// The target's acks get through, but for a while its answers do not.
void expect_answers_bounded(std::string_view what, double max_megabytes,
                            const std::function<Status(Endpoint&, RemoteMemory)>& post) {
    constexpr std::size_t count = 20'000;
    Buffer memory(max_atomic_size);
    for_each_seed(1, [&](std::uint64_t seed) {
        Cluster cluster(seed, {{}}, 2, deep);
        const MemoryRegion region(cluster[1].domain(), memory, {.remote_read = true, .remote_write = true});
        cluster.fabric().faults.drop = [](const Packet& packet) {
            return packet.from == 1 && packet.bytes.size() > 500;
        };
        ASSERT_EQ(
            flood(cluster, count, [&](Endpoint& endpoint) { return post(endpoint, {region.key(), 0}); }),
            count);
        cluster.world.run_for(100ms);
        cluster.fabric().faults.drop = nullptr;
        ASSERT_TRUE(cluster.await(0, count));
        for (const Completion& done : cluster[0].completions) ASSERT_EQ(done.status, Status::ok);

        const double megabytes = static_cast<double>(cluster[1].heap().peak_bytes) / 1e6;
        report(fmt::format("target's heap MB under a flood of {}", what), {megabytes});
        EXPECT_LT(megabytes, max_megabytes);
    });
}

TEST(Flood, OfReadsWaitsAtItsInitiator) {
    Buffer sink(max_atomic_size);
    expect_answers_bounded("reads", 1, [&](Endpoint& endpoint, RemoteMemory source) {
        return endpoint.read(peer(1), sink, source);
    });
}

TEST(Flood, OfFetchingAtomicsWaitsAtItsInitiator) {
    const Buffer operand(max_atomic_size);
    Buffer result(max_atomic_size);
    expect_answers_bounded("fetching atomics", 8, [&](Endpoint& endpoint, RemoteMemory target) {
        return endpoint.atomic(peer(1), {.operand = operand, .result = result}, target);
    });
}

}  // namespace
}  // namespace braid::sim
