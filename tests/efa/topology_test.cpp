// Which of the model's NICs the processes of a host take, and what they do when one does not open.

#include <sched.h>
#include <sys/wait.h>

#include <algorithm>
#include <deque>
#include <set>
#include <thread>

#include "driver/descriptor.hpp"
#include "tests/efa/model.hpp"
#include "tests/support/endpoints.hpp"
#include "tests/support/log.hpp"

namespace braid::test {
namespace {

using driver::efa::End;
using driver::efa::mentions;
using driver::efa::ModelSetting;
using Names = std::vector<std::string>;

Names nics(int first, int count) {
    Names names;
    for (int i = first; i < first + count; ++i) names.push_back("efa:efa_" + std::to_string(i));
    return names;
}

void become_rank(int rank, int size) {
    setenv("OMPI_COMM_WORLD_LOCAL_RANK", std::to_string(rank).c_str(), 1);
    setenv("OMPI_COMM_WORLD_LOCAL_SIZE", std::to_string(size).c_str(), 1);
}

/// Of the model's two nodes, the first has the machine's first CPU, and the second its last.
void bind_to_node(int node) {
    cpu_set_t cpus{};
    CPU_SET(node == 0 ? 0 : sysconf(_SC_NPROCESSORS_ONLN) - 1, &cpus);
    ASSERT_EQ(sched_setaffinity(0, sizeof cpus, &cpus), 0);
}

/// `node_of` gives each rank's NUMA node, or -1 to leave it unbound.
void run_eight_ranks(const std::function<int(int)>& node_of) {
    const ModelSetting devices("DEVICES", "32");
    const ModelSetting nodes("NODES", "2");
    const auto rank = [&](Host& host) {
        const int node = node_of(host.index());
        become_rank(host.index(), 8);
        if (node >= 0) bind_to_node(node);
        Node own(host, {}, domain_on("efa"));

        const Names links = links_of(own.endpoint);
        const int first = std::stoi(links.at(0).substr(links[0].find('_') + 1));
        EXPECT_EQ(links, nics(first / 4 * 4, 4)) << "the four of one switch";
        EXPECT_EQ(first / 16, node >= 0 ? node : host.index() / 4);
        const std::vector<int> all = host.exchange(first);
        EXPECT_EQ(std::set(all.begin(), all.end()).size(), 8U);

        // Each pair has NICs of different numbers, on different nodes.
        if (host.index() < 4) own.send_pattern(7 - host.index(), 100'000, 1);
        if (host.index() >= 4) own.receive_pattern(100'000, 1);
        host.barrier();
    };
    run_hosts(8, rank, {.places = std::vector(8, 0)});
}

TEST(EfaTopology, EightRanksInBlocksUseAll32NicsAndEachItsNearest) {
    run_eight_ranks([](int rank) { return rank / 4; });
}

TEST(EfaTopology, EightRanksInRoundRobinUseAll32NicsAndEachItsNearest) {
    run_eight_ranks([](int rank) { return rank % 2; });
}

TEST(EfaTopology, EightUnboundRanksUseAll32Nics) {
    run_eight_ranks([](int /*rank*/) { return -1; });
}

TEST(EfaTopology, AProcessKeepsItsNicsWhereverItsThreadsRun) {
    const ModelSetting devices("DEVICES", "32");
    const ModelSetting nodes("NODES", "2");
    run_hosts(1, [](Host& /*host*/) {
        bind_to_node(1);
        const LoneEndpoint first(domain_on("efa"));
        const Names links = links_of(first.endpoint);
        EXPECT_TRUE(links == nics(16, 8) || links == nics(24, 8)) << testing::PrintToString(links);
        std::jthread([&] {
            bind_to_node(0);
            EXPECT_EQ(links_of(LoneEndpoint(domain_on("efa")).endpoint), links);
            Names listed;
            for (const Device& device : list_devices(Settings{.devices = "efa"})) {
                if (device.chosen) listed.push_back(device.name);
            }
            EXPECT_EQ(listed, links);
        }).join();
    });
}

TEST(EfaTopology, OneProcessStripesOverEightNicsAndStillHasShm) {
    constexpr std::size_t size = 16 << 20;
    const ModelSetting devices("DEVICES", "8");
    run_hosts(2, [](Host& host) {
        // Without shm at one end, the two count as different hosts.
        Node node(host, {}, domain_on(host.index() == 0 ? "efa" : ""));
        if (host.index() == 0) node.send_pattern(1, size, 1);
        if (host.index() == 0) return host.barrier();
        node.receive_pattern(size, 1);

        LoneEndpoint neighbour(node.domain);
        const PeerId to = neighbour.table.insert(node.endpoint.address());
        const Buffer message = pattern(100, 2);
        node.post([&] { return neighbour.endpoint.send(to, message); });
        node.receive_pattern(100, 2);

        const std::vector<LinkStatistics> links = node.endpoint.statistics().links;
        ASSERT_EQ(links.size(), 9U);
        for (const LinkStatistics& link : std::span(links).first(8)) {
            EXPECT_GE(link.bytes_received + link.rdma_bytes_read, size / 128) << link.device;
        }
        EXPECT_EQ(links[8].device, "shm");
        EXPECT_GE(links[8].bytes_received, 100U);
        host.barrier();
    });
}

/// Opens two endpoints, and holds them until `release` ends. Reports the number of its NIC, or '!'.
[[noreturn]] void be_crowded_rank(bool shares_domain, int report, int release) {
    std::deque<LoneEndpoint> endpoints;
    char nic = '!';
    try {
        Domain domain = domain_on("efa");
        const Names first = links_of(endpoints.emplace_back(domain).endpoint);
        if (!shares_domain) domain = domain_on("efa");
        const Names second = links_of(endpoints.emplace_back(domain).endpoint);
        if (first.size() == 1 && second == first) nic = first[0].back();
    } catch (const Error& error) {
        std::fprintf(stderr, "%s\n", error.what());
    }
    const bool is_released = write(report, &nic, 1) == 1 && read(release, &nic, 1) == 0;
    endpoints.clear();
    _exit(is_released ? 0 : 1);
}

/// The ranks are not hosts of the rig, which would need a socket for each pair.
void crowd_two_nics(int ranks, bool shares_domain) {
    const ModelSetting devices("DEVICES", "2");
    const auto launcher = [&](Host& /*host*/) {
        std::array<int, 2> release{};
        ASSERT_EQ(pipe(release.data()), 0);
        for (int rank = 0; rank < ranks; ++rank) {
            std::array<int, 2> report{};
            ASSERT_EQ(pipe(report.data()), 0);
            const Descriptor reports(report[0]);
            const pid_t child = fork();
            if (child == 0) {
                close(release[1]);
                become_rank(rank, ranks);
                be_crowded_rank(shares_domain, report[1], release[0]);
            }
            close(report[1]);
            char nic = 0;
            ASSERT_EQ(read(reports.get(), &nic, 1), 1);
            ASSERT_EQ(nic, '0' + rank % 2) << "rank " << rank;
        }
        close(release[1]);
        for (int status = 0; wait(&status) > 0;) EXPECT_EQ(status, 0);
    };
    run_hosts(1, launcher, {.limit = std::chrono::minutes(5)});
}

TEST(EfaTopology, MoreRanksThanNicsTakeOneEach) {
    const ModelSetting limits("LIMITS", "qp=16,pd=16");  // The ratio of 256 queue pairs to 192 ranks.
    for (const bool shares_domain : {true, false}) crowd_two_nics(12, shares_domain);
}

TEST(EfaTopology, Full192RanksWithTwoEndpointsEachOpenOnTwoNics) {
    for (const bool shares_domain : {true, false}) crowd_two_nics(192, shares_domain);
}

/// Runs the body on a host with two NICs, of which efa_0 has no queue pair left.
/// It must log one line with these phrases, or nothing if there are none.
void with_a_full_nic(const std::function<void()>& body, const Names& logged) {
    const ModelSetting devices("DEVICES", "2");
    const ModelSetting limits("LIMITS", "qp=2");
    run_hosts(1, [&](Host& /*host*/) {
        const std::array<End, 2> others = {End(0), End(0)};
        const std::string log = log_of(body);
        EXPECT_EQ(std::ranges::count(log, '\n'), logged.empty() ? 0 : 1) << log;
        EXPECT_TRUE(mentions(log, logged));
    });
}

void expect_two_domains_on_the_second_nic() {
    const LoneEndpoint first(domain_on("efa"));
    const LoneEndpoint second(domain_on(""));
    EXPECT_EQ(links_of(first.endpoint), nics(1, 1));
    EXPECT_EQ(links_of(second.endpoint), (Names{"efa:efa_1", "shm"}));
}

TEST(EfaTopology, AFullNicIsSkippedWithOneLine) {
    with_a_full_nic(expect_two_domains_on_the_second_nic,
                    {"efa:efa_0: cannot make a queue pair", "use fewer domains", "going on without"});
}

TEST(EfaTopology, AFullNicIsReplacedByAnotherRanksWithOneLine) {
    const auto body = [] {
        become_rank(0, 2);
        expect_two_domains_on_the_second_nic();
    };
    with_a_full_nic(body, {"efa:efa_0: cannot make a queue pair", "use fewer domains", "using efa:efa_1"});
}

TEST(EfaTopology, AFullNicThatWasNamedIsAnError) {
    const auto body = [] {
        const auto open = [] { const LoneEndpoint lone(domain_on("efa:efa_1,efa:efa_0")); };
        EXPECT_TRUE(mentions(error_of(Status::out_of_memory, open), {"efa:efa_0: cannot make a queue pair"}));
    };
    with_a_full_nic(body, {});
}

// A hello lists eight links, so with eight NICs the udp link takes the place of one.
TEST(EfaTopology, AnIpAddressIsDialledOverUdpAndThenServedByTheNics) {
    for (const int count : {2, 8}) {
        const ModelSetting devices("DEVICES", std::to_string(count));
        const auto server = [](Host& host) {
            become_rank(0, 1);
            Node node(host, {.listen = Address::parse("127.0.0.1:0")}, domain_on("efa"));
            EXPECT_EQ(node.receive_pattern(300'000, 1).peer, peer(1));
            node.send_pattern(1, 300'000, 2);
            host.barrier();
        };
        const auto client = [&](Host& host) {
            become_rank(0, 1);
            Node node(host, {}, domain_on(""));
            Names links = nics(0, count);
            links.emplace_back("shm");
            EXPECT_EQ(links_of(node.endpoint), links) << "no socket until it is needed";

            const PeerId id = node.table.insert(Address::parse(ip_and_port(node.addresses[0])));
            node.send_pattern(static_cast<int>(id), 300'000, 1);
            node.receive_pattern(300'000, 2);
            Names in_use;
            const std::vector<PeerStatistics> peers = node.endpoint.peer_statistics();
            for (const RailStatistics& rail : peers.at(0).rails) {
                if (rail.in_use) in_use.push_back(rail.device);
            }
            std::ranges::sort(in_use);
            EXPECT_EQ(in_use, nics(0, std::min(count, 7)));
            EXPECT_EQ(peers[0].rails.at(0).device, "udp:lo");
            host.barrier();
        };
        run_hosts({server, client});
    }
}

}  // namespace
}  // namespace braid::test
