// Which interface and address an endpoint takes to a peer. Runs under `netns --rails 2`.
// Host 0 is the server. The client's default route, and so its home, is on wire1.

#include <fmt/core.h>
#include <poll.h>

#include <algorithm>
#include <thread>

#include "tests/support/endpoints.hpp"
#include "tests/support/log.hpp"
#include "tests/support/shell.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;
using Names = std::vector<std::string>;

constexpr int server = 0;
constexpr int client = 1;
constexpr const char* port = "10.77.0.1:7471";
constexpr std::size_t large = 200'000;

Domain automatic(Progress progress = Progress::automatic) {
    return Domain(Settings{.devices = "", .progress = progress});
}

void run_on(int host, const std::string& command) {
    shell(fmt::format("ip netns exec \"$RIG_NETNS_{}\" {}", host, command));
}

void drop_arrivals(int host, const std::string& match) {
    run_on(host, fmt::format("nft 'table inet wall {{ chain in {{ type filter hook prerouting priority 0; "
                             "meta l4proto udp {} drop; }}; }}'",
                             match));
}

/// Returns the id under which the client has dialled.
int dial(Node& node, const char* address) {
    return static_cast<int>(node.table.insert(Address::parse(address)));
}

void ask(Node& node, int to) {
    node.send_pattern(to, large, 1);
    node.receive_pattern(large, 2, {.from = peer(to)});
}

/// The server knows the client only by the address that it had before it dialled.
void answer(Node& node) {
    EXPECT_EQ(node.receive_pattern(large, 1).peer, peer(client));
    node.send_pattern(client, large, 2);
}

std::vector<RailStatistics> rails_of(Node& node) {
    return node.endpoint.peer_statistics().at(0).rails;
}

Names devices_of(Node& node) {
    Names devices;
    for (const RailStatistics& rail : rails_of(node)) devices.push_back(rail.device);
    return devices;
}

void expect_one_line(const std::string& log, const std::string& part) {
    EXPECT_EQ(std::ranges::count(log, '\n'), 1) << log;
    EXPECT_PRED_FORMAT2(testing::IsSubstring, part, log);
}

class Routes : public testing::Test {
protected:
    void SetUp() override { run_on(client, "ip route replace default via 10.77.1.254"); }

    void TearDown() override {
        for (const int host : {server, client}) run_on(host, "nft flush ruleset");
    }

    static void serve(Host& host) {
        Node node(host, listening(port), automatic());
        answer(node);
        host.barrier();
    }

    static void close_wire1() {
        for (const int host : {server, client}) drop_arrivals(host, "iifname wire1");
    }
};

TEST_F(Routes, AClientWhoseDefaultRouteLeadsElsewhereReachesItsServer) {
    close_wire1();
    control("mtu 1 1 1300");
    for (const char* devices : {"", "udp", " UDP + paths=2"}) {
        const auto dialling = [&](Host& host) {
            Node node(host, {}, Domain(Settings{.devices = devices}));
            ASSERT_TRUE(node.endpoint.address().to_string().starts_with("10.77.1.2:"));
            EXPECT_EQ(log_of([&] { ask(node, dial(node, port)); }), "");
            EXPECT_EQ(devices_of(node), Names{"udp:wire0"});
            EXPECT_EQ(rails_of(node)[0].mtu, 1472U);
            EXPECT_EQ(rails_of(node)[0].paths, std::string(devices).ends_with("2") ? 2U : 8U);
            EXPECT_EQ(node.endpoint.address(), node.addresses[client]);
            host.barrier();
        };
        run_hosts({serve, dialling});
    }
    control("mtu 1 1 1500");
}

TEST_F(Routes, ALinkThatOpensLaterKeepsToThePortRange) {
    close_wire1();
    drop_arrivals(client, "udp dport != 7000-7199");
    drop_arrivals(server, "udp sport != 7000-7199");
    run_hosts({serve, [](Host& host) {
                   Node node(host, {}, Domain(Settings{.devices = "udp+ports=7000-7199"}));
                   ask(node, dial(node, port));
                   host.barrier();
               }});
}

