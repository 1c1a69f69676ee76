// EndpointOptions::share_port. SharedPort runs under `netns`, and the other suites on their own devices.
// Host 0 is the server.

#include <deque>
#include <map>
#include <set>
#include <thread>

#include <braid/probe.hpp>

#include "tests/support/child.hpp"
#include "tests/support/endpoints.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/shell.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

constexpr int server = 0;
constexpr int client = 1;
constexpr const char* port = "10.77.0.1:7471";
constexpr std::size_t request_size = 20'000;
constexpr int member_count = 4;
constexpr int client_count = 32;

/// With shm, a domain's endpoints have consecutive incarnations, so the members get equal shares of them.
Domain make_domain(const std::string& devices = "shm,udp:wire0") {
    return Domain(Settings{.devices = devices, .threading = Threading::safe});
}

EndpointOptions sharing(const std::string& address) {
    return {.listen = Address::parse(address), .report_unknown_senders = true, .share_port = true};
}

/// Answers each request with its own name, from a thread of its own.
class Member {
public:
    Member(int name, Domain& domain, const std::string& address)
        : name_(name), table_(domain), queue_(domain), endpoint_(table_, queue_, sharing(address)) {}
    Member(const Member&) = delete;
    Member& operator=(const Member&) = delete;
    ~Member() { queue_.interrupt(); }

    Address address() const { return endpoint_.address(); }
    Statistics statistics() const { return endpoint_.statistics(); }

private:
    void serve() {
        while (endpoint_.receive(request_) == Status::ok && queue_.wait(patience()) == Status::ok) {
            const std::optional<Failure> stranger = queue_.take_failure();
            Completion completion = stranger ? stranger->completion : queue_.next(patience());
            ASSERT_EQ(completion.status, stranger ? Status::unknown_sender : Status::ok);
            if (stranger) completion.peer = table_.insert(stranger->address);
            EXPECT_TRUE(has_pattern(request_, completion.data));
            ASSERT_EQ(endpoint_.inject(completion.peer, {}, {.data = name_}), Status::ok);
        }
    }

    int name_;
    Buffer request_ = Buffer(request_size);  ///< A receive is posted until the endpoint closes.
    AddressTable table_;
    CompletionQueue queue_;
    Endpoint endpoint_;
    std::jthread thread_{[this] { serve(); }};
};

/// Members with a domain each, by name.
class Server {
public:
    Server(std::string address, int count, std::string devices = "shm,udp:wire0")
        : address_(std::move(address)), devices_(std::move(devices)) {
        for (int name = 0; name < count; ++name) open(name);
    }

    void open(int name) {
        Domain domain = make_domain(devices_);
        const Member& member = members.try_emplace(name, name, domain, address_).first->second;
        if (address_.ends_with(":0")) address_ = ip_and_port(member.address());
    }

    std::map<int, Member> members;

private:
    std::string address_;
    std::string devices_;
};

/// Endpoints of one domain, which therefore send from the same source ports.
struct Clients {
    Clients(int count, const Address& to, const std::string& devices = "shm,udp:wire0")
        : domain(make_domain(devices)) {
        table.insert(to);
        for (int i = 0; i < count; ++i) endpoints.emplace_back(table, queue);
    }

    /// All ask at once. Returns the name of the member that has answered each.
    std::vector<int> ask(PeerId to = peer(0), const std::function<void()>& once_posted = [] {}) {
        fill_pattern(request, ++rounds);
        std::vector<int> names(endpoints.size(), -1);
        for (std::size_t i = 0; i < endpoints.size(); ++i) {
            EXPECT_EQ(endpoints[i].receive(Bytes{}, {.from = to, .context = &names[i]}), Status::ok);
            EXPECT_EQ(endpoints[i].send(to, request, {.data = rounds}), Status::ok);
        }
        once_posted();
        for (std::size_t i = 0; i < 2 * endpoints.size(); ++i) {
            const Completion completion = queue.next(patience());
            if (completion.status != Status::ok) throw Error(completion.status, describe(completion.status));
            if (completion.context != nullptr) *static_cast<int*>(completion.context) = completion.data;
        }
        return names;
    }

