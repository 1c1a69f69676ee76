// Reads and writes of many ranges in one operation.
#include <algorithm>

#include "tests/endpoint/scene.hpp"

namespace braid::test {
namespace {

constexpr std::size_t page = 4 * kib;
constexpr std::size_t pages = 150;
constexpr std::size_t size = pages * page + large;

/// Pages in reverse order, an empty range, and one that takes several stripes.
std::vector<Range> scattered_ranges() {
    std::vector<Range> ranges;
    ranges.reserve(pages + 2);
    for (std::size_t i = 0; i < pages; ++i) ranges.push_back({i * page, size - (i + 1) * page, page});
    ranges.insert(ranges.begin() + pages / 2, {{size, size, 0}, {pages * page, 0, large}});
    return ranges;
}

bool was_copied(std::span<const Range> ranges, ConstBytes local, ConstBytes remote) {
    return std::ranges::all_of(ranges, [&](const Range& range) {
        return std::ranges::equal(local.subspan(range.local, range.length),
                                  remote.subspan(range.remote, range.length));
    });
}

class Batches : public testing::TestWithParam<Service> {};

TEST_P(Batches, MoveEveryRangeWithOneCompletionAndOneNotice) {
    const std::vector<Range> ranges = scattered_ranges();
    const auto initiator = [&](Node& node) {
        const Buffer source = pattern(size, 1);
        node.host.await(1);
        ASSERT_EQ(
            node.endpoint.write_batch(peer(1), source, at(0), ranges, {.data = 7, .context = context(0)}),
            Status::ok);
        Buffer sink(size);
        ASSERT_EQ(
            node.endpoint.read_batch(peer(1), sink, at(0), ranges, {.context = context(1), .fence = true}),
            Status::ok);
        const std::vector<Completion> ended = collect(node, 2);
        EXPECT_EQ(std::tuple(ended[0].status, ended[0].operation, ended[0].length),
                  std::tuple(Status::ok, Operation::write, size));
        EXPECT_EQ(std::tuple(ended[1].status, ended[1].operation, ended[1].length),
                  std::tuple(Status::ok, Operation::read, size));
        EXPECT_EQ(sink, source);
        node.host.notify(1);
    };
    const auto target = [&](Node& node) {
        Buffer memory(size);
        const MemoryRegion region = expose(node.domain, memory, region_key, GetParam());
        node.host.notify(0);
        const Completion notice = node.complete();
        EXPECT_TRUE(was_copied(ranges, pattern(size, 1), memory));
        EXPECT_EQ(std::tuple(notice.operation, notice.data, notice.length, notice.buffer),
                  std::tuple(Operation::remote_write, 7, size, nullptr));
        node.host.await(0);
    };
    run_nodes({initiator, target});
}

// run_nodes() fails the test if the target is left with a completion.
TEST_P(Batches, OneBadRangeFailsTheBatchAndNoNoticeComes) {
    const auto initiator = [](Node& node, Bytes /*target*/) {
        const Buffer source(page);
        std::vector<Range> ranges(pages, {.length = page});
        ranges[pages / 2].remote = page;
        const auto write = [&](RemoteMemory target) {
            return outcome(node.queue,
                           node.endpoint.write_batch(peer(1), source, target, ranges, {.data = 7}));
        };
        EXPECT_EQ(write(at(0)), Status::out_of_bounds);
        EXPECT_EQ(write({.key = region_key + 1}), Status::bad_key);
    };
    run_against_region(page, initiator, {.service = GetParam()});
}

INSTANTIATE_TEST_SUITE_P(, Batches, testing::Values(Service::by_target, Service::one_sided),
                         [](const auto& each) {
                             return each.param == Service::one_sided ? "OneSided" : "ByTarget";
                         });

TEST(Batch, AWrongListIsRefusedAndAnEmptyOneSucceeds) {
    run_against_region(page, [](Node& node, Bytes /*target*/) {
        const Buffer source(page);
        const auto write = [&](std::vector<Range> ranges, RemoteMemory target = at(0),
                               PostOptions options = {}) {
            return outcome(node.queue, node.endpoint.write_batch(peer(1), source, target, ranges, options));
        };
        EXPECT_EQ(write({{1, 0, page}}), Status::invalid_argument);
        EXPECT_EQ(write({{0, UINT64_MAX, 2}}), Status::invalid_argument);
        EXPECT_EQ(write({{0, 2, 1}}, at(UINT64_MAX - 1)), Status::invalid_argument);
        EXPECT_EQ(write({{0, 0, 1}}, at(0), {.copy = true}), Status::invalid_argument);
        EXPECT_EQ(write({}), Status::ok);
    });
}

TEST(Batch, EndsAtItsDeadlineWithNoNotice) {
    const auto initiator = [](Node& node, Bytes /*target*/) {
        const Buffer source(page);
        const std::vector<Range> ranges(pages, {.length = page});
        learn_keys(node, region_key);
        node.host.stop(1);
        EXPECT_EQ(outcome(node.queue, node.endpoint.write_batch(peer(1), source, at(0), ranges,
                                                                {.data = 7, .deadline = 20ms})),
                  Status::expired);
        node.host.resume(1);
    };
    run_against_region(page, initiator);
}

TEST(Batch, ReachesARegionByItsVirtualAddresses) {
    const Mapping memory(2 * page, Mapping::Sharing::across_fork);
    const auto base = reinterpret_cast<std::uintptr_t>(memory.bytes().data());
    const auto initiator = [&](Node& node) {
        const Buffer source = pattern(2 * page, 1);
        const std::vector<Range> ranges{{0, base, page}, {page, base + page, page}};
        node.host.await(1);
        EXPECT_EQ(outcome(node.queue, node.endpoint.write_batch(peer(1), source, at(0), ranges)), Status::ok);
        EXPECT_TRUE(has_pattern(memory, 1));
        node.host.notify(1);
    };
    const auto target = [&](Node& node) {
        const MemoryRegion region(node.domain, memory,
                                  {.remote_write = true, .key = region_key, .base = base, .one_sided = true});
        node.host.notify(0);
        node.host.await(0);
    };
    run_nodes({initiator, target});
}

}  // namespace
}  // namespace braid::test