TEST_F(Routes, AWildcardServerAnswersAtEachAddressFromItsInterface) {
    for (const int host : {server, client}) drop_arrivals(host, "fib saddr . iif oif missing");  // rp_filter
    const std::map<std::string, Names> ways{{port, {"udp:wire0"}},
                                            {"10.77.1.1:7471", {"udp:wire1"}},
                                            {"[fd77::1]:7471", {"udp:wire0"}},
                                            {"[fd77:1::1]:7471", {"udp:wire1"}}};
    for (const auto& way : ways) {
        const char* wildcard = way.first.starts_with('[') ? "[::]:7471" : "0.0.0.0:7471";
        SCOPED_TRACE(fmt::format("{} at {}", wildcard, way.first));
        run_hosts(2, [&](Host& host) {
            const bool serves = host.index() == server;
            Node node(host, serves ? listening(wildcard) : EndpointOptions{}, automatic());
            EXPECT_EQ(log_of([&] { serves ? answer(node) : ask(node, dial(node, way.first.c_str())); }), "");
            EXPECT_EQ(devices_of(node), way.second);
            host.barrier();
        });
    }
}

TEST_F(Routes, TheTwoWildcardsCanHaveOnePort) {
    run_hosts(1, [](Host& host) {
        const Node first(host, listening("0.0.0.0:7471"), automatic());
        EXPECT_NO_THROW(Node(host, listening("[::]:7471"), automatic()));
    });
}

TEST_F(Routes, EveryKindOfSleepWakesForALinkThatOpenedLater) {
    const auto serving = [](Host& host) {
        Node node(host, listening(port), automatic());
        answer(node);
        // By then the client has no timer left that would wake it.
        std::this_thread::sleep_for(700ms);
        for (int round = 0; round < 2; ++round) {
            host.await(client);
            std::this_thread::sleep_for(30ms);
            node.send_pattern(client, 8, round);
            host.notify(client);
        }
        host.barrier();
    };
    const auto on_thread_and_in_a_call = [](Host& host) {
        Node node(host, {}, automatic());
        ask(node, dial(node, port));
        host.notify(server);
        host.await(server);
        node.receive_pattern(8, 0);
        host.notify(server);
        node.receive_pattern(8, 1);
        host.barrier();
    };
    const auto on_a_descriptor = [](Host& host) {
        Node node(host, {}, automatic(Progress::manual));
        pollfd watched{.fd = node.queue.descriptor(), .events = POLLIN};
        ask(node, dial(node, port));
        Buffer received = pattern(8, 9);
        for (int round = 0; round < 2; ++round) {
            node.post_receive(received);
            host.notify(server);
            while (node.queue.next(0s).status == Status::timed_out) {
                if (node.queue.prepare_wait() != Status::ok) continue;
                ASSERT_EQ(poll(&watched, 1, patience().count()), 1);
            }
            EXPECT_TRUE(has_pattern(received, round));
        }
        node.poll_while_waiting();
        host.barrier();
    };
    run_hosts({serving, on_thread_and_in_a_call});
    run_hosts({serving, on_a_descriptor});
}

TEST_F(Routes, AnAddressThatAnswersDoNotReachGivesWayToAnother) {
    drop_arrivals(client, "ip daddr 10.77.0.2");
    run_hosts({serve, [](Host& host) {
                   Node node(host, {}, automatic());
                   expect_one_line(log_of([&] { ask(node, dial(node, port)); }),
                                   "so udp:wire1 at 10.77.1.2:");
                   EXPECT_EQ(devices_of(node), Names{"udp:wire1"});
                   host.barrier();
               }});
}

TEST_F(Routes, AClientSendsFromTheAddressThatItListensOnWhileThatWorks) {
    for (const std::string device : {"udp:wire1", "udp:wire0"}) {
        run_hosts({serve, [&](Host& host) {
                       Node node(host, listening("10.77.1.2:7000"), automatic());
                       EXPECT_EQ(log_of([&] { ask(node, dial(node, port)); }).empty(), device == "udp:wire1");
                       EXPECT_EQ(devices_of(node), Names{device});
                       host.barrier();
                   }});
        close_wire1();
    }
}

