// What is special to the dpdk link. Runs under `netns --rails 2`. The EAL starts once in a process and does
// not survive a fork, so whatever needs a fresh one is a death test: this program, run again for that part
// alone.

#include <dlfcn.h>
#include <sched.h>
#include <sys/mount.h>

#include <csignal>
#include <thread>

#include "driver/selection.hpp"
#include "tests/link/rig.hpp"
#include "tests/support/child.hpp"

namespace braid::driver::rig {
namespace {

using test::mentions;

const std::string af_packet = "dpdk:af_packet:wire0";

#define EXPECT_PASSES_IN_A_NEW_PROCESS(call)        \
    GTEST_FLAG_SET(death_test_style, "threadsafe"); \
    EXPECT_EXIT(((call), std::_Exit(::testing::Test::HasFailure() ? 1 : 0)), ::testing::ExitedWithCode(0), "")

class Dpdk : public LinkPair {
protected:
    void TearDown() override { control("offload on"); }
};

void open_unnoticed() {
    const Visit visit(0);
    survey(all_drivers(), af_packet);
    EXPECT_EQ(dlsym(RTLD_DEFAULT, "rte_eal_init"), nullptr);
    EXPECT_NE(std::system("grep -q librte /proc/$PPID/maps"), 0) << "discovery loads DPDK";

    cpu_set_t before{};
    cpu_set_t after{};
    sched_getaffinity(0, sizeof before, &before);
    optind = 3;
    const auto link = open_on(0, af_packet);
    sched_getaffinity(0, sizeof after, &after);
    EXPECT_TRUE(CPU_EQUAL(&before, &after));
    EXPECT_EQ(optind, 3);
    EXPECT_EQ(dlsym(RTLD_DEFAULT, "rte_eal_init"), nullptr) << "DPDK's symbols leak into the program";

    // A thread of DPDK's that took this signal would die of it, and the process too.
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    kill(getpid(), SIGUSR1);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    EXPECT_EQ(sigwaitinfo(&signals, nullptr), SIGUSR1);
}

TEST(DpdkDeathTest, LoadsOnlyWhenOpenedAndDisturbsNothing) {
    EXPECT_PASSES_IN_A_NEW_PROCESS(open_unnoticed());
}

void open_as_nobody() {
    const Visit visit(0);
    ASSERT_EQ(seteuid(65534), 0);
    const auto error = [](const char* devices) {
        return error_of(Status::device_error, [&] { select_devices(all_drivers(), devices, {}); });
    };
    EXPECT_TRUE(mentions(error("dpdk:af_packet:wire0"), {"needs CAP_NET_RAW; run as root, or `setcap"}));
    EXPECT_TRUE(mentions(error("dpdk:af_xdp:wire0"), {"CAP_NET_ADMIN"}));
    ASSERT_EQ(seteuid(0), 0);
}

TEST(DpdkDeathTest, MissingPrivilegesAreNamed) {
    EXPECT_PASSES_IN_A_NEW_PROCESS(open_as_nobody());
}

// Made-up sysfs entries are surveyed, never opened.
void survey_made_up_pci() {
    ASSERT_EQ(unshare(CLONE_NEWNS), 0);
    for (const char* folder : {"/sys/bus/pci/devices", "/sys/kernel/mm/hugepages"}) {
        ASSERT_EQ(mount("none", folder, "tmpfs", 0, nullptr), 0);
    }
    const auto in_device = [](const std::string& command) {
        run_on(0, "mkdir -p /sys/bus/pci/devices/0000:7f:1f.7 && cd /sys/bus/pci/devices/0000:7f:1f.7 && " +
                      command);
    };
    const auto error = [](const char* devices) {
        return error_of(Status::device_error, [&] { survey(all_drivers(), devices); });
    };
    const Visit visit(0);
    in_device(
        "echo 0x020000 >class && echo 1 >numa_node && ln -s /x/99999 iommu_group && ln -s /x/ena driver");
    EXPECT_TRUE(mentions(error("dpdk:7F:1f.7"), {"the kernel's ena driver has it"}));
    EXPECT_TRUE(mentions(error("dpdk:7F:1f.7"), {"dpdk-devbind.py --bind=vfio-pci 0000:7f:1f.7"}));
    in_device("ln -sfn /x/vfio-pci driver");
    EXPECT_TRUE(
        mentions(error("dpdk:7f:1f.7"), {"no huge pages; reserve some with `sysctl vm.nr_hugepages=512`"}));
    in_device(
        "cd /sys/kernel/mm/hugepages && mkdir hugepages-2048kB && echo 512 >hugepages-2048kB/nr_hugepages");
    EXPECT_TRUE(mentions(error("dpdk:7f:1f.7"), {"may not open /dev/vfio/99999"}));
    in_device("ln -sfn /x/mlx5_core driver");
    EXPECT_TRUE(mentions(error("dpdk:7f:1f.7"), {"not in this network namespace"}));
    in_device("ln -sfn /x/igb_uio driver");
    EXPECT_TRUE(mentions(error("dpdk:7f:1f.7"), {"give it one, as in dpdk:0000:7f:1f.7+ip=10.0.0.5/24"}));

    const Device port = survey(all_drivers(), "dpdk:7f:1f.7+ip=10.1.0.5/16+mtu=9001")[0];
    EXPECT_EQ(port.name, "dpdk:0000:7f:1f.7");
    EXPECT_EQ(port.numa_node, 1);
    EXPECT_EQ(port.mtu, 8973U);
}

TEST(DpdkDeathTest, EachStepToAUsablePciPortIsExplained) {
    EXPECT_PASSES_IN_A_NEW_PROCESS(survey_made_up_pci());
}

TEST_F(Dpdk, MistakesAreExplained) {
    EXPECT_TRUE(mentions(refusal(Status::device_error, "dpdk:af_packet:wire7"),
                         {"the choices are dpdk:af_packet:wire0, "}));
    EXPECT_TRUE(mentions(refusal(Status::device_error, "dpdk:af_packet:lo"), {"not an Ethernet interface"}));
    EXPECT_TRUE(mentions(refusal(Status::device_error, "dpdk:memif:x"), {"no IPv4 address"}));
    EXPECT_TRUE(mentions(refusal(Status::device_error, "dpdk:memif:x+ip=10.9.0.1/24+role=client"),
                         {"start its server first"}));
    for (const char* option : {"+ip=10.9.0.1", "+ip=fd00::1/64", "+ip=10.9.0.1/33", "+gateway=10.78.0.1",
                               "+mtu=1501", "+role=server", "+paths=17", "+link_wait=5", "+crc=yes",
                               "+pmd.a=1;b=2", "+pmd.a b=1", "+pmd.a=[1"}) {
        EXPECT_TRUE(mentions(refusal(Status::invalid_argument, af_packet + option), {"it must be"}))
            << option;
    }
    EXPECT_TRUE(
        mentions(refusal(Status::invalid_argument, af_packet + "+pmd.=1"), {"paths, pmd.NAME, role"}));
    EXPECT_TRUE(mentions(refusal(Status::invalid_argument, af_packet + "+pmd.iface=wire1"),
                         {"leave out +pmd.iface"}));
    EXPECT_TRUE(
        mentions(refusal(Status::device_error, af_packet + "+pmd.nonsense=1"), {"check the +pmd options"}));
    const auto first = open_on(0, af_packet, parse_locator("10.77.0.1:7471"));
    EXPECT_TRUE(mentions(refusal(Status::invalid_argument, af_packet + "+mtu=1400"), {"with other options"}));
    error_of(Status::address_in_use, [&] { open_on(0, af_packet, first->traits().locator); });
}

TEST_F(Dpdk, ASubnetStandsForAKernelInterface) {
    const auto link = open_on(0, "dpdk:AF_PACKET:10.77.0.0/24");
    EXPECT_EQ(link->traits().device, "dpdk:af_packet:wire0");
    EXPECT_TRUE(to_string(link->traits().locator).starts_with("10.77.0.1:"));
}

TEST_F(Dpdk, ADriverArgumentReachesTheDriver) {
    const std::string server = "dpdk:memif:/run/netns/secret+ip=10.9.0.1/24+mtu=1500+pmd.secret=Sesame";
    const std::string client = "dpdk:memif:/run/netns/./secret+ip=10.9.0.2/24+mtu=1500";
    open(server, client + "+ PMD.Secret = Sesame ");
    b = {};
    b = {.link = open_on(1, client + "+pmd.secret=sesame")};
    connect(b, a.traits().locator, b.route);
    send(b, b.route, datagrams(patterns(1, 50)));
    EXPECT_TRUE(poll_until([&] { return b.counter("dropped_unresolved") == 1; }));
    EXPECT_TRUE(a.received.empty());
}

TEST_F(Dpdk, OpeningLeavesTheInterfacesFlagsAlone) {
    run_on(0, "ip link set wire0 promisc on");
    for (const char* device : {"dpdk:af_packet:wire0", "dpdk:af_xdp:wire0"}) {
        open_on(0, device);
        run_on(0, "ip link show wire0 | grep -q PROMISC");
    }
    run_on(0, "ip link set wire0 promisc off");
}

TEST_F(Dpdk, EachLinkOfAPortChoosesItsCrc) {
    const auto plain = open_on(0, af_packet);
    EXPECT_FALSE(plain->traits().checks_payload);
    EXPECT_TRUE(open_on(0, af_packet + "+crc=on")->traits().checks_payload);
}

TEST_F(Dpdk, AnswersTheKernelsArpForAnAddressOfItsOwn) {
    control("offload off");
    a.link = open_on(0, af_packet + "+ip=10.77.0.99/24");
    b.link = open_on(1, "udp:wire0");
    connect(b, a.traits().locator, b.route);
    EXPECT_EQ(deliver(b, a, patterns(20, mtu())), 0U);
}

TEST_F(Dpdk, CrossesAGatewayAndReportsItsCongestionMarks) {
    control("offload off");
    run_on(1, "echo 1 >/proc/sys/net/ipv4/ip_forward");
    const std::string far = "dpdk:af_packet:wire1+ip=10.77.1.99/24";
    const std::string near = af_packet + "+ip=10.77.0.99/24";
    EXPECT_EQ(open_on(0, near)->affinity(parse_locator("10.77.1.99:5").value()), 0);

    a.link = open_on(0, near + "+gateway=10.77.0.2");
    b.link = open_on(0, far + "+gateway=10.77.1.2");
    connect(a, b.traits().locator, a.route);
    deliver(a, b, patterns(20, mtu()));
    EXPECT_EQ(b.congested, 0U);
    control("mark on");
    deliver(a, b, patterns(5, 100, 20));
    EXPECT_EQ(b.congested, 5U);
    control("mark off");
    run_on(1, "echo 0 >/proc/sys/net/ipv4/ip_forward");
}

// With offload on, the kernel leaves checksums unfinished and GSO batches unsegmented. A batch would look
// like one datagram.
TEST_F(Dpdk, NeverDeliversWhatAKernelLeftUnfinished) {
    a.link = open_on(0, af_packet);
    b.link = open_on(1, "udp:wire0");
    connect(b, a.traits().locator, b.route);
    send(b, b.route, datagrams(patterns(10, 100)));
    EXPECT_TRUE(poll_until([&] { return a.counter("dropped_checksum") > 0; }));
    EXPECT_TRUE(a.received.empty());
}

TEST_F(Dpdk, ThreadsShareAPortAndGiveEveryBufferBack) {
    b.link = open_on(1, af_packet);
    const auto last = open_on(0, af_packet);
    struct Talker : LinkPair {
        void TestBody() override {
            open(af_packet, af_packet);
            for (std::uint32_t round = 0; round < 100 && !HasFailure(); ++round) {
                deliver(round % 2 == 0 ? a : b, round % 2 == 0 ? b : a,
                        patterns(20, 400, (seed + round) * 20));
            }
        }
        std::uint32_t seed = 0;
    };
    std::vector<std::jthread> threads;
    for (const std::uint32_t seed : {0, 1000, 2000}) {
        threads.emplace_back([seed] {
            Talker talker;
            talker.seed = seed;
            talker.TestBody();
        });
    }
    threads.clear();
    EXPECT_EQ(b.counter("mbufs_in_use"), 0U);
    EXPECT_EQ(last->counters().at("mbufs_in_use"), 0U);
}

TEST_F(Dpdk, ASleeperIsWokenWhenASiblingFetchesItsDatagram) {
    open(af_packet, af_packet);
    const auto sibling = open_on(1, af_packet);
    ASSERT_EQ(b.link->arm(), forever);
    a.link->send(a.route, datagrams(patterns(1, 50)));
    ASSERT_TRUE(eventually([&] {
        sibling->poll();
        return b.counter("mbufs_in_use") == 1;
    }));
    EXPECT_TRUE(b.is_readable());
    b.poll();
    EXPECT_EQ(b.received, patterns(1, 50));
}

TEST_F(Dpdk, AnInterfaceThatGoesDownWakesNobodyForLongAndComesBack) {
    open(af_packet, af_packet);
    run_on(0, "ip link set wire0 down");
    EXPECT_EQ(a.link->send(a.route, datagrams(patterns(4, 50))), 4U);
    a.link->arm();
    a.link->poll();
    EXPECT_FALSE(a.is_readable());
    run_on(0, "ip link set wire0 up");
    deliver(a, b, patterns(4, 50));
    deliver(b, a, patterns(4, 50, 4));
}

TEST_F(Dpdk, AForkedChildLeavesThePortAlone) {
    open(af_packet, af_packet);
    EXPECT_TRUE(test::holds_in_child([&] {
        a.link.reset();
        return mentions(refusal(Status::device_error, af_packet), {"before a fork"});
    }));
    deliver(a, b, patterns(20, 400));
}

TEST_F(Dpdk, AfXdpGivesTheInterfaceBack) {
    a.link = open_on(0, "dpdk:af_xdp:wire0");
    run_on(0, "ip link show wire0 | grep -q xdp");
    a.link.reset();
    run_on(0, "! ip link show wire0 | grep -q xdp");
    open("udp:wire0", "udp:wire0");
}

TEST_F(Dpdk, MemifPeersComeAndGoUnderABusyPoller) {
    const auto server = open_on(0, "dpdk:memif:/run/netns/busy+ip=10.9.0.1/24");
    const std::jthread echo([&](const std::stop_token& stop) {
        Route route = 0;
        ASSERT_EQ(server->connect(parse_locator("10.9.0.2:7000").value(), 0, route), Status::ok);
        const Payloads noise = patterns(32, 1400);
        const std::vector<Outgoing> batch = datagrams(noise);
        while (!stop.stop_requested()) {
            server->poll();
            server->send(route, batch);
        }
    });
    for (int round = 0; round < 15; ++round) {
        a = {.link = open_on(0, "dpdk:memif:/run/netns/./busy+ip=10.9.0.2/24+role=client",
                             parse_locator("0.0.0.0:7000"))};
        ASSERT_TRUE(poll_until([&] { return a.received.size() > 100; })) << "round " << round;
        a.link.reset();
    }
}

}  // namespace
}  // namespace braid::driver::rig
