// The data path allocates nothing once its pools are warm.
#include "tests/endpoint/scene.hpp"
#include "tests/support/allocations.hpp"

namespace braid::test {
namespace {

/// 50 rounds of each kind of operation, with this end as initiator and as target.
void do_everything(Node& node, Bytes source, Bytes sink) {
    const PeerId other = peer(1 - node.host.index());
    const std::uint64_t one = 1;
    std::uint64_t old = 0;
    for (std::uint64_t round = 0; round < 50; ++round) {
        const std::size_t size = assorted_sizes[round % 3];
        const Status posted[] = {
            node.endpoint.send(other, source.first(size), {.tag = round, .copy = round % 2 == 0}),
            node.endpoint.write(other, source.first(size), at(8)),
            node.endpoint.read(other, sink.last(size), at(8)),
            node.endpoint.atomic(other, {.operand = bytes_of(one), .result = bytes_of(old)}, at(0)),
            node.endpoint.receive(sink.first(size), {.tag = round})};
        for (const Status status : posted) EXPECT_EQ(status, Status::ok);
        node.complete(std::size(posted));
    }
}

TEST(Guest, TheDataPathAllocatesNothing) {
    const auto role = [](Node& node) {
        Buffer source(8 * kib);
        Buffer sink(8 * kib);
        Buffer memory(8 * kib);
        const MemoryRegion region = expose(node.domain, memory);
        node.poll_while_waiting();
        node.host.barrier();
        // A pool may grow whenever a loss deepens a queue, but not in every run.
        bool quiet = false;
        for (int attempt = 0; attempt < 20 && !quiet; ++attempt) {
            const auto counts =
                node.host.exchange(allocations_during([&] { do_everything(node, source, sink); }));
            quiet = counts[0] + counts[1] == 0;
        }
        EXPECT_TRUE(quiet);
    };
    run_nodes(2, role, {.progress = Progress::manual});
}

}  // namespace
}  // namespace braid::test
