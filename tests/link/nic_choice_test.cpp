// Which NICs a process takes when BRAID_DEVICES names only their kind.

#include <algorithm>
#include <set>

#include "tests/link/selection.hpp"

namespace braid::driver {
namespace {

TEST_F(Selecting, RailsAreTheNicsOfThisNumaNode) {
    bind_to(0, 2);
    add_nics(efa, 5, 1);
    EXPECT_EQ(opened("efa"), nics("efa", 0, 5));
    add_nics(efa, 2, 0);
    EXPECT_EQ(opened(""), (Names{"efa:nic5", "efa:nic6", "shm"}));
    EXPECT_EQ(reason("", "efa:nic0"), "other NICs are nearer to NUMA node 0, where this process runs");
    EXPECT_EQ(opened("efa:nic0"), Names{"efa:nic0"});
}

TEST_F(Selecting, ANodeWithoutNicsTakesThoseOfTheNearestNode) {
    add_nics(efa, 2, 0);
    add_nics(efa, 2, 2);
    placement.binding = {{3}, {3, 4}, {{0, 32}, {1, 32}, {2, 12}, {3, 0}}};
    EXPECT_EQ(opened("efa"), nics("efa", 2, 2));
}

TEST_F(Selecting, RanksShareOutAllNicsHoweverTheyArePlaced) {
    add_nics(efa, 16, 0);
    add_nics(efa, 16, 1);
    for (std::size_t ranks = 4; ranks <= 32; ++ranks) {
        const auto in_blocks = [&](std::size_t rank) { return rank / ((ranks + 1) / 2); };
        EXPECT_EQ(load(ranks, in_blocks), std::vector(32, 1)) << ranks;
        EXPECT_EQ(load(ranks, [](std::size_t rank) { return rank % 2; }), std::vector(32, 1)) << ranks;
    }
}

TEST_F(Selecting, RanksThatArePackedOnOneNodeLoadItsNicsEvenly) {
    add_nics(efa, 16, 0);
    const auto packed = [](std::size_t /*rank*/) { return 0; };
    EXPECT_EQ(load(2, packed), std::vector(16, 1));
    EXPECT_EQ(load(8, packed), std::vector(16, 2));
}

TEST_F(Selecting, WithMoreRanksThanNicsEachTakesOne) {
    for (const int node_of_second : {0, 1}) {
        efa.devices.clear();
        add_nics(efa, 1, 0);
        add_nics(efa, 1, node_of_second);
        EXPECT_EQ(load(192, [](std::size_t rank) { return rank / 96; }), (std::vector{96, 96}));
        EXPECT_EQ(load(192, [](std::size_t rank) { return rank % 2; }), (std::vector{96, 96}));
    }
}

TEST_F(Selecting, ARankTakesWholeSwitchesOrAPartOfOne) {
    add_nics(efa, 16, 0);
    std::ranges::reverse(efa.devices);  // Names need not follow the PCIe tree.
    const auto share = [&](std::size_t rank, std::size_t size) {
        be_rank(rank, size);
        const Names names = opened("efa");
        return std::set(names.begin(), names.end());
    };
    const auto consecutive = [](int first, int count) {
        const Names names = nics("efa", first, count);
        return std::set(names.begin(), names.end());
    };
    EXPECT_EQ(share(0, 3), consecutive(0, 4));
    EXPECT_EQ(share(1, 3), consecutive(4, 4));
    EXPECT_EQ(share(2, 3), consecutive(8, 8));
    EXPECT_EQ(share(0, 6), consecutive(2, 2));
    EXPECT_EQ(share(1, 6), consecutive(0, 2));
    EXPECT_EQ(share(2, 6), consecutive(4, 4));
}

TEST_F(Selecting, ProcessesWithoutALauncherTakeEightNicsAtRandom) {
    add_nics(efa, 20, 0);
    for (const int first : {0, 8, 12, 0}) {
        EXPECT_EQ(opened("efa"), nics("efa", first, 8));
        ++placement.random;
    }
    be_rank(0, 1);
    EXPECT_EQ(opened("efa"), nics("efa", 0, 8));
}

TEST_F(Selecting, StorageNicsAreLeftOut) {
    constexpr std::uint64_t fast = 400'000'000'000;
    add_nics(verbs, 1, 0, {.detail = "RoCE v2, port 1", .bits_per_second = fast});
    add_nics(verbs, 2, 1, {.detail = "InfiniBand, port 1", .bits_per_second = fast});
    add_nics(verbs, 1, 0, {.detail = "InfiniBand, port 1", .bits_per_second = fast / 2});
    add_nics(verbs, 3, 0, {.detail = "RoCE v2, port 1", .bits_per_second = fast / 4});
    bind_to(0, 2);
    EXPECT_EQ(opened("verbs"), nics("verbs", 1, 2));
    EXPECT_EQ(reason("", "verbs:nic0"), "InfiniBand is preferred to RoCE v2");
    EXPECT_EQ(reason("", "verbs:nic3"), "verbs:nic1 is at least twice as fast");
    EXPECT_EQ(opened("verbs:nic3"), Names{"verbs:nic3"});

    refuse_to_open(verbs, {"nic1", "nic2"});
    EXPECT_EQ(rig::error_of(Status::device_error, [&] { opened("verbs"); }), "nic1 is full");
}

TEST_F(Selecting, EveryRankHasANicOnEachSubnet) {
    for (const char* gid : {"fec0:0:0:1::1", "fec0:0:0:1::2", "::ffff:127.0.0.1", "::ffff:127.9.9.9"}) {
        add_nics(verbs, 1, 0, {.address = gid});
    }
    be_rank(0, 4);
    EXPECT_EQ(opened("verbs"), (Names{"verbs:nic0", "verbs:nic2"}));
    be_rank(3, 4);
    EXPECT_EQ(opened("verbs"), (Names{"verbs:nic1", "verbs:nic3"}));
}

TEST_F(Selecting, EachChoiceSaysWhy) {
    add_nics(efa, 16, 1);
    const auto why = [&](std::string_view devices) {
        return survey(drivers, devices, placement)[0].why_chosen;
    };
    EXPECT_EQ(why("efa"), "a process without a launcher takes 8 of the 16 NICs of this host, at random");
    be_rank(5, 8);
    bind_to(1, 2);
    EXPECT_EQ(why("efa"), "local rank 5 of 8 (LOCAL_RANK) takes 4 of the 16 NICs nearest to NUMA node 1");
    EXPECT_EQ(reason("efa", "efa:nic0"), "left to other processes: " + why("efa"));
    EXPECT_EQ(why("efa,efa:nic4"), "BRAID_DEVICES names it");
    EXPECT_EQ(why("udp"), "it is the best udp device");
}

TEST_F(Selecting, AChosenNicThatDoesNotOpenIsReplacedByTheNearestOrSkipped) {
    add_nics(efa, 2, 0);
    add_nics(efa, 1, 1);
    be_rank(1, 4);
    bind_to(0, 2);
    refuse_to_open(efa, {"nic1"});
    EXPECT_EQ(opened("efa"), Names{"efa:nic0"});
    refuse_to_open(efa, {"nic0", "nic1"});
    EXPECT_EQ(opened("efa"), Names{"efa:nic2"});
    be_rank(0, 2);
    EXPECT_EQ(opened("efa"), Names{"efa:nic2"}) << "one spare for two";
}

TEST_F(Selecting, ChosenNicsMakeWayForOtherLinks) {
    add_nics(efa, 8, 0);
    add_nics(verbs, 8, 0);
    const auto join = [](Names first, const Names& second) {
        first.insert(first.end(), second.begin(), second.end());
        return first;
    };
    EXPECT_EQ(opened(""), join(nics("efa", 0, 8), {"shm"}));
    EXPECT_EQ(opened("efa,udp"), join(nics("efa", 0, 7), {"udp:enP1s0"}));
    EXPECT_EQ(reason("efa,udp", "efa:nic7"), "an endpoint has at most 8 devices besides shm");
    EXPECT_EQ(opened("efa,verbs"), join(nics("efa", 0, 4), nics("verbs", 0, 4)));
    EXPECT_EQ(opened("efa", "0.0.0.0:7"), join({"udp:enP1s0 on 0.0.0.0:7"}, nics("efa", 0, 7)));
}

}  // namespace
}  // namespace braid::driver
