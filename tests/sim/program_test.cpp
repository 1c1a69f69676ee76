// Random programs on each kind of network, with peers that stay and with peers that end.
#include "tests/sim/program.hpp"

#include <gtest/gtest.h>

namespace braid::sim {
namespace {

void run_programs(Network network, bool peers_end, std::uint64_t seeds) {
    for_each_seed(seeds, [&](std::uint64_t seed) {
        Random random(seed * 8 + static_cast<std::uint64_t>(network) * 2 + (peers_end ? 1 : 0));
        const Scenario scenario(random, network, peers_end);
        Program(random.next(), scenario).run();
    });
}

TEST(Programs, Lossy) {
    run_programs(Network::lossy, false, 1000);
}
TEST(Programs, Reliable) {
    run_programs(Network::reliable, false, 300);
}
TEST(Programs, Local) {
    run_programs(Network::local, false, 200);
}
TEST(Programs, Mixed) {
    run_programs(Network::mixed, false, 200);
}
TEST(Programs, LossyWithPeersThatEnd) {
    run_programs(Network::lossy, true, 500);
}
TEST(Programs, ReliableWithPeersThatEnd) {
    run_programs(Network::reliable, true, 300);
}
TEST(Programs, LocalWithPeersThatEnd) {
    run_programs(Network::local, true, 200);
}
TEST(Programs, MixedWithPeersThatEnd) {
    run_programs(Network::mixed, true, 300);
}

}  // namespace
}  // namespace braid::sim