    /// Each must keep its member. Returns how many clients each member has.
    std::map<int, int> ask_repeatedly() {
        const std::vector<int> names = ask();
        for (int round = 0; round < 3; ++round) EXPECT_EQ(ask(), names);
        std::map<int, int> shares;
        for (const int name : names) ++shares[name];
        return shares;
    }

    std::uint64_t bytes_sent_on(std::string_view kind) const {
        std::uint64_t bytes = 0;
        for (const LinkStatistics& link : endpoints.front().statistics().links)
            bytes += link.device.starts_with(kind) ? link.bytes_sent : 0;
        return bytes;
    }

    Buffer request = Buffer(request_size);  ///< Sends still read it after ask() has thrown.
    Domain domain;
    AddressTable table{domain};
    CompletionQueue queue{domain};
    std::deque<Endpoint> endpoints;
    std::uint64_t rounds = 0;
};

const std::map<int, int> equal_shares = {{0, 8}, {1, 8}, {2, 8}, {3, 8}};

void open_endpoint(const EndpointOptions& options, const std::string& devices = "udp:wire0") {
    const LoneEndpoint opened(make_domain(devices), options);
}

/// Tells the client where to dial, and serves until it is done. No packet may come to the wrong member.
Body serving(const std::string& address, const std::string& devices = "shm,udp:wire0") {
    return [=](Host& host) {
        const Server group(address, member_count, devices);
        host.tell(client, ip_and_port(group.members.at(0).address()));
        host.await(client);
        for (const auto& [name, member] : group.members) {
            for (const LinkStatistics& link : member.statistics().links)
                EXPECT_EQ(link.dropped_stray, 0U) << link.device;
        }
        host.notify(client);
    };
}

void finish(Host& host) {
    host.notify(server);
    host.await(server);
}

Body expecting_equal_shares(const std::string& devices = "shm,udp:wire0") {
    return [=](Host& host) {
        Clients clients(client_count, Address::parse(host.hear<std::string>(server)), devices);
        EXPECT_EQ(clients.ask_repeatedly(), equal_shares);
        finish(host);
    };
}

class SharedPort : public testing::Test {
protected:
    void SetUp() override {
        ASSERT_NE(std::getenv("RIG_CONTROL"), nullptr) << "run it under tests/rigs/netns";
    }
};

TEST_F(SharedPort, EachClientHasOneMemberAtAnyKindOfAddress) {
    for (const char* address : {port, "10.77.0.1:0", "0.0.0.0:7471"}) {
        SCOPED_TRACE(address);
        run_hosts({serving(address), expecting_equal_shares()});
    }
    for (const char* address : {"[fd77::1]:7471", "[::]:7471"}) {
        SCOPED_TRACE(address);
        run_hosts({serving(address), expecting_equal_shares("shm,udp:wire0+ip=6")});
    }
}

TEST_F(SharedPort, MembersCanSendFromThePortAndTakeItFromARange) {
    run_hosts({serving("10.77.0.1:0", "shm,udp:wire0+ports=7000"), expecting_equal_shares()});
}

TEST_F(SharedPort, OnePortInTheFirewallIsEnoughDespiteLoss) {
    control("loss 20");
    shell(
        "ip netns exec \"$RIG_NETNS_0\" nft 'table inet wall { chain in { type filter hook input priority 0; "
        "udp dport != 7471 drop; }; }'");
    run_hosts({serving(port), expecting_equal_shares()});
    shell("ip netns exec \"$RIG_NETNS_0\" nft flush ruleset; [ \"$(\"$RIG_CONTROL\" dropped)\" -gt 0 ]");
    control("loss 0");
    control("offload on");
}

