// The choice of an interface and of its address, on what a real kernel reports. Runs under `netns`.

#include "driver/ip/interfaces.hpp"

#include <sched.h>

#include <algorithm>

#include "driver/selection.hpp"
#include "tests/link/rig.hpp"

namespace braid::driver::rig {
namespace {

using test::shell;
using testing::IsSubstring;

/// Each test has an empty namespace.
class Interfaces : public testing::Test {
protected:
    void SetUp() override {
        ASSERT_EQ(unshare(CLONE_NEWNET), 0);
        run_ip("link set lo up");
    }

    static void run_ip(const std::string& arguments) { shell("ip " + arguments); }

    /// A veth and its other end, NAME-end, with no addresses but this one.
    static void add_wire(const std::string& name, const std::string& address = "") {
        run_ip("link add " + name + " type veth peer name " + name + "-end");
        bring_up(name + "-end", "");
        bring_up(name, address);
    }

    static void bring_up(const std::string& name, const std::string& address) {
        run_ip("link set " + name + " addrgenmode none up");
        if (!address.empty()) run_ip("address add " + address + " dev " + name);
    }

    static std::vector<Device> devices(const std::string& list) {
        const auto lacks_carrier = [](const ip::Interface& interface) {
            return interface.up && !interface.carrier;
        };
        EXPECT_TRUE(eventually([&] { return std::ranges::none_of(ip::interfaces(), lacks_carrier); }));
        return survey(all_drivers(), list);
    }

    static std::string chosen(const std::string& list = "udp") {
        const Device device = devices(list).front();
        return device.name + " " + device.address;
    }

