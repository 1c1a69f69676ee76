// What steady traffic asks of the NIC, by the link's counters and, on the EFA model, by the device's too.
#include "tests/memory/nic.hpp"

namespace braid::test {
namespace {

constexpr int steps = 20;
/// Connections are made, and keys learned, by then.
constexpr int warm_up_steps = 3;
/// A connection sends a few packets of its own, as time passes.
constexpr std::uint64_t stray_packets = steps / 2;

/// How much a count rises over the steps. Both hosts call it.
std::uint64_t rise(Node& node, const std::function<std::uint64_t()>& count,
                   const std::function<void(int)>& step) {
    for (int i = 0; i < warm_up_steps; ++i) step(i);
    node.host.barrier();
    const std::uint64_t before = count();
    node.host.barrier();
    for (int i = 0; i < steps; ++i) step(warm_up_steps + i);
    node.host.barrier();
    return count() - before;
}

/// Both hosts get a one-sided region over their memory, and have each other's keys.
MemoryRegion share(Node& node, Bytes memory) {
    MemoryRegion region = expose(node.domain, memory, region_key, Service::one_sided);
    node.poll_while_waiting();
    node.host.barrier();
    Buffer word(8);
    while (node.endpoint.statistics().one_sided_operations == 0) {
        node.post([&] { return node.endpoint.read(peer(1 - node.host.index()), word, at(0)); });
        node.complete();
    }
    node.host.barrier();
    return region;
}

TEST(Counts, ReusedBuffersAreNotRegisteredAgain) {
    run_nodes(2, [](Node& node) {
        const Mapping buffer(2 * mib);
        const auto count = [&] { return registrations_made(node) + on_model("registrations"); };
        const auto step = [&](int i) {
            if (i < warm_up_steps + 2) exchange_through(node, buffer, i);
        };
        EXPECT_EQ(rise(node, count, step), 0U);
        EXPECT_EQ(link_of(node).rdma_bytes_read, (warm_up_steps + 2) * buffer.size());
        EXPECT_EQ(registrations_of(node).misses, 1U);
    });
}

TEST(Counts, APinnedRegionIsHeldOnceWhateverItsUses) {
    run_nodes(2, [](Node& node) {
        const Mapping memory(4 * bulk);
        const MemoryRegion region(node.domain, memory, {.pinned = true});
        for (std::size_t i = 0; i < 4; ++i) exchange_through(node, memory.bytes().subspan(i * bulk, bulk), i);
        EXPECT_EQ(registrations_of(node).registered_bytes, memory.size());
        EXPECT_EQ(registrations_of(node).misses, 0U);
    });
}

TEST(Counts, ABatchGoesByRdmaAloneAndItsTargetHandlesTheNotice) {
    run_nodes(2, [](Node& node) {
        constexpr std::size_t page = 32 * kib;
        constexpr std::size_t pages = 80;
        const Mapping memory(pages * page);
        const MemoryRegion region = expose(node.domain, memory, region_key, Service::one_sided);
        std::vector<Range> ranges;
        ranges.reserve(pages);
        for (std::size_t i = 0; i < pages; ++i) ranges.push_back({i * page, (pages - 1 - i) * page, page});
        greet(node, 1 - node.host.index());
        const std::uint64_t received = link_of(node).bytes_received;
        node.host.barrier();
        if (node.host.index() == 0) {
            node.post([&] { return node.endpoint.write_batch(peer(1), memory, at(0), ranges, {.data = 1}); });
        }
        node.complete();
        node.host.barrier();
        EXPECT_EQ(link_of(node).rdma_bytes_written, node.host.index() == 0 ? memory.size() : 0);
        EXPECT_EQ(link_of(node).rdma_bytes_read, 0U);
        EXPECT_LT(link_of(node).bytes_received - received, page);
        EXPECT_EQ(registrations_of(node).registered_bytes, memory.size());
    });
}

TEST(Counts, AnEightByteTaggedMessageGoesInline) {
    run_nodes(2, [](Node& node) {
        const bool is_efa = link_of(node).device.starts_with("efa");
        const auto count = [&] {
            return is_efa ? on_model("inline_sends") / 2 : counted(node, {"ud_sends_inline"});
        };
        const auto step = [&](int i) {
            if (node.host.index() == 1) node.receive_pattern(8, i, {.tag = 1});
            node.send_pattern(1 - node.host.index(), 8, i, {.tag = 1});
            if (node.host.index() == 0) node.receive_pattern(8, i, {.tag = 1});
        };
        EXPECT_GE(rise(node, count, step), steps);
    });
}

TEST(Counts, NoCpuHandlesAPacketForAOneSidedWriteOrRead) {
    run_nodes(2, [](Node& node) {
        const Mapping memory(32 * kib);
        const MemoryRegion region = share(node, memory);
        const Buffer ordinary = pattern(memory.size(), 1);
        Buffer small_sink(100);
        const auto step = [&](int i) {
            if (node.host.index() == 1) return;
            const ConstBytes source = i % 2 == 0 ? ConstBytes(ordinary) : memory.bytes();
            node.post([&] { return node.endpoint.write(peer(1), source, at(0)); });
            node.post([&] { return node.endpoint.read(peer(1), small_sink, at(0), {.fence = true}); });
            node.complete(2);
            EXPECT_TRUE(std::ranges::equal(small_sink, source.first(small_sink.size())));
        };
        EXPECT_LT(rise(node, [&] { return link_of(node).packets_received; }, step), stray_packets);
    });
}

TEST(Counts, AStoppedTargetIsReadAndWritten) {
    run_nodes(2, [](Node& node) {
        Buffer memory = pattern(mib, 1);
        const MemoryRegion region = share(node, memory);
        if (node.host.index() == 0) {
            Buffer sink(mib);
            const Buffer source = pattern(mib, 2);
            node.host.stop(1);
            node.post([&] { return node.endpoint.read(peer(1), sink, at(0)); });
            node.post([&] { return node.endpoint.write(peer(1), source, at(0), {.fence = true}); });
            node.complete(2);
            node.host.resume(1);
            EXPECT_TRUE(has_pattern(sink, 1));
        }
        node.host.barrier();
        EXPECT_TRUE(has_pattern(memory, 1 + node.host.index()));
    });
}

TEST(Counts, RemoteDataOf32BitsRidesOnTheWrite) {
    run_nodes(2, [](Node& node) {
        const Mapping memory(32 * kib);
        const MemoryRegion region = share(node, memory);
        std::uint64_t by_immediate = 0;
        const auto step = [&](int i) {
            const std::uint64_t data = UINT32_MAX - i;
            if (node.host.index() == 0) {
                fill_pattern(memory, i);
                node.post(
                    [&] { return node.endpoint.write(peer(1), memory.bytes(), at(0), {.data = data}); });
                node.complete();
            } else {
                const Completion notice = node.complete();
                EXPECT_TRUE(has_pattern(memory, i));
                EXPECT_EQ(notice.data, data);
                EXPECT_EQ(notice.length, memory.size());
                by_immediate += notice.buffer == nullptr ? 1 : 0;
            }
            node.host.barrier();
        };
        const std::uint64_t bytes = rise(node, [&] { return link_of(node).bytes_received; }, step);
        EXPECT_LT(bytes, memory.size());
        EXPECT_EQ(by_immediate, node.host.index() == 1 ? warm_up_steps + steps : 0);
    });
}

void check_sends_in_place(std::size_t size, bool is_pinned, bool is_expected,
                          const Thresholds& thresholds = {}) {
    run_hosts(2, [&](Host& host) {
        Node node(host, {}, Domain({.thresholds = thresholds}));
        const Mapping buffer(size);
        const MemoryRegion region(node.domain, buffer, {.pinned = is_pinned});
        for (int round = 0; round < 2; ++round) exchange_through(node, buffer, round);
        const std::uint64_t full_packets = 2 * size / node.endpoint.peer_statistics().at(0).rails.at(0).mtu;
        const std::uint64_t in_place = counted(node, {"sends_in_place", "ud_sends_in_place"});
        EXPECT_EQ(in_place != 0, is_expected) << size << " bytes";
        EXPECT_GE(in_place + 1, is_expected ? full_packets : 0) << size << " bytes";
        EXPECT_EQ(link_of(node).rdma_bytes_read, 0U);
        host.barrier();
    });
}

TEST(Counts, RegisteredMemoryIsSentWithNoCopy) {
    check_sends_in_place(3000, true, true, {.zero_copy = 512});
    check_sends_in_place(60'000, true, true, {.zero_copy = 512});
    check_sends_in_place(60'000, true, false, {.zero_copy = 64 * kib});
}

TEST(Counts, OrdinaryMemoryIsRegisteredForSendingAboveItsThreshold) {
    check_sends_in_place(60'000, false, false, {.zero_copy = 512});
    check_sends_in_place(60'000, false, true, {.zero_copy = 512, .registration = 16 * kib});
    check_sends_in_place(bulk, false, true, {.zero_copy = 512, .rdma = mib});
}

}  // namespace
}  // namespace braid::test
