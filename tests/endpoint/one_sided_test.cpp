// What is particular to one-sided regions. The tests of rma_test.cpp run on them too.
#include <algorithm>

#include "tests/endpoint/scene.hpp"

namespace braid::test {
namespace {

Status write_to(Node& node, ConstBytes source, RemoteMemory target) {
    node.post([&] { return node.endpoint.write(peer(1), source, target); });
    return node.next().status;
}

TEST(OneSided, AReadNeedsNoTargetWhereverLargeMessagesGoByRdma) {
    const auto initiator = [](Node& node) {
        node.receive_pattern(large, 3);
        const auto has_read = [](const LinkStatistics& link) { return link.rdma_bytes_read != 0; };
        const bool has_rdma = std::ranges::any_of(node.endpoint.statistics().links, has_read);
        learn_keys(node, region_key);
        if (has_rdma) node.host.stop(1);
        for (const std::size_t size : assorted_sizes) {
            Buffer sink(size);
            node.post([&] { return node.endpoint.read(peer(1), sink, at(0)); });
            node.complete();
            EXPECT_TRUE(has_pattern(sink, 1));
        }
        if (has_rdma) node.host.resume(1);
        EXPECT_EQ(node.endpoint.statistics().one_sided_operations >= std::size(assorted_sizes), has_rdma);
        node.host.barrier();
    };
    const auto target = [](Node& node) {
        Buffer memory = pattern(large, 1);
        const MemoryRegion region = expose(node.domain, memory, region_key, Service::one_sided);
        node.send_pattern(0, large, 3);
        node.poll_while_waiting();
        node.host.barrier();
    };
    run_nodes({initiator, target});
}

TEST(OneSided, SmallAccessesOnOneHostCanBeLeftToTheTarget) {
    run_hosts(1, [](Host& host) {
        Node node(host, {}, Domain({.devices = "shm", .thresholds = {.attach = 8 * kib}}));
        Buffer memory = pattern(8 * kib, 1);
        const MemoryRegion region = expose(node.domain, memory, region_key, Service::one_sided);
        for (const std::size_t size : {std::size_t{1}, 8 * kib - 1, 8 * kib}) {
            Buffer sink(size);
            node.post([&] { return node.endpoint.read(peer(0), sink, at(0)); });
            node.complete();
            EXPECT_TRUE(has_pattern(sink, 1));
            EXPECT_EQ(node.endpoint.statistics().one_sided_operations, size / memory.size());
        }
    });
}

// The initiator makes no progress between the steps, so it still has the keys of the region that has closed.
TEST(OneSided, OldKeysReachNeitherAClosedRegionNorItsSuccessor) {
    constexpr std::size_t size = 20'000;
    const auto initiator = [](Node& node) {
        const Buffer source = pattern(size, 1);
        for (const Status expected : {Status::bad_key, Status::access_denied, Status::ok}) {
            node.host.await(1);
            learn_keys(node, region_key);
            node.host.notify(1);
            node.host.await(1);
            EXPECT_EQ(write_to(node, source, at(0)), expected);
            node.host.notify(1);
        }
    };
    const auto target = [](Node& node) {
        node.poll_while_waiting();
        Buffer memory(size);
        Buffer elsewhere(size);
        for (int round = 0; round < 3; ++round) {
            std::optional<MemoryRegion> region = expose(node.domain, memory, region_key, Service::one_sided);
            node.host.notify(0);
            node.host.await(0);
            region.reset();
            const RegionOptions read_only{.remote_read = true, .key = region_key, .one_sided = true};
            if (round == 1) region.emplace(node.domain, memory, read_only);
            if (round == 2) region = expose(node.domain, elsewhere, region_key, Service::one_sided);
            node.host.notify(0);
            node.host.await(0);
            EXPECT_TRUE(is_zero(memory)) << round;
        }
        EXPECT_TRUE(has_pattern(elsewhere, 1));
    };
    run_nodes({initiator, target}, {.progress = Progress::manual});
}

TEST(OneSided, ACounterThatIsBoundLateSeesEveryLaterWrite) {
    const auto initiator = [](Node& node) {
        node.host.await(1);
        learn_keys(node, region_key);
        node.host.notify(1);
        node.host.await(1);
        for (const std::size_t size : assorted_sizes)
            EXPECT_EQ(write_to(node, pattern(size, 1), at(0)), Status::ok);
        node.host.notify(1);
    };
    const auto target = [](Node& node) {
        node.poll_while_waiting();
        Buffer memory(large);
        Counter writes(node.domain);
        MemoryRegion region = expose(node.domain, memory, region_key, Service::one_sided);
        node.host.notify(0);
        node.host.await(0);
        region.count_writes(writes);
        node.host.notify(0);
        node.host.await(0);
        EXPECT_EQ(writes.read().successes, std::size(assorted_sizes));
        EXPECT_TRUE(has_pattern(memory, 1));
    };
    run_nodes({initiator, target}, {.progress = Progress::manual});
}

// Remote data travels as an immediate, as a notice or in an ordinary request. There are more writes than the
// initial credit covers.
TEST(OneSided, EachOfManyNoticesComesOnceAndAfterItsBytes) {
    constexpr std::size_t count = 1200;
    constexpr std::size_t stride = 17'000;
    const auto size_of = [](std::size_t i) { return i % 40 == 0 ? stride : 8 + i % 100; };
    const auto data_of = [](std::size_t i) { return i % 3 == 0 ? i | 1ULL << 40 : i; };
    const auto initiator = [&](Node& node) {
        node.host.await(1);
        learn_keys(node, region_key);
        const Buffer source = pattern(stride, 1);
        for (std::size_t i = 0; i < count; ++i) {
            const ConstBytes bytes = ConstBytes(source).first(size_of(i));
            const PostOptions options{.data = data_of(i), .quiet = true, .fence = i % 50 == 0};
            node.post([&] { return node.endpoint.write(peer(1), bytes, at(i * stride), options); });
        }
        EXPECT_EQ(node.endpoint.flush(patience()), Status::ok);
    };
    const auto target = [&](Node& node) {
        const Mapping memory(count * stride);
        const MemoryRegion region = expose(node.domain, memory, region_key, Service::one_sided);
        node.host.notify(0);
        std::vector<int> seen(count);
        for (std::size_t n = 0; n < count; ++n) {
            const Completion notice = node.complete();
            const std::size_t i = notice.data & UINT32_MAX;
            ASSERT_EQ(++seen.at(i), 1) << i;
            EXPECT_EQ(notice.data, data_of(i));
            EXPECT_EQ(notice.length, size_of(i));
            EXPECT_EQ(notice.peer, peer(0));
            EXPECT_TRUE(has_pattern(memory.bytes().subspan(i * stride, size_of(i)), 1)) << i;
        }
    };
    run_nodes({initiator, target});
}

}  // namespace
}  // namespace braid::test
