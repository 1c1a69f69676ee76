// The option `ports` and BRAID_PORTS. Runs under `netns`.

#include <cstdlib>
#include <thread>

#include "driver/ip/address.hpp"
#include "driver/udp/socket.hpp"
#include "tests/link/rig.hpp"

namespace braid::driver::rig {
namespace {

using Ports = std::set<std::uint16_t>;

Ports ports_from(std::uint16_t low, std::uint16_t high) {
    Ports ports;
    for (std::uint16_t port = low; port <= high; ++port) ports.insert(port);
    return ports;
}

std::uint16_t receiving_port(const Link& link) {
    return ip::port_of(link.traits().locator);
}

/// Opens them all at once, as the ranks of a job do.
std::vector<std::unique_ptr<Link>> open_many(std::size_t count, const std::string& devices) {
    std::vector<std::unique_ptr<Link>> links(count);
    std::vector<std::jthread> ranks;
    ranks.reserve(count);
    for (auto& link : links) ranks.emplace_back([&] { EXPECT_NO_THROW(link = open_on(0, devices)); });
    ranks.clear();
    return links;
}

class PortRange : public LinkPair {
protected:
    void TearDown() override { unsetenv("BRAID_PORTS"); }

    /// The ports that a datagram on each path comes from, as the other host sees them.
    static Ports source_ports(Link& link) {
        const Visit visit(1);
        const Locator place = parse_locator("10.77.0.2:6000").value();
        const udp::Socket socket = udp::bound_socket({place, 0});
        Route route = 0;
        EXPECT_EQ(link.connect(place, owner, route), Status::ok);
        Ports ports;
        for (std::uint32_t path = 0; path < link.traits().paths; ++path) {
            EXPECT_EQ(link.send(route, datagrams({pattern(8, path)}, path)), 1U);
            sockaddr_storage source{};
            socklen_t length = sizeof source;
            auto* const from = reinterpret_cast<sockaddr*>(&source);
            if (!eventually([&] { return recvfrom(socket.get(), nullptr, 0, 0, from, &length) == 0; })) break;
            ports.insert(ip::port_of(ip_locator(*from).value()));
        }
        return ports;
    }
};

TEST_F(PortRange, RanksShareTheSourcePortsAndFillTheRest) {
    const std::string devices = "udp:wire0+offload=off+ports=7000-7079";
    auto links = open_many(76, devices);
    ASSERT_FALSE(HasFailure());
    Ports receiving;
    for (const auto& link : links) receiving.insert(receiving_port(*link));
    EXPECT_EQ(receiving, ports_from(7000, 7075));
    EXPECT_EQ(source_ports(*links.front()), ports_from(7076, 7079));
    EXPECT_EQ(source_ports(*links.back()), ports_from(7076, 7079));

    const std::string error = refusal(Status::address_in_use, devices);
    EXPECT_NE(error.find("all UDP ports from 7000 to 7079 are in use on 10.77.0.1"), std::string::npos)
        << error;
    const std::uint16_t freed = receiving_port(*links.back());
    links.pop_back();
    EXPECT_EQ(receiving_port(*open_on(0, devices)), freed);
}

TEST_F(PortRange, ARangeWithOnePortForEachRankIsEnough) {
    const auto links = open_many(16, "udp:wire0+ports=7000-7015");
    ASSERT_FALSE(HasFailure());
    for (const auto& link : links) EXPECT_EQ(source_ports(*link), Ports{receiving_port(*link)});
}

TEST_F(PortRange, OnePortCarriesBulkBothWaysAndStillHearsOtherPeers) {
    for (const std::string version : {"4", "6"}) {
        a = {};
        b = {};
        const std::string device = "udp:wire0+ip=" + version;
        open(device + "+ports=7000", device + "+ports=7000");
        for (int round = 0; round < 20; ++round)
            EXPECT_EQ(deliver(a, b, patterns(20, mtu(), 20 * round)), 0U);
        EXPECT_GT(a.counter("segmented_sends"), 0U);

        Side third{.link = open_on(1, device)};
        connect(third, a.traits().locator, third.route);
        EXPECT_EQ(deliver(third, a, patterns(3, 100)), 0U);
    }
}

TEST_F(PortRange, ALinkSendsOnWhenThePortThatItSentFromCloses) {
    const auto link = open_on(0, "udp:wire0+ports=7000-7001");
    const Locator second = [&] {
        const Visit visit(0);
        return link->open_port({});
    }();
    link->close_port(link->traits().locator);
    EXPECT_EQ(source_ports(*link), Ports{ip::port_of(second)});
    EXPECT_EQ(receiving_port(*open_on(0, "udp:wire0+ports=7000-7001")), receiving_port(*link));
}

TEST_F(PortRange, ASourcePortThatIsTakenIsPassedOver) {
    const auto holder = open_on(0, "udp:wire0+ports=7199");
    EXPECT_EQ(source_ports(*open_on(0, "udp:wire0+ports=7000-7199")), ports_from(7191, 7198));
}

TEST_F(PortRange, TheSettingServesUnnamedDevicesAndGivesWayToTheOptionAndToAGivenPort) {
    setenv("BRAID_PORTS", " 7300 - 7301 ", 1);
    EXPECT_TRUE(ports_from(7300, 7301).contains(receiving_port(*open_on(0, "udp"))));
    EXPECT_EQ(receiving_port(*open_on(0, "udp+Ports = 7400")), 7400);
    EXPECT_EQ(receiving_port(*open_on(0, "udp", parse_locator("10.77.0.1:7500"))), 7500);
}

TEST_F(PortRange, AWrongRangeIsRefused) {
    for (const std::string range : {"0-10", "7001-7000", "7000-65536", "7000-", "-7000", "1-2-3", "many"}) {
        const std::string as_option = refusal(Status::invalid_argument, "udp:wire0+ports=" + range);
        EXPECT_NE(as_option.find("'" + range + "'; it must be LOW-HIGH"), std::string::npos) << as_option;

        setenv("BRAID_PORTS", range.c_str(), 1);
        const std::string as_setting = refusal(Status::invalid_argument, "udp");
        EXPECT_TRUE(as_setting.starts_with("BRAID_PORTS is '" + range + "'; give LOW-HIGH")) << as_setting;
        unsetenv("BRAID_PORTS");
    }
}

}  // namespace
}  // namespace braid::driver::rig