TEST_F(SharedPort, TheKernelMergesNoDatagramsOfDifferentClients) {
    // A veth merges only what comes from a peer without segmentation offload, and the flush timeout
    // makes it wait for more.
    shell(
        "ip netns exec \"$RIG_SWITCH\" ethtool -K r0h0 tso off >/dev/null && ip netns exec \"$RIG_NETNS_0\" "
        "sh -c "
        "'ethtool -K wire0 gro on && echo 1000000 >/sys/class/net/wire0/gro_flush_timeout'");
    run_hosts({serving(port), expecting_equal_shares("shm,udp:wire0+paths=1+offload=off")});
    shell("ip netns exec \"$RIG_NETNS_0\" ethtool -K wire0 gro off");
}

TEST_F(SharedPort, ClientsOnTheSameHostAreSharedAndUseShm) {
    const auto ask = [](Host& host) {
        Clients clients(client_count, Address::parse(host.hear<std::string>(server)));
        EXPECT_EQ(clients.ask_repeatedly(), equal_shares);
        EXPECT_LT(clients.bytes_sent_on("udp"), 4 * request_size);
        finish(host);
    };
    run_hosts({serving(port), ask}, {.places = {0, 0}});
}

TEST_F(SharedPort, MembersMayBeOfOneDomain) {
    const auto serve = [](Host& host) {
        Domain domain = make_domain();
        std::deque<Member> members;
        for (int name = 0; name < member_count; ++name) members.emplace_back(name, domain, port);
        host.tell(client, std::string(port));
        host.await(client);
        host.notify(client);
    };
    run_hosts({serve, expecting_equal_shares()});
}

TEST_F(SharedPort, AFullAddressLeadsToItsMemberOrFailsOnceThatHasGone) {
    const auto serve = [](Host& host) {
        Server group(port, member_count);
        for (const auto& [name, member] : group.members) host.tell(client, member.address());
        host.await(client);
        group.members.erase(0);
        host.notify(client);
        host.await(client);
    };
    const auto ask = [](Host& host) {
        const auto first = host.hear<Address>(server);
        Clients clients(4, first);
        for (int name = 1; name < member_count; ++name) clients.table.insert(host.hear<Address>(server));
        for (int name = 0; name < member_count; ++name) {
            EXPECT_EQ(clients.ask(peer(name)), std::vector(4, name));
            const Address address = clients.table.lookup(peer(name)).value();
            Prober prober(address, {.devices = "udp:wire0"});
            ASSERT_EQ(prober.send({}), Status::ok);
            EXPECT_EQ(prober.receive(patience()).value().address, address);
        }
        finish(host);
        error_of(Status::peer_restarted, [&] { Clients(1, first).ask(); });
        EXPECT_EQ(clients.ask(peer(3)), std::vector(4, 3));
        host.notify(server);
    };
    run_hosts({serve, ask});
}

TEST_F(SharedPort, MembersComeAndGoWhileTheClientsOfOthersAsk) {
    const auto serve = [](Host& host) {
        Server group(port, member_count + 1);
        group.members.erase(0);
        host.notify(client);
        host.await(client);
        for (int round = 0; round < 10; ++round) {
            for (const int name : {10, 11, 12}) group.open(name);
            for (const int name : {11, 10, 12}) group.members.erase(name);
        }
        group.open(10);
        host.notify(client);
        host.await(client);
    };
    const auto ask = [](Host& host) {
        host.await(server);
        Clients clients(client_count, Address::parse(port));
        const std::vector<int> names = clients.ask();
        host.notify(server);
        do {
            ASSERT_EQ(clients.ask(), names);
        } while (!host.has_news(server));
        host.await(server);

        const std::vector<int> latecomers = Clients(client_count, Address::parse(port)).ask();
        EXPECT_EQ(std::set(latecomers.begin(), latecomers.end()), (std::set{1, 2, 3, 4, 10}));
        host.notify(server);
    };
    run_hosts({serve, ask});
}

