// The order of IP interfaces, on made-up hosts.

#include "driver/ip/ranking.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>

namespace braid::driver::ip {
namespace {

constexpr std::uint64_t gigabit = 1'000'000'000;

class Ranking : public testing::Test {
protected:
    Interface& add(const std::string& name, const std::string& kind, unsigned gigabits,
                   const char* address = nullptr) {
        Interface& interface = host.emplace_back();
        interface.name = name;
        interface.index = host.size();
        interface.up = interface.carrier = true;
        interface.mac = Mac{};
        interface.bits_per_second = gigabits * gigabit;
        interface.stacking.kind = kind;
        if (address != nullptr) interface.addresses.push_back({parse_subnet(address).value()});
        return interface;
    }

    Interface& add_nic(const std::string& name, unsigned gigabits, const char* address = nullptr) {
        Interface& nic = add(name, "", gigabits, address);
        nic.pci_address = "pci-" + name;
        return nic;
    }

    std::vector<Interface> ranked() const {
        std::vector<Interface> all(host.begin(), host.end());
        rank(all);
        return all;
    }

    Interface best() const { return ranked().front(); }

    std::string why_not(const std::string& name) const {
        const std::vector<Interface> all = ranked();
        return why_it_loses(*std::ranges::find(all, name, &Interface::name), all.front());
    }

    std::deque<Interface> host;
};

TEST_F(Ranking, AFastBondBeatsASlowPortWithTheDefaultRoute) {
    add_nic("eno1", 1, "192.168.0.5/24").default_metric = 0;
    const unsigned bond = add("bond0", "bond", 50, "10.1.0.5/16").index;
    add_nic("ens1", 25).stacking = {.master = bond, .is_standby = true};
    add_nic("ens2", 25, "fe80::2/64").stacking.master = bond;
    EXPECT_EQ(best().name, "bond0");
    EXPECT_EQ(best().nic_pci_address, "pci-ens2");
    EXPECT_EQ(best().pci_address, "") << "dpdk finds a port's own interface by it";
    EXPECT_EQ(why_not("eno1"), "its speed is 1 Gb/s, against 50 Gb/s");
    EXPECT_EQ(why_not("ens2"), "it is a port of a bridge or a bond");
}

TEST_F(Ranking, AVlanHasTheSpeedAndTheNicOfWhatIsBeneathIt) {
    add_nic("eno1", 10, "192.168.0.5/24").default_metric = 0;
    Interface& vlan = add("bond0.7", "vlan", 0, "10.1.0.5/16");
    vlan.stacking.parent = add("bond0", "bond", 0).index;
    add_nic("ens1", 100).stacking.master = vlan.stacking.parent;
    EXPECT_EQ(best().name, "bond0.7");
    EXPECT_EQ(best().bits_per_second, 100 * gigabit);
    EXPECT_EQ(device_of(best()).pci_address, "pci-ens1");
}

TEST_F(Ranking, AParentInAnotherNamespaceIsNotTheInterfaceOfThatIndexHere) {
    Interface& slow = add_nic("eth0", 1, "192.168.0.5/24");
    slow.default_metric = 0;
    Interface& lent = add("net1", "macvlan", 100, "10.1.0.5/16");
    lent.stacking.parent = slow.index;
    lent.stacking.is_parent_elsewhere = true;
    EXPECT_EQ(best().name, "net1");
    EXPECT_EQ(best().nic_pci_address, "");
}

TEST_F(Ranking, AContainerBridgeLosesEvenToALinkLocalNic) {
    const unsigned docker = add("docker0", "bridge", 10, "172.17.0.1/16").index;
    add("veth1", "veth", 10, "fe80::1/64").stacking.master = docker;
    add_nic("eno1", 1, "fe80::2/64");
    EXPECT_EQ(best().name, "eno1");
    EXPECT_EQ(why_not("docker0"), "it is a bridge with no NIC and no default route");
}

TEST_F(Ranking, ABridgeOverANicIsAsGoodAsThatNic) {
    add("docker0", "bridge", 10, "172.17.0.1/16");
    const unsigned bridge = add("br0", "bridge", 10, "192.168.0.5/24").index;
    add("tap0", "tun", 10).stacking.master = bridge;
    add_nic("eno1", 1, "192.168.9.9/24").stacking.master = bridge;
    EXPECT_EQ(best().name, "br0");
    EXPECT_EQ(best().bits_per_second, gigabit) << "the speed of a guest's port does not count";
    EXPECT_EQ(best().nic_pci_address, "pci-eno1");
    add_nic("eno2", 5, "10.1.0.5/16");
    EXPECT_EQ(best().name, "eno2");
}

TEST_F(Ranking, ATunnelOrAVethIsNotTheNicThatItNames) {
    const unsigned nic = add_nic("eno1", 1, "192.168.0.5/24").index;
    add("gre1", "gre", 10, "10.1.0.5/16").stacking.parent = nic;
    EXPECT_EQ(why_not("gre1"), "it has no NIC and no default route");
}

TEST_F(Ranking, AmongEqualsTheRouteDecidesAndThenTheIndex) {
    Interface& first = add_nic("eth0", 0, "10.0.0.5/24");
    Interface& second = add_nic("eth1", 0, "10.1.0.5/24");
    EXPECT_EQ(why_not("eth1"), "it is as good, but has a higher interface index");
    second.default_metric = 100;
    EXPECT_EQ(why_not("eth0"), "it has no default route, and is no faster");
    first.default_metric = 200;
    EXPECT_EQ(why_not("eth0"), "its default route has a higher metric, and it is no faster");
    first.bits_per_second = gigabit;
    EXPECT_EQ(why_not("eth1"), "its speed is unknown, against 1 Gb/s");
    first.addresses.front().lifetime = Lifetime::temporary;
    EXPECT_EQ(why_not("eth0"), "its address is temporary");
}

TEST(Subnets, AreReadAsPeopleTypeThem) {
    EXPECT_EQ(parse_subnet(" FD00:: / 64 "), (Subnet{parse_host("fd00::").value(), 64}));
    EXPECT_TRUE(parse_subnet("10.1.2.3/15").value().contains(parse_host("10.0.0.1").value()));
    EXPECT_TRUE(parse_subnet("::1/128"));
    for (const char* wrong :
         {"10.1.0.0", "10.1.0.0/", "10.1/16", "10.1.0.0/33", "::/129", "10.0.0.0/-1", "::/1/1", "/8"}) {
        EXPECT_FALSE(parse_subnet(wrong)) << wrong;
    }
}

}  // namespace
}  // namespace braid::driver::ip