    static std::string reason(const std::string& name) {
        const std::vector<Device> all = devices("udp");
        const auto found = std::ranges::find(all, name, &Device::name);
        return found != all.end() ? found->reason : "not listed";
    }

private:
    Visit way_back_{0};
};

TEST_F(Interfaces, EveryKindOfDefaultRouteCounts) {
    add_wire("first", "10.1.0.1/24");
    add_wire("second", "fd02::1/64 nodad");
    add_wire("third", "10.3.0.1/24");
    EXPECT_EQ(chosen(), "udp:first 10.1.0.1");
    run_ip("route add default via 10.3.0.9 table 7");
    EXPECT_EQ(chosen(), "udp:first 10.1.0.1") << "only the main table counts";
    run_ip("route add default via fd02::9 metric 50");
    EXPECT_EQ(chosen(), "udp:second fd02::1");
    EXPECT_EQ(reason("udp:first"), "udp:second is preferred: it has no NIC and no default route");
    run_ip("route add default metric 40 nexthop via 10.3.0.8 nexthop via 10.3.0.9");
    EXPECT_EQ(chosen(), "udp:third 10.3.0.1");
    EXPECT_EQ(ip::interface_named("third").value().gateway, ip::parse_host("10.3.0.8"));
    run_ip("route add default dev first metric 30");
    EXPECT_EQ(chosen(), "udp:first 10.1.0.1");
}

TEST_F(Interfaces, ABridgeLosesUnlessItIsTheWayOut) {
    run_ip("link add docker0 type bridge");
    add_wire("guest", "10.9.0.1/24");
    run_ip("link set guest master docker0");
    bring_up("docker0", "172.17.0.1/16");
    EXPECT_EQ(chosen(), "udp:docker0 172.17.0.1");
    EXPECT_EQ(reason("udp:guest"), "udp:docker0 is preferred: it is a port of a bridge or a bond");
    add_wire("wire", "10.1.0.1/24");
    EXPECT_EQ(chosen(), "udp:wire 10.1.0.1");
    EXPECT_EQ(reason("udp:docker0"),
              "udp:wire is preferred: it is a bridge with no NIC and no default route");
    run_ip("address flush dev guest");
    EXPECT_EQ(reason("udp:guest"), "it is a port of a bridge or a bond; use that instead");
    run_ip("route add default via 172.17.0.9");
    EXPECT_EQ(chosen(), "udp:docker0 172.17.0.1");
}

TEST_F(Interfaces, TheKernelTellsWhatAnInterfaceIsStackedOn) {
    add_wire("wire");
    run_ip("link add upper link wire type macvlan");
    const ip::Stacking here = ip::interface_named("upper").value().stacking;
    EXPECT_EQ(here.kind, "macvlan");
    EXPECT_EQ(here.parent, ip::interface_named("wire").value().index);
    EXPECT_FALSE(here.is_parent_elsewhere);
    run_ip("link set wire netns \"$RIG_SWITCH\"");
    EXPECT_TRUE(ip::interface_named("upper").value().stacking.is_parent_elsewhere);
    run_ip("link delete wire-end");
}

TEST_F(Interfaces, AStableAddressBeatsATemporaryOrDeprecatedOne) {
    add_wire("old", "fd01::1/64 nodad preferred_lft 0");
    add_wire("wire");
    shell("cd /proc/sys/net/ipv6/conf/wire && echo 2 >use_tempaddr && echo 0 >accept_dad");
    run_ip("address add fd02::1/64 dev wire mngtmpaddr");
    run_ip("address add fd02::2/64 dev wire preferred_lft 0");
    ASSERT_TRUE(eventually([] { return ip::interface_named("wire").value().addresses.size() == 3; }));
    EXPECT_EQ(ip::interface_named("wire").value().addresses[1].lifetime, ip::Lifetime::temporary);
    EXPECT_EQ(chosen(), "udp:wire fd02::1");
    EXPECT_EQ(chosen("udp:fd02::/64"), "udp:wire fd02::1");
    EXPECT_EQ(reason("udp:old"), "udp:wire is preferred: its address is deprecated");
}

TEST_F(Interfaces, ATentativeOrDuplicateAddressIsNeverChosen) {
    add_wire("slow");
    shell("echo 1000 >/proc/sys/net/ipv6/conf/slow/dad_transmits");
    run_ip("address add fd01::1/64 dev slow");
    EXPECT_EQ(reason("udp:slow"),
              "its address fd01::1 is still tentative; wait for duplicate address detection");
    run_ip("address add fe80::1/64 dev slow nodad");
    ASSERT_TRUE(eventually([] { return chosen() == "udp:slow fe80::1"; }));

    add_wire("twin");
    run_ip("address add fd02::1/64 dev twin-end nodad");
    run_ip("address add fd02::1/64 dev twin");
    EXPECT_TRUE(eventually([] {
        return reason("udp:twin") == "its address fd02::1 is in use on another host; give it another";
    }));
}

TEST_F(Interfaces, ASubnetOrAnAliasPicksTheInterfaceAndTheAddress) {
    add_wire("first", "10.1.0.1/24");
    add_wire("second", "10.2.0.1/24");
    run_ip("address add 10.3.7.1/24 dev second label second:data");
    run_ip("address add fd03::1/64 dev second nodad");
    EXPECT_EQ(chosen("udp:10.3.0.0/16"), "udp:second 10.3.7.1");
    EXPECT_EQ(chosen(" UDP : FD03:: / 64 + mtu=1400"), "udp:second fd03::1");
    EXPECT_EQ(chosen("udp:10.0.0.0/8"), "udp:first 10.1.0.1");
    EXPECT_EQ(chosen("udp:127.0.0.0/8"), "udp:lo 127.0.0.1");
    EXPECT_EQ(chosen("udp:127.0.0.9/32"), "udp:lo 127.0.0.9");
    EXPECT_EQ(chosen("udp:second:data"), "udp:second 10.3.7.1");

    const Selection rails = select_devices(all_drivers(), "udp:10.3.0.0/16,udp:10.2.0.0/16", {});
    ASSERT_EQ(rails.links.size(), 2U);
    EXPECT_EQ(ip::host_of(rails.links[0].open({})->traits().locator), ip::parse_host("10.3.7.1"));
}

TEST_F(Interfaces, AWrongSubnetIsRefused) {
    add_wire("wire", "10.1.0.1/24");
    const auto error = [](Status status, const char* list) {
        return error_of(status, [&] { devices(list); });
    };
    EXPECT_PRED_FORMAT2(IsSubstring,
                        "no interface has an address in 10.2.0.0/16; this host has 10.1.0.1 (wire)",
                        error(Status::device_error, "udp:10.2.0.0/16"));
    EXPECT_PRED_FORMAT2(IsSubstring, "'10.1.0.0/33' is no subnet",
                        error(Status::invalid_argument, "udp:10.1.0.0/33"));
    EXPECT_PRED_FORMAT2(IsSubstring, "it must be left out",
                        error(Status::invalid_argument, "udp:10.1.0.0/16+ip=6"));
}

}  // namespace
}  // namespace braid::driver::rig
