// Link::open_port() and close_port(). Side b has the ports.

#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <thread>

#include "driver/ip/address.hpp"
#include "driver/udp/socket.hpp"
#include "tests/link/rig.hpp"

namespace braid::driver::rig {
namespace {

using namespace std::chrono_literals;

class PortContract : public Contract {
protected:
    void SetUp() override {
        ASSERT_NO_FATAL_FAILURE(Contract::SetUp());
        if (b.traits().locator.family != Family::ip) GTEST_SKIP() << "no UDP ports";
    }

    Locator open_port(const std::optional<Locator>& listen = {}) const {
        const Visit visit(1);
        return b.link->open_port(listen);
    }

    Route route_to(const Locator& port) {
        Route route = 0;
        connect(a, port, route);
        return route;
    }

    void expect_to_reach(const Locator& port) {
        const Route route = route_to(port);
        b.received_on.clear();
        deliver(a, route, b, datagrams(patterns(3, 100, seed_ += 3)));
        EXPECT_GE(b.received_on[ip::port_of(port)], 3U);
        a.link->disconnect(route);
    }

    static bool can_bind(const Locator& port) try {
        const Visit visit(1);
        return static_cast<bool>(udp::reserve({port, 0}));
    } catch (const Error&) {
        return false;
    }

    /// A free port below those that the kernel picks from, so that nobody is given it while it is closed.
    Locator unclaimed_port() const {
        const ip::Host host = ip::host_of(b.traits().locator);
        std::uint16_t port = 20'000 + getpid() % 10'000;
        while (!can_bind(ip::make_locator(host, port))) ++port;
        return ip::make_locator(host, port);
    }

private:
    std::uint32_t seed_ = 0;
};

/// Sets the soft limit on descriptors while it lives.
class DescriptorLimit {
public:
    explicit DescriptorLimit(rlim_t count) {
        getrlimit(RLIMIT_NOFILE, &before_);
        const rlimit now{std::min(count, before_.rlim_max), before_.rlim_max};
        setrlimit(RLIMIT_NOFILE, &now);
    }
    DescriptorLimit(const DescriptorLimit&) = delete;
    DescriptorLimit& operator=(const DescriptorLimit&) = delete;
    ~DescriptorLimit() { setrlimit(RLIMIT_NOFILE, &before_); }

private:
    rlimit before_{};
};

TEST_F(PortContract, ADatagramNamesItsPortAmongAThousand) {
    const DescriptorLimit limit(4096);
    const int descriptor = b.link->descriptor();
    std::vector<Locator> ports = {b.traits().locator};
    while (ports.size() < 1000) ports.push_back(open_port());
    for (const std::size_t index : {0, 1, 500, 999}) expect_to_reach(ports[index]);
    EXPECT_EQ(b.link->descriptor(), descriptor);
}

TEST_F(PortContract, MoreBusyPortsThanOnePollServesAreAllServed) {
    std::vector<Route> routes;
    while (routes.size() < 40) routes.push_back(route_to(open_port()));
    const Payloads payloads = patterns(4, 50);
    b.received_on.clear();
    // Each port gets datagrams faster than they are read.
    EXPECT_TRUE(eventually([&] {
        for (const Route route : routes) a.link->send(route, datagrams(payloads));
        poll();
        return b.received_on.size() == routes.size();
    }));
}

TEST_F(PortContract, TheFirstPortMayCloseAndIsFreeAtOnce) {
    const Locator first = unclaimed_port();
    ASSERT_NO_FATAL_FAILURE(open(devices_of(0), devices_of(1), first));
    ASSERT_EQ(b.traits().locator, first);
    const Locator second = open_port();
    EXPECT_FALSE(can_bind(first));
    b.link->close_port(first);
    EXPECT_TRUE(can_bind(first));

    b.received_on.clear();
    send(a, a.route, datagrams(patterns(4, 50, 1000)));
    settle();
    EXPECT_TRUE(b.received_on.empty());
    expect_to_reach(second);
    deliver(b, a, patterns(4, 50, 2000));

    b.link->close_port(second);
    EXPECT_EQ(open_port(first), first);
    expect_to_reach(first);
}

TEST_F(PortContract, AnyPortWakesASleeper) {
    if (b.link->descriptor() < 0) GTEST_SKIP() << "no interrupts";
    const Route route = route_to(open_port());
    b.link->close_port(b.traits().locator);
    ASSERT_TRUE(eventually([&] {
        b.link->arm();
        return b.link->poll().empty() && !b.is_readable();
    }));
    EXPECT_TRUE(eventually([&] {
        a.link->send(route, datagrams(patterns(1, 50)));
        std::this_thread::sleep_for(2ms);
        return b.is_readable();
    }));
}

TEST_F(PortContract, ATakenPortOrALackOfDescriptorsIsRefusedAndHarmsNothing) {
    const Locator taken = open_port();
    EXPECT_NE(error_of(Status::address_in_use, [&] { open_port(taken); }).find(to_string(taken)),
              std::string::npos);
    {
        const Visit visit(1);
        const DescriptorLimit limit(0);
        EXPECT_NE(error_of(Status::device_error, [&] { b.link->open_port({}); }).find("raise ulimit -n"),
                  std::string::npos);
    }
    expect_to_reach(taken);
}

TEST_F(PortContract, AForkedChildNeitherHoldsNorClosesItsParentsPorts) {
    const Locator closed = open_port(unclaimed_port());
    const Locator kept = open_port();
    const pid_t child = fork();
    if (child == 0) {
        b.link->close_port(kept);
        raise(SIGSTOP);
        _exit(0);
    }
    ASSERT_EQ(waitpid(child, nullptr, WUNTRACED), child);
    b.link->close_port(closed);
    EXPECT_TRUE(can_bind(closed));
    expect_to_reach(kept);
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
}

}  // namespace
}  // namespace braid::driver::rig
