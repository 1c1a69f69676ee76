// An endpoint that accepts its peers, and reports them and their messages as completions.
#include <poll.h>

#include <set>

#include "tests/endpoint/scene.hpp"

namespace braid::test {
namespace {

constexpr EndpointOptions serving{.accept_peers = true, .report_arrivals = true};

/// An endpoint whose table starts empty.
struct Lone {
    explicit Lone(const EndpointOptions& options = {}, const Scene& scene = {})
        : domain(scene.domain()), table(domain), queue(domain), endpoint(table, queue, options) {}

    Completion expect(Operation operation, Where where = Where::current()) {
        const Completion completion = queue.next(patience());
        if (completion.status == Status::timed_out || completion.operation != operation) {
            ADD_FAILURE_AT(where.file_name(), where.line())
                << "got operation " << static_cast<int>(completion.operation) << ", " << completion.status;
        }
        return completion;
    }

    Domain domain;
    AddressTable table;
    CompletionQueue queue;
    Endpoint endpoint;
};

TEST(Serving, APeerJoinsIsAnsweredAndLeaves) {
    const auto server = [](Host& host) {
        Lone lone(serving);
        host.tell(1, lone.endpoint.address());
        const auto address = host.hear<Address>(1);
        const PeerId client = lone.expect(Operation::peer_joined).peer;
        EXPECT_EQ(lone.table.lookup(client), address);
        EXPECT_EQ(lone.table.find(address), client);
        EXPECT_EQ(lone.table.find(lone.endpoint.address()), std::nullopt);

        for (const std::size_t size : assorted_sizes) {
            const Completion arrival = lone.expect(Operation::arrival);
            EXPECT_EQ(std::tuple(arrival.peer, arrival.length, arrival.tag, arrival.data),
                      std::tuple(client, size, 7, size));
            Buffer message(arrival.length);
            ASSERT_EQ(lone.endpoint.receive(arrival.claim(), message), Status::ok);
            EXPECT_EQ(lone.expect(Operation::receive).peer, client);
            EXPECT_TRUE(has_pattern(message, size));
            ASSERT_EQ(lone.endpoint.inject(client, ConstBytes{}), Status::ok);
        }
        const Completion left = lone.expect(Operation::peer_left);
        EXPECT_EQ(std::pair(left.peer, left.status), std::pair(client, Status::peer_closed));
        EXPECT_EQ(lone.endpoint.send(client, ConstBytes{}), Status::unknown_peer);
        EXPECT_EQ(lone.table.lookup(client), std::nullopt);
        EXPECT_EQ(lone.endpoint.statistics().peers, 0U);
    };
    const auto client = [](Host& host) {
        Lone lone;
        host.tell(0, lone.endpoint.address());
        const PeerId to = lone.table.insert(host.hear<Address>(0));
        for (const std::size_t size : assorted_sizes) {
            const Buffer message = pattern(size, size);
            ASSERT_EQ(outcome(lone.queue, lone.endpoint.send(to, message, {.tag = 7, .data = size})),
                      Status::ok);
            ASSERT_EQ(outcome(lone.queue, lone.endpoint.receive(Bytes{})), Status::ok);
        }
    };
    run_hosts({server, client});
}

TEST(Serving, AnIdlePeerStaysUntilItDiesAndItsMessageOutlastsIt) {
    const Scene impatient{.peer_timeout = short_timeout()};
    const auto server = [&](Host& host) {
        Lone lone(serving, impatient);
        host.tell(1, lone.endpoint.address());
        const PeerId client = lone.expect(Operation::peer_joined).peer;
        const Claim claim = lone.expect(Operation::arrival).claim();
        EXPECT_EQ(lone.queue.next(2 * short_timeout()).status, Status::timed_out);
        host.kill(1);
        const Completion left = lone.expect(Operation::peer_left);
        EXPECT_EQ(left.peer, client);
        EXPECT_TRUE(is_peer_failure(left.status));
        EXPECT_EQ(outcome(lone.queue, lone.endpoint.send(client, ConstBytes{})), left.status);

        Buffer message(small);
        ASSERT_EQ(lone.endpoint.receive(claim, message), Status::ok);
        EXPECT_EQ(lone.expect(Operation::receive).peer, client);
        EXPECT_TRUE(has_pattern(message, 1));
        EXPECT_EQ(lone.endpoint.statistics().peers, 0U);
    };
    const auto client = [](Host& host) {
        Lone lone;
        ASSERT_EQ(lone.endpoint.inject(lone.table.insert(host.hear<Address>(0)), pattern(small, 1)),
                  Status::ok);
        host.await(0);
    };
    run_hosts({server, client});
}

TEST(Serving, AnArrivalWakesASleeperAndKeepsOneFromSleeping) {
    const auto server = [](Node& node) {
        pollfd watched{.fd = node.queue.descriptor(), .events = POLLIN};
        node.host.notify(1);
        while (node.queue.prepare_wait() == Status::ok)
            ASSERT_EQ(poll(&watched, 1, patience() / 1ms), 1) << "it slept through the message";
        const Completion arrival = node.next();
        EXPECT_EQ(arrival.operation, Operation::arrival);
        EXPECT_FALSE(node.endpoint.peek({}).has_value()) << "it is claimed";
        EXPECT_EQ(node.endpoint.discard(arrival.claim()), Status::ok);
    };
    const auto client = [](Node& node) {
        node.host.await(0);
        node.send_pattern(0, large, 1);
    };
    run_nodes({server, client}, {.endpoint = {.report_arrivals = true}});
}

TEST(Serving, ADeadClientsUploadBlocksNobody) {
    const auto server = [](Host& host) {
        Buffer upload(large);
        Lone lone(serving);
        for (const int client : {1, 2}) host.tell(client, lone.endpoint.address());
        const PeerId victim = lone.expect(Operation::peer_joined).peer;
        const Claim claim = lone.expect(Operation::arrival).claim();
        host.kill(1);
        ASSERT_EQ(lone.endpoint.receive(claim, upload, {.deadline = 50ms}), Status::ok);
        host.notify(2);
        for (bool is_heard = false, is_back = false; !is_heard || !is_back;) {
            const Completion next = lone.queue.next(patience());
            ASSERT_NE(next.status, Status::timed_out);
            is_heard |= next.operation == Operation::arrival && next.peer != victim;
            is_back |= next.operation == Operation::receive;
        }
        host.await(2);
    };
    const auto victim = [](Host& host) {
        const Buffer upload(large);
        Lone lone;
        ASSERT_EQ(lone.endpoint.send(lone.table.insert(host.hear<Address>(0)), upload), Status::ok);
        host.await(0);
    };
    const auto healthy = [](Host& host) {
        Lone lone;
        const PeerId to = lone.table.insert(host.hear<Address>(0));
        host.await(0);
        EXPECT_EQ(outcome(lone.queue, lone.endpoint.send(to, ConstBytes{})), Status::ok);
        host.notify(0);
    };
    run_hosts({server, victim, healthy});
}

TEST(Serving, EachClientGetsAnIdOfItsOwnAndAnAbortSendsItAway) {
    constexpr std::size_t clients = 20;
    const auto server = [](Host& host) {
        Lone lone(serving);
        const PeerId inserted = lone.table.insert(lone.endpoint.address());
        host.tell(1, lone.endpoint.address());
        std::set<PeerId> ids{inserted};
        for (std::size_t i = 0; i < clients; ++i) {
            const PeerId client = lone.expect(Operation::peer_joined).peer;
            EXPECT_TRUE(ids.insert(client).second);
            EXPECT_EQ(lone.endpoint.discard(lone.expect(Operation::arrival).claim()), Status::ok);
            EXPECT_EQ(lone.endpoint.abort(client), Status::ok);
            EXPECT_EQ(lone.expect(Operation::peer_left).status, Status::cancelled);
            host.notify(1);
        }
        EXPECT_EQ(lone.table.insert(lone.endpoint.address()), PeerId{1}) << "clients take no index";
        host.await(1);
    };
    const auto client = [](Host& host) {
        const auto address = host.hear<Address>(0);
        Lone lone;
        const PeerId to = lone.table.insert(address);
        for (std::size_t i = 0; i < clients; ++i) {
            CompletionQueue queue(lone.domain);
            Endpoint endpoint(lone.table, queue);
            ASSERT_EQ(endpoint.inject(to, ConstBytes{}), Status::ok);
            host.await(0);
        }
        host.notify(0);
    };
    run_hosts({server, client});
}

TEST(Serving, AContextsMessagesBearTheIdOfItsFirst) {
    run_hosts(1, [](Host& /*host*/) {
        Lone server(serving);
        CompletionQueue queue(server.domain);
        AddressTable table(server.domain);
        Endpoint first(table, queue, {.contexts = 2});
        Endpoint second(table, queue);
        first.add_context(1, second);
        ASSERT_EQ(server.endpoint.receive(Bytes{}), Status::ok);
        const PeerId to = table.insert(server.endpoint.address());
        for (int i = 0; i < 2; ++i) ASSERT_EQ(second.inject(to, ConstBytes{}), Status::ok);

        server.expect(Operation::peer_joined);
        const PeerId id = server.expect(Operation::peer_joined).peer;
        EXPECT_EQ(server.table.lookup(id), first.address());
        EXPECT_EQ(server.expect(Operation::receive).peer, id);
        EXPECT_EQ(server.expect(Operation::arrival).peer, id);
    });
}

TEST(Serving, AQueuedCompletionIsNotTakenForTheNextPeerAtItsIndex) {
    const auto receiver = [](Node& node) {
        // Its queue also has a completion for the same index of another table.
        AddressTable other_table(node.domain);
        other_table.insert(node.addresses[0]);
        const PeerId same_index = other_table.insert(node.addresses[1]);
        Endpoint other(other_table, node.queue);
        ASSERT_EQ(other.receive(Bytes{}, {.from = same_index, .context = context(0)}), Status::ok);
        ASSERT_EQ(other.cancel(context(0)), Status::ok);

        await_unexpected(node, 1);
        node.post_receive({}, {.context = context(1)});
        ASSERT_EQ(node.table.remove(peer(1)), Status::ok);
        ASSERT_EQ(node.table.insert(other.address()), peer(1));
        const std::vector<Completion> ended = collect(node, 2);
        EXPECT_EQ(ended[0].peer, peer(1));
        EXPECT_EQ(ended[1].peer, any_peer);
    };
    run_nodes({receiver, [](Node& node) { node.send_pattern(0, 0, 1); }});
}

}  // namespace
}  // namespace braid::test
