// Addresses, and tables that change while messages are under way.
#include <array>

#include "tests/endpoint/scene.hpp"

namespace braid::test {
namespace {

TEST(Addresses, SurviveTheirTextAndByteForms) {
    run_nodes(2, [](Node& node) {
        const Address own = node.endpoint.address();
        EXPECT_EQ(Address::parse(own.to_string()), own);
        EXPECT_EQ(Address::from_bytes(own.bytes()), own);
        EXPECT_NE(node.addresses[0], node.addresses[1]);
        for (const char* text : {"127.0.0.1:7471", "[::1]:7471"}) {
            EXPECT_EQ(Address::parse(text).to_string(), text);
            EXPECT_EQ(bare(Address::parse(text)), Address::parse(text));
        }
    });
}

TEST(Addresses, NonsenseIsRefusedByName) {
    run_nodes(1, [](Node& node) {
        const std::string whole = node.endpoint.address().to_string();
        for (const std::string& text : std::vector<std::string>{"nonsense", "127.0.0.1", "127.0.0.1:65536",
                                                                "127.0.0.1:7x", "[::1:7471", whole + "!"}) {
            const Error error = error_of([&] { Address::parse(text); });
            EXPECT_EQ(error.status(), Status::invalid_argument) << text;
            EXPECT_TRUE(mentions(error, text));
        }
        EXPECT_EQ(error_of([] { Address::parse(""); }).status(), Status::invalid_argument);
        EXPECT_EQ(error_of([] { Address::from_bytes(Buffer(5)); }).status(), Status::invalid_argument);
        EXPECT_EQ(error_of([] { Address::from_bytes(Buffer(Address::size, std::byte{0xff})); }).status(),
                  Status::invalid_argument);
        EXPECT_EQ(error_of([&] { node.table.insert(Address()); }).status(), Status::invalid_argument);
    });
}

TEST(Addresses, ATableGivesTheLowestFreeIndex) {
    run_nodes(1, [](Node& node) {
        const Address own = node.endpoint.address();
        for (int index = 1; index < 5; ++index) EXPECT_EQ(node.table.insert(own), peer(index));
        EXPECT_EQ(node.table.remove(peer(1)), Status::ok);
        EXPECT_EQ(node.table.remove(peer(3)), Status::ok);
        EXPECT_EQ(node.table.remove(peer(3)), Status::unknown_peer);
        EXPECT_EQ(node.table.remove(any_peer), Status::unknown_peer);
        EXPECT_FALSE(node.table.lookup(peer(1)));
        EXPECT_EQ(node.table.lookup(peer(2)), own);
        EXPECT_EQ(node.endpoint.send(peer(1), ConstBytes()), Status::unknown_peer);
        EXPECT_EQ(node.endpoint.send(any_peer, ConstBytes()), Status::unknown_peer);
        EXPECT_EQ(node.endpoint.receive(Bytes(), {.from = peer(99)}), Status::unknown_peer);
        for (const int index : {1, 3, 5}) EXPECT_EQ(node.table.insert(own), peer(index));
    });
}

TEST(Addresses, TwoIndexesOfOnePeerShareOneOrder) {
    constexpr std::size_t count = 100;
    const auto sender = [](Node& node) {
        ASSERT_EQ(node.table.insert(node.addresses[1]), peer(2));
        for (std::size_t i = 0; i < count; ++i) {
            node.post_send(i % 2 == 0 ? 1 : 2, pattern(small, i), {.copy = true});
        }
        node.complete(count);
    };
    const auto receiver = [](Node& node) {
        ASSERT_EQ(node.table.insert(node.addresses[0]), peer(2));
        for (std::size_t i = 0; i < count; ++i)
            node.receive_pattern(small, i, {.from = peer(i % 3 == 0 ? 0 : 2)});
    };
    run_nodes({sender, receiver});
}

/// Sends a small and a large message once host 1 says so, and waits for an answer.
void introduce(Node& node) {
    node.host.await(1);
    node.send_pattern(1, small, 1);
    node.send_pattern(1, large, 2);
    node.receive_pattern(small, 3, {.from = peer(1)});
}

void forget_sender(Node& node) {
    ASSERT_EQ(node.table.remove(peer(0)), Status::ok);
    node.host.notify(0);
}

TEST(Addresses, ASenderMayBeInsertedAfterItsMessageArrived) {
    const auto receiver = [](Node& node) {
        forget_sender(node);
        await_unexpected(node, 2);
        EXPECT_EQ(node.endpoint.peek({}).value().peer, any_peer);
        ASSERT_EQ(node.table.insert(node.addresses[1]), peer(0));
        ASSERT_EQ(node.table.insert(node.addresses[0]), peer(2));
        EXPECT_FALSE(node.endpoint.peek({.from = peer(0)}));
        EXPECT_EQ(node.receive_pattern(small, 1, {.from = peer(2)}).peer, peer(2));
        EXPECT_EQ(node.receive_pattern(large, 2).peer, peer(2));
        node.send_pattern(2, small, 3);
    };
    run_nodes({introduce, receiver});
}

TEST(Addresses, AnUnknownSenderIsHeard) {
    const auto receiver = [](Node& node) {
        forget_sender(node);
        EXPECT_EQ(node.receive_pattern(small, 1).peer, any_peer);
        EXPECT_EQ(node.receive_pattern(large, 2).peer, any_peer);
        node.table.insert(node.addresses[0]);
        node.send_pattern(0, small, 3);
    };
    run_nodes({introduce, receiver});
}

/// Receives from a stranger, and inserts the address that the failure reveals.
PeerId meet_stranger(Node& node, std::size_t size, std::uint64_t seed) {
    Buffer buffer(size);
    node.post_receive(buffer);
    EXPECT_EQ(node.queue.wait(patience()), Status::ok);
    const Failure failure = node.queue.take_failure().value();
    EXPECT_EQ(failure.completion.status, Status::unknown_sender);
    EXPECT_EQ(failure.completion.length, size);
    EXPECT_TRUE(has_pattern(buffer, seed));
    EXPECT_EQ(failure.address, node.addresses[0]);
    return node.table.insert(failure.address);
}

void answer_stranger(Node& node) {
    forget_sender(node);
    ASSERT_EQ(meet_stranger(node, small, 1), peer(0));
    EXPECT_EQ(node.receive_pattern(large, 2).peer, peer(0));
    node.send_pattern(0, small, 3);
}

TEST(Addresses, AnUnknownSenderCanBeReportedAndAnswered) {
    run_nodes({introduce, answer_stranger}, {.endpoint = {.report_unknown_senders = true}});
}

void replace_with_bare(Node& node, int other) {
    ASSERT_EQ(node.table.remove(peer(other)), Status::ok);
    ASSERT_EQ(node.table.insert(Address::parse(bare(node.addresses[other]).to_string())), peer(other));
}

TEST(Addresses, ABareAddressIsEnoughToReachAServer) {
    const auto client = [](Node& node) {
        replace_with_bare(node, 1);
        introduce(node);
    };
    run_nodes({client, answer_stranger},
              {.endpoint = {.listen = any_port(), .report_unknown_senders = true}});
}

TEST(Addresses, BothEndsMayOpenAtOnceByBareAddresses) {
    const auto role = [](Node& node) {
        const int other = 1 - node.host.index();
        replace_with_bare(node, other);
        node.host.barrier();
        for (std::size_t i = 0; i < 50; ++i)
            node.post_send(other, pattern(small, i), {.copy = true, .quiet = true});
        for (std::size_t i = 0; i < 50; ++i) {
            EXPECT_EQ(node.receive_pattern(small, i, {.from = peer(other)}).peer, peer(other));
        }
    };
    run_nodes(2, role, {.endpoint = {.listen = any_port()}});
}

TEST(Addresses, APortThatIsTakenIsRefused) {
    const auto role = [](Node& node) {
        const Address taken = bare(node.endpoint.address());
        const Error error = error_of([&] { Endpoint(node.table, node.queue, {.listen = taken}); });
        EXPECT_EQ(error.status(), Status::address_in_use);
    };
    run_nodes(1, role, {.endpoint = {.listen = any_port()}});
}

TEST(Addresses, RemovalAndReinsertionInMidFlightKeepTheOrder) {
    constexpr std::size_t count = 60;
    const auto size_of_message = [](std::size_t i) { return assorted_sizes[i % 5]; };
    const auto reinsert = [](Node& node, int other) {
        ASSERT_EQ(node.table.remove(peer(other)), Status::ok);
        node.domain.poll();
        ASSERT_EQ(node.table.insert(node.addresses[other]), peer(other));
    };
    const auto sender = [&](Node& node) {
        std::vector<Buffer> messages;
        for (std::size_t i = 0; i < count; ++i) {
            node.post_send(1, messages.emplace_back(pattern(size_of_message(i), i)));
            reinsert(node, 1);
        }
        ASSERT_EQ(node.table.remove(peer(1)), Status::ok);
        node.complete(count);
    };
    const auto receiver = [&](Node& node) {
        for (std::size_t i = 0; i < count; ++i) {
            Buffer buffer(size_of_message(i));
            node.post_receive(buffer, {.from = peer(0)});
            reinsert(node, 0);
            node.complete();
            ASSERT_TRUE(has_pattern(buffer, i));
        }
    };
    run_nodes({sender, receiver});
}

TEST(Addresses, AReusedIndexNamesTheNewPeerOnly) {
    const auto hub = [](Node& node) {
        const Buffer for_old = pattern(large, 1);
        Buffer from_old(small);
        node.post_send(1, for_old);
        node.post_receive(from_old, {.from = peer(1)});
        ASSERT_EQ(node.table.remove(peer(1)), Status::ok);
        ASSERT_EQ(node.table.remove(peer(2)), Status::ok);
        ASSERT_EQ(node.table.insert(node.addresses[2]), peer(1));
        node.send_pattern(1, small, 2);
        EXPECT_EQ(node.receive_pattern(small, 3, {.from = peer(1)}).peer, peer(1));
        node.host.notify(1);
        node.complete(2);
        EXPECT_TRUE(has_pattern(from_old, 4));
    };
    const auto old_peer = [](Node& node) {
        node.host.await(0);
        node.receive_pattern(large, 1);
        node.send_pattern(0, small, 4);
    };
    const auto new_peer = [](Node& node) {
        node.receive_pattern(small, 2);
        node.send_pattern(0, small, 3);
    };
    run_nodes({hub, old_peer, new_peer});
}

TEST(Addresses, EndpointsShareATableAndAQueue) {
    run_nodes(2, [](Node& node) {
        const int other = 1 - node.host.index();
        Endpoint second(node.table, node.queue);
        const PeerId other_second = node.table.insert(node.host.exchange(second.address())[other]);
        const std::array<Buffer, 2> outgoing{pattern(large, 0), pattern(large, 1)};
        std::array<Buffer, 2> incoming{Buffer(large), Buffer(large)};
        node.post([&] { return node.endpoint.send(other_second, outgoing[1], {.context = context(2)}); });
        node.post([&] { return second.send(peer(other), outgoing[0], {.context = context(3)}); });
        node.post_receive(incoming[0], {.context = context(0)});
        node.post([&] { return second.receive(incoming[1], {.context = context(1)}); });
        const std::vector<Completion> done = collect(node, 4);
        EXPECT_EQ(done[0].peer, other_second);
        EXPECT_EQ(done[1].peer, peer(other));
        EXPECT_TRUE(has_pattern(incoming[0], 0));
        EXPECT_TRUE(has_pattern(incoming[1], 1));

        node.host.barrier();
        EXPECT_TRUE(second.close().empty());
        greet(node, other);
    });
}

}  // namespace
}  // namespace braid::test
