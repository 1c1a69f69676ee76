// The variables of the providers that Braid stands in for, and hosts with IPv6 alone.
// OnRoce runs in the Soft-RoCE guest, OnEfa on a model of 12 NICs, and the rest under `netns --rails 2`.

#include "tests/ofi/replacing.hpp"
#include "tests/support/shell.hpp"

namespace braid::test {
namespace {

using testing::IsSubstring;

TEST(Variables, TheInterfaceVariableOfEachNamePicksTheInterface) {
    const std::pair<const char*, const char*> cases[] = {
        {"tcp", "FI_TCP_IFACE"},
        {"tcp;ofi_rxm", "FI_TCP_IFACE"},
        {"net", "FI_NET_IFACE"},
        {"udp", "FI_UDP_IFACE"},
        {"sockets", "FI_SOCKETS_IFACE"},
        {"verbs", "FI_VERBS_IFACE"},
        {"verbs;ofi_rxm", "FI_VERBS_IFACE"},
    };
    run_unset([&] {
        for (const auto& [provider, variable] : cases) {
            EXPECT_EQ(ip_under(under(provider)), "10.77.0.1") << provider;
            setenv(variable, " Wire1 ", 1);
            EXPECT_EQ(ip_under(under(provider)), "10.77.1.1") << provider;
            EXPECT_EQ(ip_under(under(provider, FI_SOCKADDR_IN6)), "[fd77:1::1]") << provider;
            EXPECT_EQ(ip_under(under("braid")), "10.77.0.1") << provider;
            unsetenv(variable);
        }
    });
}

TEST(Variables, AnInterfaceMayBeGivenInOtherWays) {
    run_unset([] {
        setenv("FI_TCP_IFACE", "loopback", 1);
        EXPECT_EQ(ip_under(under("tcp")), "127.0.0.1");
        setenv("FI_TCP_IFACE", "fd77:1::/64", 1);
        EXPECT_EQ(ip_under(under("tcp", FI_SOCKADDR)), "[fd77:1::1]");
        setenv("FI_VERBS_IFACE", "ib,wi", 1);
        EXPECT_EQ(ip_under(under("verbs")), "10.77.0.1");
    });
}

TEST(Variables, AServerThatGivesOnlyItsPortStaysOnTheInterface) {
    run_unset([] {
        setenv("FI_TCP_IFACE", "wire1", 1);
        const Station station(under("tcp", FI_SOCKADDR_IN));
        EXPECT_EQ(text_of(station, ask(under("tcp", FI_SOCKADDR_IN), nullptr, "7471")->src_addr),
                  "10.77.1.1:7471");
        EXPECT_PRED_FORMAT2(IsSubstring, "ruled out by FI_TCP_IFACE='wire1'",
                            refusal(under("tcp", FI_SOCKADDR_IN, "wire0")));
    });
}

TEST(Variables, BraidDevicesWins) {
    run_unset([] {
        setenv("FI_TCP_IFACE", "nowhere0", 1);
        setenv("BRAID_DEVICES", "udp:wire1", 1);
        EXPECT_EQ(ip_under(under("tcp")), "10.77.1.1");
    });
}

TEST(Variables, ShmStaysAndSeveralInterfacesAreRails) {
    run_unset([] {
        setenv("FI_TCP_IFACE", "wire1, wire0", 1);
        EXPECT_EQ(devices_under(under("tcp")), "udp:wire1,udp:wire0,shm");
    });
}

TEST(Variables, EveryPortIsInTheRange) {
    const auto is_in_range = [](const std::string& address) {
        const int port = std::stoi(address.substr(address.rfind(':') + 1));
        return port >= 7000 && port <= 7099;
    };
    run_unset([&] {
        setenv("FI_TCP_PORT_LOW_RANGE", " 7000", 1);
        setenv("FI_TCP_PORT_HIGH_RANGE", "0x1bbb", 1);
        for (const Plan& plan :
             {under("tcp"), under("tcp", FI_FORMAT_UNSPEC, "wire1"), under("tcp", FI_SOCKADDR_IN, "wire1")}) {
            Station station(plan);
            EXPECT_PRED1(is_in_range, new_endpoint(station));
        }
        setenv("FI_TCP_IFACE", "wire1", 1);
        Station station(under("tcp", FI_SOCKADDR_IN));
        EXPECT_PRED1(is_in_range, new_endpoint(station));
        station.info = ask(under("tcp", FI_SOCKADDR_IN), "10.77.0.1");
        EXPECT_PRED1(is_in_range, new_endpoint(station)) << "on an address that the program names";
    });
}

TEST(Variables, AWrongValueIsRefusedByName) {
    const std::array<const char*, 4> cases[] = {
        {"tcp", "FI_TCP_IFACE", "wire", "the choices are udp:wire0, udp:wire1"},
        {"tcp", "FI_TCP_IFACE", "wire0+mtu=1400", "has no '+'"},
        {"tcp", "FI_TCP_PORT_LOW_RANGE", "7000", "FI_TCP_PORT_HIGH_RANGE must be a port from 7000"},
        {"tcp", "FI_TCP_PORT_HIGH_RANGE", "7000-8000", "must be a whole number"},
        {"tcp", "FI_TCP_PORT_HIGH_RANGE", "-1", "must be a whole number"},
        {"verbs", "FI_VERBS_IFACE", "ib", "this host has wire0, wire1"},
        {"verbs", "FI_VERBS_DEVICE_NAME", "nothing", "no usable RDMA device matches"},
        {"verbs", "FI_VERBS_GID_IDX", "256", "from 0 to 255"},
        {"efa", "FI_EFA_IFACE", "nothing", "no usable EFA device matches"},
    };
    run_unset([&] {
        for (const auto& [provider, variable, value, problem] : cases) {
            setenv(variable, value, 1);
            const std::string log = refusal(under(provider));
            EXPECT_PRED_FORMAT2(IsSubstring, std::string(variable) + "='" + value + "': ", log);
            EXPECT_PRED_FORMAT2(IsSubstring, problem, log);
            EXPECT_PRED_FORMAT2(testing::IsNotSubstring, "BRAID_DEVICES", log);
            unsetenv(variable);
        }
    });
}

TEST(Ipv6Only, SocketAddressesReachAnotherHost) {
    run_hosts(2, [](Host& host) {
        unsetenv("BRAID_DEVICES");
        const std::string number = std::to_string(host.index() + 1);
        shell("ip -4 address flush dev wire0 && ip -4 address flush dev wire1");
        // The kernel lists the newest address first.
        shell("ip address add fd77::9:" + number + "/64 dev wire0 nodad preferred_lft 0");
        for (const std::uint32_t format : {FI_SOCKADDR, FI_SOCKADDR_IN6}) {
            Station station(host, under("tcp", format));
            EXPECT_PRED_FORMAT2(IsSubstring,
                                "[fd77::" + number + "]:", text_of(station, name_of(station.ep).data()));
            host.index() == 0 ? station.send_pattern(1, 1000, 1) : station.receive_pattern(1000, 1);
        }
        EXPECT_EQ(ask(under("tcp", FI_SOCKADDR), nullptr, "7471")->addr_format, FI_SOCKADDR_IN6);
        shell("ip address delete fd77::9:" + number + "/64 dev wire0 && ip address add 10.77.0." + number +
              "/24 dev wire0 && ip address add 10.77.1." + number + "/24 dev wire1");
    });
}

TEST(OnRoce, TheVariablesOfVerbsPickDevicesAndGids) {
    run_unset([] {
        setenv("FI_VERBS_IFACE", "wire1", 1);
        EXPECT_EQ(devices_under(under("verbs;ofi_rxm")), "udp:wire1,verbs:rxe1,shm");
        EXPECT_EQ(ip_under(under("verbs", FI_SOCKADDR_IN)), "10.78.0.2");
        setenv("FI_VERBS_IFACE", "wire", 1);
        EXPECT_EQ(devices_under(under("verbs")), "udp:wire1,verbs:rxe0,verbs:rxe1,shm");
        setenv("FI_VERBS_DEVICE_NAME", "mlx5,RXE1", 1);
        EXPECT_STREQ(ask(under("verbs"))->nic->link_attr->address, "::ffff:10.78.0.2");
        setenv("FI_VERBS_GID_IDX", "0", 1);
        EXPECT_STREQ(ask(under("verbs"))->nic->link_attr->address, "fe80::ff:fe00:2");
        setenv("FI_VERBS_GID_IDX", "77", 1);
        EXPECT_PRED_FORMAT2(IsSubstring, "FI_VERBS_GID_IDX='77': verbs:rxe1: there is no GID 77",
                            refusal(under("verbs")));
    });
}

TEST(OnEfa, ItsVariableListsWholeNames) {
    run_unset([] {
        setenv("LOCAL_RANK", "0", 1);
        setenv("LOCAL_WORLD_SIZE", "12", 1);
        setenv("FI_EFA_IFACE", "all", 1);
        const std::string own_share = devices_under(under("efa"));
        EXPECT_EQ(own_share, "efa:efa_0,shm");
        setenv("FI_EFA_IFACE", "efa_1,efa_7,efa_99", 1);
        EXPECT_EQ(devices_under(under("efa")), "efa:efa_1,efa:efa_7,shm");
        setenv("FI_EFA_IFACE", "efa_0,efa_1,efa_2,efa_3,efa_4,efa_5,efa_6,efa_7,efa_8", 1);
        EXPECT_EQ(devices_under(under("efa")), own_share) << "more than an endpoint has room for";
    });
}

}  // namespace
}  // namespace braid::test