TEST_F(SharedPort, AClosingMemberLeavesTheHellosInItsQueueToTheOthers) {
    const auto serve = [](Host& host) {
        const Server group(port, 1);
        LoneEndpoint closing(Domain(Settings{.devices = "udp:wire0", .progress = Progress::manual}),
                             sharing(port));
        // Nobody listens there, so close() lingers, and reads the hellos meanwhile.
        ASSERT_EQ(closing.endpoint.send(closing.table.insert(Address::parse("10.77.0.2:9")), ConstBytes{}),
                  Status::ok);
        host.notify(client);
        host.await(client);
        closing.endpoint.close(100ms);
        EXPECT_GT(closing.endpoint.statistics().links.at(0).dropped_stray, 0U);
        host.await(client);
    };
    const auto ask = [](Host& host) {
        host.await(server);
        Clients clients(8, Address::parse(port));
        EXPECT_EQ(clients.ask(peer(0), [&] { host.notify(server); }), std::vector(8, 0));
        host.notify(server);
    };
    run_hosts({serve, ask});
}

TEST_F(SharedPort, OnlyEndpointsOfOneProcessThatAllAskForItShare) {
    const auto own = [](Host& host) {
        const EndpointOptions alone{.listen = Address::parse(port)};
        {
            const Server group(port, 2);
            error_of(Status::address_in_use, [&] { open_endpoint(alone); });
            error_of(Status::address_in_use, [&] { open_endpoint(sharing("0.0.0.0:7471")); });
            host.notify(client);
            host.await(client);
        }
        const Node node(host, alone, make_domain());
        error_of(Status::address_in_use, [&] { open_endpoint(sharing(port)); });
    };
    const auto intrude = [](Host& host) {
        host.await(server);
        error_of(Status::address_in_use, [&] { open_endpoint(sharing(port)); });
        host.notify(server);
        const Node node(host, {}, make_domain());
    };
    run_hosts({own, intrude}, {.places = {0, 0}});
}

TEST_F(SharedPort, AForkedChildIsNoMemberAndDisturbsNone) {
    const auto serve = [](Host& host) {
        Server group(port, member_count);
        Domain domain = make_domain();
        AddressTable table(domain);
        CompletionQueue queue(domain);
        std::optional<Endpoint> inherited(std::in_place, table, queue, sharing(port));
        EXPECT_TRUE(holds_in_child([&] {
            inherited.reset();
            return is_refused([] { open_endpoint(sharing(port)); }, Status::address_in_use, "");
        }));
        inherited.reset();
        host.tell(client, std::string(port));
        host.await(client);
        host.notify(client);
    };
    run_hosts({serve, expecting_equal_shares()});
}

TEST_F(SharedPort, ItNeedsAnAddressToListenOn) {
    run_hosts(1, [](Host&) {
        const std::string error =
            error_of(Status::invalid_argument, [] { open_endpoint({.share_port = true}); });
        EXPECT_PRED_FORMAT2(testing::IsSubstring, "share_port needs listen", error);
    });
}

TEST(SharedPortOnDpdk, IsRefused) {
    ASSERT_NE(std::getenv("RIG_CONTROL"), nullptr) << "run it under tests/rigs/netns";
    run_hosts(1, [](Host&) {
        const std::string error =
            error_of(Status::unsupported, [] { open_endpoint(sharing(port), "dpdk:af_packet:wire0"); });
        EXPECT_PRED_FORMAT2(testing::IsSubstring, "name udp instead of dpdk", error);
    });
}

TEST(SharedPortOnEfa, TheHandshakeTakesThePortAndTheDataTheNic) {
    const std::string devices = "efa:efa_0,udp:lo";
    const auto ask = [&](Host& host) {
        Clients clients(client_count, Address::parse(host.hear<std::string>(server)), devices);
        // Without shm the clients' incarnations are random, and so are the shares.
        EXPECT_GT(clients.ask_repeatedly().size(), 1U);
        EXPECT_GT(clients.bytes_sent_on("efa"), 4 * request_size);
        finish(host);
    };
    run_hosts({serving("127.0.0.1:0", devices), ask});
}

}  // namespace
}  // namespace braid::test
