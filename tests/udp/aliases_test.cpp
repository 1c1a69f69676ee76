// One server that a client knows at several addresses. Runs under `netns --rails 2`.
// Host 0 is the server, and listens on every address. Its home is on wire0.

#include <array>

#include "tests/support/endpoints.hpp"
#include "tests/support/shell.hpp"

namespace braid::test {
namespace {

constexpr int server = 0;
constexpr int client = 1;
constexpr const char* wildcard = "0.0.0.0:7471";
constexpr const char* home = "10.77.0.1:7471";
constexpr const char* second = "10.77.1.1:7471";
constexpr const char* third = "10.77.1.101:7471";
constexpr std::array<std::size_t, 4> sizes{8, 3000, 40'000, 200'000};

using Role = std::function<void(Node&)>;

/// Null stands for the server's full address.
int insert(Node& node, const char* address) {
    return address == nullptr ? server : static_cast<int>(node.table.insert(Address::parse(address)));
}

void await_unexpected(Node& node, std::size_t count) {
    node.until([&] { return node.endpoint.statistics().unexpected_messages == count; });
}

/// Has the client send to both addresses in turn.
void greet(Node& node, int one, int other) {
    node.send_pattern(one, 8, 1);
    node.send_pattern(other, 8, 2);
}

void be_greeted(Node& node) {
    node.receive_pattern(8, 1, {.from = peer(client)});
    node.receive_pattern(8, 2, {.from = peer(client)});
}

/// The parameter says whether both are on one host, and so use shm.
class Aliases : public testing::TestWithParam<bool> {
protected:
    static void SetUpTestSuite() { shell("ip -n \"$RIG_NETNS_0\" address replace 10.77.1.101/24 dev wire1"); }

    static void run(const Role& serving, const Role& dialling, const char* client_listens = nullptr) {
        const auto body = [&](Host& host) {
            const bool serves = host.index() == server;
            EndpointOptions options = serves ? listening(wildcard) : EndpointOptions{};
            if (!serves && client_listens != nullptr) options = listening(client_listens);
            Node node(host, options, Domain(Settings{.devices = "", .peer_timeout = patience() / 4}));
            ASSERT_TRUE(node.addresses[server].to_string().starts_with(home));
            (serves ? serving : dialling)(node);
            host.barrier();
            EXPECT_EQ(node.endpoint.statistics().pending_operations, 0U);
        };
        run_hosts(2, body, {.places = {0, GetParam() ? 0 : 1}});
    }