TEST_F(Routes, APeerWhoseHomeIsClosedIsReachedWhereItsHellosComeFrom) {
    close_wire1();
    run_hosts(2, [](Host& host) {
        // Without a thread, the server sends before it sees a hello.
        Node node(host, {}, automatic(Progress::manual));
        const int other = 1 - host.index();
        const Buffer message = pattern(8, 1);
        Buffer received = pattern(8, 2);
        const std::string log = log_of([&] {
            node.post_send(other, message);
            node.post_receive(received, {.from = peer(other)});
            node.complete(2);
        });
        EXPECT_TRUE(has_pattern(received, 1));
        if (host.index() == server) expect_one_line(log, "and 10.77.0.2:");
        node.poll_while_waiting();
        host.barrier();
    });
}

TEST_F(Routes, AServerThatWakesLateIsNoReasonToFallBack) {
    const auto serving = [](Host& host) {
        Node node(host, listening(port), automatic(Progress::manual));
        std::this_thread::sleep_for(600ms);
        answer(node);
        node.poll_while_waiting();
        host.barrier();
    };
    run_hosts({serving, [](Host& host) {
                   Node node(host, {}, automatic());
                   EXPECT_EQ(log_of([&] { ask(node, dial(node, port)); }), "");
                   EXPECT_EQ(devices_of(node), Names{"udp:wire0"});
                   host.barrier();
               }});
}

TEST_F(Routes, ALinkThatCannotOpenOnTheRouteLeavesTheOwnOne) {
    control("mtu 1 0 1400");
    const auto serving = [](Host& host) {
        Node node(host, listening(port), automatic());
        node.receive_pattern(8, 1);
        host.barrier();
    };
    run_hosts({serving, [](Host& host) {
                   Node node(host, {}, Domain(Settings{.devices = "udp+mtu=1500"}));
                   expect_one_line(log_of([&] { node.send_pattern(dial(node, port), 8, 1); }),
                                   "cannot open a link on the route to 10.77.0.1:7471");
                   EXPECT_EQ(devices_of(node), Names{"udp:wire1"});
                   host.barrier();
               }});
    control("mtu 1 0 1500");
}

TEST_F(Routes, WhatIsNamedIsUsedAndFailsWithTheRemedy) {
    close_wire1();
    struct Case {
        const char* devices;
        const char* address;
        Status status;
        const char* remedy;
    };
    const auto dialling = [](Host& host) {
        const Node known(host);
        for (const Case& it :
             {Case{"udp:wire1", port, Status::peer_timed_out, "name udp:wire0+ip=10.77.0.2"},
              {"udp:wire0", "[fd77::1]:7471", Status::unreachable, "name udp:wire0+ip=fd77::2"},
              {"shm", port, Status::unreachable, "name udp:wire0+ip=10.77.0.2"},
              {"udp+ip=4", "[fd77::1]:7471", Status::unreachable, "leave out +ip"},
              {"", "[fd99::1]:7471", Status::unreachable, "there is no route"}}) {
            LoneEndpoint lone(Domain(Settings{.devices = it.devices, .peer_timeout = 400ms}));
            const std::size_t links = lone.endpoint.statistics().links.size();
            const std::string log = log_of([&] {
                ASSERT_EQ(lone.endpoint.send(lone.table.insert(Address::parse(it.address)), ConstBytes()),
                          Status::ok);
                EXPECT_EQ(lone.queue.next(patience()).status, it.status) << it.devices;
            });
            expect_one_line(log, it.remedy);
            EXPECT_EQ(lone.endpoint.statistics().links.size(), links);
        }
        host.barrier();
    };
    run_hosts({[](Host& host) {
                   const Node node(host, listening("0.0.0.0:7471"), automatic());
                   host.barrier();
               },
               dialling});
}

}  // namespace
}  // namespace braid::test
