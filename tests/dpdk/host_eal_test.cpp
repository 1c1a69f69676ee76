// A program that runs DPDK itself. Runs under `netns`.

#include <rte_eal.h>
#include <rte_ethdev.h>
#include <sched.h>

#include "tests/link/rig.hpp"

namespace braid::driver::rig {
namespace {

class HostEal : public LinkPair {};

TEST_F(HostEal, BraidUsesItAndKeepsItsPortsOutOfSight) {
    std::vector<std::string> arguments = {"host",        "--no-pci",       "--no-huge",       "-m256",
                                          "--no-shconf", "--no-telemetry", "--vdev=net_null0"};
    arguments.push_back("--lcores=0@" + std::to_string(sched_getcpu()));
    std::vector<char*> pointers(arguments.size());
    for (std::size_t i = 0; i < arguments.size(); ++i) pointers[i] = arguments[i].data();
    ASSERT_GE(rte_eal_init(static_cast<int>(pointers.size()), pointers.data()), 0);

    open("dpdk:af_packet:wire0", "dpdk:af_packet:wire0");
    deliver(a, b, patterns(50, mtu()));
    EXPECT_EQ(rte_eth_dev_count_total(), 3);
    EXPECT_EQ(rte_eth_dev_count_avail(), 1);

    a.link.reset();
    b.link.reset();
    EXPECT_EQ(rte_eth_dev_count_total(), 1);
    EXPECT_EQ(rte_eal_cleanup(), 0);
}

}  // namespace
}  // namespace braid::driver::rig