    static void for_each_pair(const std::function<void(const char*, const char*)>& test) {
        using Pair = std::pair<const char*, const char*>;
        for (const auto& [one, other] : {Pair{home, second}, Pair{second, home}, Pair{second, third},
                                         Pair{nullptr, second}, Pair{second, nullptr}}) {
            SCOPED_TRACE(testing::Message() << one << " and " << other);
            test(one, other);
        }
    }
};

TEST_P(Aliases, ASecondAddressSharesTheConnectionAndTheFirstId) {
    const auto serving = [](Node& node) {
        be_greeted(node);
        node.send_pattern(client, 8, 3);
        node.send_pattern(client, sizes.back(), 4);
    };
    for_each_pair([&](const char* first, const char* later) {
        run(serving, [&](Node& node) {
            const int one = insert(node, first);
            node.send_pattern(one, 8, 1);
            const int other = insert(node, later);
            const PeerId named = node.send_pattern(other, 8, 2).peer;
            EXPECT_TRUE(named == peer(one) || (first == home && named == peer(server)));
            EXPECT_EQ(node.receive_pattern(8, 3, {.from = peer(other)}).peer, named);
            EXPECT_EQ(node.receive_pattern(sizes.back(), 4, {.from = peer(one)}).peer, named);
            EXPECT_EQ(node.endpoint.statistics().peers, 1U);
            const std::vector<PeerStatistics> peers = node.endpoint.peer_statistics();
            ASSERT_EQ(peers.size(), 1U);
            EXPECT_EQ(peers[0].rails.at(0).device == "shm", GetParam());
        });
    });
}

TEST_P(Aliases, DatagramsGoOnFlowingOnceASecondAddressHasJoined) {
    const auto serving = [](Node& node) {
        for (std::uint64_t tag = 0; tag < 3; ++tag) {
            node.receive_pattern(8, tag, {.tag = tag});
            node.host.notify(client);
        }
    };
    run(serving, [](Node& node) {
        Endpoint datagrams(node.table, node.queue, {.datagrams = true});
        const int other = insert(node, second);
        std::uint64_t tag = 0;
        for (const int to : {server, other, server}) {
            ASSERT_EQ(datagrams.inject(peer(to), pattern(8, tag), {.tag = tag}), Status::ok);
            node.host.await(server);
            ++tag;
        }
    });
}

TEST_P(Aliases, BothDialledAtOnceKeepTheirOrders) {
    static constexpr std::size_t count = 24;
    const auto size_of = [](std::size_t i) { return sizes[i / 2 % sizes.size()]; };
    const auto serving = [&](Node& node) {
        // A fence would wait for a later receive if these were not all posted.
        std::vector<Buffer> received;
        for (std::size_t i = 0; i < count; ++i)
            node.post_receive(received.emplace_back(size_of(i)), {.tag = i % 2, .from = peer(client)});
        node.complete(count);
        for (std::size_t i = 0; i < count; ++i) EXPECT_TRUE(has_pattern(received[i], i)) << i;
    };
    for_each_pair([&](const char* one, const char* other) {
        run(serving, [&](Node& node) {
            const std::array<int, 2> ids{insert(node, one), insert(node, other)};
            std::vector<Buffer> messages;
            for (std::size_t i = 0; i < count; ++i) {
                node.post_send(ids[i % 2], messages.emplace_back(pattern(size_of(i), i)),
                               {.tag = i % 2, .quiet = true, .fence = i % 5 == 0});
            }
            for (const int id : {ids[1], ids[0]})
                EXPECT_EQ(node.endpoint.flush(peer(id), patience()), Status::ok);
            EXPECT_EQ(node.endpoint.statistics().pending_operations, 0U);
        });
    });
}

TEST_P(Aliases, AServerThatConnectedFirstIsReachedAndNamed) {
    const auto serving = [](Node& node) {
        node.host.await(client);
        node.send_pattern(client, 8, 1);
        node.receive_pattern(8, 2, {.from = peer(client)});
    };
    run(serving, [](Node& node) {
        const int id = insert(node, second);
        ASSERT_EQ(node.table.remove(peer(server)), Status::ok);
        node.host.notify(server);
        await_unexpected(node, 1);
        EXPECT_EQ(node.send_pattern(id, 8, 2).peer, peer(id));
        EXPECT_EQ(node.receive_pattern(8, 1).peer, peer(id));
    });
}

TEST_P(Aliases, AReceiveAloneFindsItsSource) {
    const auto serving = [](Node& node) {
        node.host.await(client);
        for (std::size_t i = 0; i < 3; ++i) node.send_pattern(client, 8, i);
    };
    const auto before = [](Node& node) {
        Buffer first(8);
        Buffer rest(16);
        const PeerId id = peer(insert(node, second));
        node.post_receive(first, {.from = id});
        ASSERT_EQ(node.endpoint.receive_many(rest, 8, {.from = id}), Status::ok);
        node.host.notify(server);
        node.complete(3);
        EXPECT_TRUE(has_pattern(first, 0));
        EXPECT_TRUE(has_pattern(Bytes(rest).first(8), 1));
        EXPECT_TRUE(has_pattern(Bytes(rest).last(8), 2));
    };
    const auto after = [](Node& node) {
        node.host.notify(server);
        await_unexpected(node, 3);
        node.receive_pattern(8, 0, {.from = peer(insert(node, second))});
        const PeerId id = peer(insert(node, third));
        node.until([&] { return node.endpoint.peek({.from = id}).has_value(); });
        for (std::size_t i = 1; i < 3; ++i) node.receive_pattern(8, i, {.from = id});
    };
    run(serving, before);
    run(serving, after);
}

TEST_P(Aliases, BothEndsMayDialSecondAddressesAtOnce) {
    const auto dialling = [](const char* address) {
        return [address](Node& node) {
            const int id = insert(node, address);
            const Buffer message = pattern(8, 1);
            Buffer received(8);
            node.host.barrier();
            node.post_send(id, message);
            node.post_receive(received, {.from = peer(id)});
            node.complete(2);
            EXPECT_TRUE(has_pattern(received, 1));
        };
    };
    for (int round = 0; round < 5; ++round)
        run(dialling(GetParam() ? "10.77.1.1:7000" : "10.77.1.2:7000"), dialling(second), "0.0.0.0:7000");
}

TEST_P(Aliases, EitherAddressMayBeRemoved) {
    const auto serving = [](Node& node) {
        be_greeted(node);
        node.receive_pattern(8, 3);
        node.send_pattern(client, 8, 4);
    };
    for (const bool removes_first : {true, false}) {
        run(serving, [&](Node& node) {
            const int one = insert(node, second);
            const int other = insert(node, third);
            ASSERT_EQ(node.table.remove(peer(server)), Status::ok);
            greet(node, one, other);
            const auto [removed, kept] = removes_first ? std::pair(one, other) : std::pair(other, one);
            ASSERT_EQ(node.table.remove(peer(removed)), Status::ok);
            EXPECT_EQ(node.endpoint.send(peer(removed), ConstBytes()), Status::unknown_peer);
            EXPECT_EQ(node.send_pattern(kept, 8, 3).peer, peer(kept));
            EXPECT_EQ(node.receive_pattern(8, 4).peer, peer(kept));
        });
    }
}

TEST_P(Aliases, ThePeersEndShowsAtBothAddressesAfterItsMessages) {
    const auto serving = [](Node& node) {
        be_greeted(node);
        for (const std::uint64_t tag : {1, 2}) node.send_pattern(client, 8, tag, {.tag = tag});
        node.host.await(client);
        node.endpoint.close();
    };
    for_each_pair([&](const char* first, const char* later) {
        run(serving, [&](Node& node) {
            const std::array<int, 2> ids{insert(node, first), insert(node, later)};
            greet(node, ids[0], ids[1]);
            const Buffer unwanted = pattern(sizes.back(), 0);
            node.post_send(ids[1], unwanted);
            for (const int id : ids) node.post_receive({}, {.from = peer(id)});
            node.host.notify(server);
            for (int i = 0; i < 3; ++i) EXPECT_EQ(node.next().status, Status::peer_closed);
            for (const int id : ids) {
                EXPECT_EQ(node.endpoint.flush(peer(id), patience()), Status::peer_closed);
                EXPECT_EQ(node.endpoint.flush(peer(id), patience()), Status::ok);
            }
            node.receive_pattern(8, 1, {.tag = 1, .from = peer(ids[1])});
            node.receive_pattern(8, 2, {.tag = 2, .from = peer(ids[0])});
        });
    });
}

TEST_P(Aliases, AfterARestartEachAddressLeadsToWhoeverListensThere) {
    const auto serving = [](Node& node) {
        be_greeted(node);
        node.host.await(client);
        node.endpoint.close();
        std::array<Endpoint, 2> heirs{Endpoint(node.table, node.queue, listening(second)),
                                      Endpoint(node.table, node.queue, listening(home))};
        std::array<Buffer, 2> received{Buffer(8), Buffer(8)};
        for (const int i : {0, 1}) ASSERT_EQ(heirs[i].receive(received[i]), Status::ok);
        node.host.notify(client);
        node.complete(2);
        EXPECT_TRUE(has_pattern(received[0], 1));
        EXPECT_TRUE(has_pattern(received[1], 2));
        node.host.await(client);
    };
    run(serving, [](Node& node) {
        const int one = insert(node, second);
        const int other = insert(node, home);
        ASSERT_EQ(node.table.remove(peer(server)), Status::ok);
        greet(node, one, other);
        node.post_receive({}, {.from = peer(other)});
        node.host.notify(server);
        EXPECT_EQ(node.next().status, Status::peer_closed);
        node.host.await(server);
        EXPECT_EQ(node.send_pattern(one, 8, 1).peer, peer(one));
        EXPECT_EQ(node.send_pattern(other, 8, 2).peer, peer(other));
        node.host.notify(server);
    });
}

TEST_P(Aliases, MessagesFromBeforeARestartComeFirst) {
    const auto serving = [](Node& node) {
        node.receive_pattern(8, 0);
        for (const int seed : {1, 2}) node.send_pattern(client, 3000, seed);
        node.endpoint.close();
        node.endpoint = Endpoint(node.table, node.queue, listening(wildcard));
        node.host.notify(client);
        node.receive_pattern(8, 3);
        node.send_pattern(client, 3000, 3);
    };
    run(serving, [](Node& node) {
        ASSERT_EQ(node.table.remove(peer(server)), Status::ok);
        const int one = insert(node, home);
        node.send_pattern(one, 8, 0);
        node.host.await(server);
        node.until([&] { return !node.endpoint.peer_statistics().at(0).connected; });
        node.send_pattern(insert(node, second), 8, 3);
        await_unexpected(node, 3);
        for (const int seed : {1, 2, 3}) node.receive_pattern(3000, seed, {.from = peer(one)});
        EXPECT_EQ(node.endpoint.peer_statistics().at(0).unexpected_bytes, 0U);
    });
}

TEST_P(Aliases, AReceiveOutlastsTheDialOfAnAddressThatIsNone) {
    run([](Node& node) { node.receive_pattern(8, 1); },
        [](Node& node) {
            node.send_pattern(server, 8, 1);
            node.post_receive({}, {.from = peer(insert(node, "[fd99::1]:7471")), .context = &node});
            node.expect_silence();
            EXPECT_EQ(node.endpoint.cancel(&node), Status::ok);
            EXPECT_EQ(node.next().status, Status::cancelled);
        });
}

TEST_P(Aliases, AnAddressThatWorksCarriesWhatWaitsForAClosedHome) {
    shell(
        "ip netns exec \"$RIG_NETNS_0\" nft 'table inet wall { chain in { type filter hook prerouting "
        "priority 0; meta l4proto udp ip daddr 10.77.0.1 drop; }; }'");
    const auto serving = [](Node& node) {
        for (const std::uint64_t tag : {1, 2}) node.receive_pattern(8, tag, {.tag = tag});
    };
    run(serving, [](Node& node) {
        ASSERT_EQ(node.table.remove(peer(server)), Status::ok);
        node.post_send(insert(node, home), pattern(8, 1), {.tag = 1, .copy = true});
        node.post_send(insert(node, second), pattern(8, 2), {.tag = 2, .copy = true});
        node.complete(2);
    });
    shell("ip netns exec \"$RIG_NETNS_0\" nft flush ruleset");
}

INSTANTIATE_TEST_SUITE_P(, Aliases, testing::Bool(),
                         [](const auto& it) { return it.param ? "OnOneHost" : "OverUdp"; });

}  // namespace
}  // namespace braid::test
