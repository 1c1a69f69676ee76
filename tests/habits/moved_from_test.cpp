#include "tests/support/errors.hpp"
#include "tests/support/node.hpp"

namespace braid::test {
namespace {

// NOLINTBEGIN(bugprone-use-after-move)

bool is_moved_from(const std::function<void()>& set_up) {
    return is_refused(set_up, Status::closed, "moved from");
}

TEST(MovedFrom, AnEndpointActsAsIfClosedAndItsSuccessorWorks) {
    run_hosts(1, [](Host& host) {
        Node node(host);
        Endpoint successor = std::move(node.endpoint);
        Endpoint& endpoint = node.endpoint;
        Buffer buffer(8);
        EXPECT_EQ(endpoint.address(), Address{});
        EXPECT_EQ(endpoint.send(peer(0), buffer), Status::closed);
        EXPECT_EQ(endpoint.receive(buffer), Status::closed);
        EXPECT_EQ(endpoint.write(peer(0), buffer, {}), Status::closed);
        EXPECT_EQ(endpoint.read(peer(0), buffer, {}), Status::closed);
        EXPECT_EQ(endpoint.atomic(peer(0), {.operand = buffer}, {}), Status::closed);
        EXPECT_EQ(endpoint.cancel(nullptr), Status::closed);
        EXPECT_EQ(endpoint.flush(forever), Status::closed);
        EXPECT_EQ(endpoint.listen(nullptr), Status::closed);
        EXPECT_FALSE(endpoint.peek({}));
        EXPECT_TRUE(endpoint.statistics().links.empty());
        EXPECT_TRUE(endpoint.peer_statistics().empty());
        EXPECT_TRUE(is_moved_from([&] { endpoint.bind(node.queue, node.queue, {}); }));
        EXPECT_THROW(successor.add_context(1, endpoint), Error);
        endpoint.drain(Endpoint::Direction::receive);
        endpoint.shutdown();
        EXPECT_TRUE(endpoint.close().empty());

        endpoint = std::move(successor);
        node.post_receive(buffer);
        node.post([&] { return endpoint.inject(peer(0), buffer); });
        EXPECT_EQ(node.complete().length, 8U);
    });
}

TEST(MovedFrom, QueuesCountersAndWaitSetsNeverBlock) {
    run_hosts(1, [](Host&) {
        Domain domain;
        CompletionQueue queue(domain);
        Counter counter(domain);
        WaitSet set;
        std::tuple successors(std::move(queue), std::move(counter), std::move(set));
        auto& [live_queue, live_counter, live_set] = successors;

        std::array<Completion, 1> completions;
        EXPECT_EQ(queue.push({}), Status::closed);
        EXPECT_EQ(queue.poll(completions), 0U);
        EXPECT_EQ(queue.next(forever).status, Status::closed);
        EXPECT_EQ(queue.prepare_wait(), Status::closed);
        EXPECT_FALSE(queue.take_failure());
        queue.interrupt();
        EXPECT_TRUE(is_moved_from([&] { queue.descriptor(); }));

        counter.add({.successes = 1});
        EXPECT_EQ(counter.read(), Counter::Value{});
        EXPECT_EQ(counter.wait(1, forever), Status::closed);

        EXPECT_EQ(set.wait(forever), Status::closed);
        EXPECT_EQ(set.descriptor(), -1);
        set.remove(live_queue);
        live_set.remove(queue);
        EXPECT_TRUE(is_moved_from([&] { set.add(live_queue); }));
        EXPECT_TRUE(is_moved_from([&] { live_set.add(counter); }));
    });
}

TEST(MovedFrom, TheOtherHandlesFailTheirCalls) {
    run_hosts(1, [](Host& host) {
        Node node(host);
        Buffer buffer(8);
        Counter counter(node.domain);
        MemoryRegion region(node.domain, buffer);
        SharedReceiveQueue shared(node.domain);
        Prober prober(node.addresses[0]);
        const std::tuple successors(std::move(node.table), std::move(region), std::move(shared),
                                    std::move(prober));

        EXPECT_TRUE(is_moved_from([&] { node.table.insert(node.addresses[0]); }));
        EXPECT_EQ(node.table.remove(peer(0)), Status::closed);
        EXPECT_FALSE(node.table.lookup(peer(0)));
        EXPECT_EQ(region.key(), 0U);
        EXPECT_TRUE(is_moved_from([&] { region.count_writes(counter); }));
        EXPECT_EQ(shared.receive_many(buffer, 1), Status::closed);
        EXPECT_EQ(prober.send({}), Status::closed);
        EXPECT_FALSE(prober.receive(forever));
        EXPECT_TRUE(prober.rails().empty() && prober.statistics().empty());
    });
}

TEST(MovedFrom, NothingCanBeBuiltOnOne) {
    run_hosts(1, [](Host& host) {
        Node node(host);
        Domain& domain = node.domain;
        AddressTable table(domain);
        CompletionQueue queue(domain);
        Counter counter(domain);
        SharedReceiveQueue shared(domain);
        MemoryRegion region(domain, {});
        const std::tuple successors(std::move(domain), std::move(table), std::move(queue), std::move(counter),
                                    std::move(shared));

        domain.poll();
        EXPECT_TRUE(is_moved_from([&] { AddressTable{domain}; }));
        EXPECT_TRUE(is_moved_from([&] { CompletionQueue{domain}; }));
        EXPECT_TRUE(is_moved_from([&] { Counter{domain}; }));
        EXPECT_TRUE(is_moved_from([&] { SharedReceiveQueue{domain}; }));
        EXPECT_TRUE(is_moved_from([&] { MemoryRegion(domain, {}); }));
        EXPECT_TRUE(is_moved_from([&] { region.count_writes(counter); }));
        EXPECT_TRUE(is_moved_from([&] { Endpoint(table, node.queue); }));
        EXPECT_TRUE(is_moved_from([&] { Endpoint(node.table, queue); }));
        EXPECT_TRUE(
            is_moved_from([&] { Endpoint(node.table, node.queue, {.counters = {.send = &counter}}); }));
        EXPECT_TRUE(is_moved_from([&] { Endpoint(node.table, node.queue, {.shared_receives = &shared}); }));
    });
}

// NOLINTEND(bugprone-use-after-move)

}  // namespace
}  // namespace braid::test
