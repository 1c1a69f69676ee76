// The dpdk link on DPDK's driver for an emulated PCI NIC, against a udp link. Runs under tests/rigs/pci.

#include <future>

#include "driver/text.hpp"
#include "tests/dpdk/reset_event.hpp"
#include "tests/link/rig.hpp"

namespace braid::driver::rig {
namespace {

using namespace std::chrono_literals;

class PciPort : public LinkPair {
protected:
    void exchange(std::uint32_t seed) {
        for (const std::size_t size : {std::size_t{8}, std::size_t{1400}, std::size_t{mtu()}}) {
            deliver(a, b, patterns(10, size, seed));
            deliver(b, a, patterns(10, size, seed + 10));
        }
    }
};

TEST_F(PciPort, CarriesJumboFramesBeforeAndAfterEachReset) {
    ASSERT_NO_FATAL_FAILURE(open(devices_of(0), devices_of(1)));
    ASSERT_EQ(mtu(), 8972U);
    exchange(0);
    const std::uint64_t in_rings = a.counter("mbufs_in_use");
    for (std::uint32_t resets = 1; resets <= 2; ++resets) {
        test::raise_reset_event();
        ASSERT_TRUE(poll_until([&] { return a.counter("port_resets") == resets; }));
        exchange(100 * resets);
    }
    EXPECT_LT(a.counter("mbufs_in_use"), in_rings + 200) << "a reset leaks its rings' buffers";
    EXPECT_EQ(a.counter("dropped_checksum") + a.counter("dropped_malformed"), 0U);
}

TEST_F(PciPort, OpeningWaitsForTheLink) {
    b.link = open_on(1, devices_of(1));
    control("link off");
    const std::string error =
        error_of(Status::device_error, [] { open_on(0, devices_of(0) + "+link_wait=1"); });
    EXPECT_NE(error.find("its link is still down after 1 s"), std::string::npos) << error;

    auto opening =
        std::async(std::launch::async, [&] { return open_on(0, devices_of(0) + "+link_wait=30"); });
    EXPECT_EQ(opening.wait_for(2s), std::future_status::timeout);
    control("link on");
    a.link = opening.get();
    connect(a, b.traits().locator, a.route);
    deliver(a, b, patterns(10, 100));
}

}  // namespace
}  // namespace braid::driver::rig
