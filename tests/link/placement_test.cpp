// Where a process runs: its local rank from the launcher, and its NUMA nodes and PCIe bridges from sysfs.

#include "driver/placement.hpp"

#include <fmt/core.h>
#include <sys/wait.h>

#include <algorithm>
#include <map>
#include <set>

#include "driver/sysfs.hpp"
#include "tests/link/fake_sysfs.hpp"
#include "tests/support/log.hpp"

namespace braid::driver {
namespace {

using Names = std::vector<std::string>;

TEST(Placement, BothPlacementsGiveEachRankOfAPartAPositionOfItsOwn) {
    for (std::size_t parts = 1; parts <= 8; ++parts) {
        for (std::size_t ranks = 1; ranks <= 40; ++ranks) {
            std::size_t next_in_blocks = 0;
            for (std::size_t part = 0; part < parts; ++part) {
                std::vector<Ordinal> in_block;
                std::vector<Ordinal> in_round;
                for (std::size_t rank = part; rank < ranks; rank += parts) {
                    in_round.push_back(position_in_part({rank, ranks}, {part, parts}));
                    in_block.push_back(position_in_part({next_in_blocks++, ranks}, {part, parts}));
                }
                std::ranges::sort(in_round, {}, &Ordinal::index);
                for (std::size_t i = 0; i < in_round.size(); ++i) {
                    ASSERT_EQ(in_round[i], (Ordinal{i, in_round.size()})) << ranks << " on " << parts;
                    ASSERT_EQ(in_block[i], in_round[i]) << ranks << " on " << parts;
                }
            }
        }
    }
}

Ordinal launched_with(const std::map<std::string, std::string>& variables) {
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    const LocalRank rank = read_local_rank();
    for (const auto& [name, value] : variables) unsetenv(name.c_str());
    return rank.variable.empty() ? Ordinal{0, 0} : rank.position;
}

TEST(Placement, TheInnermostLauncherGivesTheLocalRank) {
    std::map<std::string, std::string> variables;
    std::size_t number = 0;
    for (const auto& [rank, size] : {std::pair{"SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"},
                                     {"PMI_LOCAL_RANK", "PMI_LOCAL_SIZE"},
                                     {"PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"},
                                     {"MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
                                     {"MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"},
                                     {"OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
                                     {"LOCAL_RANK", "LOCAL_WORLD_SIZE"}}) {
        variables[rank] = std::to_string(++number);
        variables[size] = "9";
        EXPECT_EQ(launched_with(variables), (Ordinal{number, 9})) << rank;
    }
}

TEST(Placement, SlurmListsTheSizesOfAllHosts) {
    const auto size = [](const char* host, const char* list) {
        return launched_with(
                   {{"SLURM_LOCALID", "0"}, {"SLURM_NODEID", host}, {"SLURM_STEP_TASKS_PER_NODE", list}})
            .count;
    };
    EXPECT_EQ(size("2", "8(x3),4,2(x2)"), 8U);
    EXPECT_EQ(size("3", "8(x3),4,2(x2)"), 4U);
    EXPECT_EQ(size("5", "8(x3),4,2(x2)"), 2U);
    EXPECT_EQ(size("6", "8(x3),4,2(x2)"), 0U);
    EXPECT_EQ(size("0", "8(x"), 0U);
    EXPECT_EQ(launched_with({{"SLURM_LOCALID", "0"}}).count, 0U) << "a batch script is no rank";
}

TEST(Placement, ARankThatCannotBeIsIgnoredWithAWarning) {
    for (const auto& [rank, size] : {std::pair{"4", "4"}, {"-1", "4"}, {"0", "0"}, {"0", "99999999999"}}) {
        const test::LogCapture log;
        EXPECT_EQ(launched_with({{"LOCAL_RANK", rank}, {"LOCAL_WORLD_SIZE", size}}).count, 0U);
        EXPECT_PRED_FORMAT2(testing::IsSubstring, fmt::format("LOCAL_RANK='{}'", rank), log.text());
    }
}

TEST(Placement, ProcessesDrawDifferently) {
    const std::uint32_t own = this_process().random;
    std::set<int> draws;
    for (int i = 0; i < 32; ++i) {
        const pid_t child = fork();
        if (child == 0) _exit(this_process().random % 2);
        int status = -1;
        ASSERT_EQ(waitpid(child, &status, 0), child);
        draws.insert(status);
    }
    EXPECT_EQ(draws.size(), 2U);
    EXPECT_EQ(this_process().random, own);
}

TEST_F(Sysfs, GivesTheBinding) {
    const auto binding = [](const std::vector<std::size_t>& cpus) { return read_binding(cpus); };
    EXPECT_TRUE(binding({0}).nodes.empty()) << "a kernel without NUMA";

    // Two sockets of two nodes each, and a node of memory alone.
    write("devices/system/node/online", "0-2,4-5");
    write("devices/system/node/node0/cpulist", "0-1,8-9");
    write("devices/system/node/node1/cpulist", "2-3,10-11");
    write("devices/system/node/node2/cpulist", "");
    write("devices/system/node/node4/cpulist", "4-5,12-13");
    write("devices/system/node/node5/cpulist", "6-7,14-15");
    write("devices/system/node/node4/distance", "32 30 50 10 12");
    write("devices/system/node/node5/distance", "31 32 50 12 10");

    using Distances = std::map<int, std::uint64_t>;
    EXPECT_EQ(binding({13}).nodes, std::vector{4});
    EXPECT_EQ(binding({13}).part, (Ordinal{2, 4}));
    EXPECT_EQ(binding({13}).distances, (Distances{{0, 32}, {1, 30}, {2, 50}, {4, 0}, {5, 12}}));
    EXPECT_EQ(binding({4, 15}).part, (Ordinal{1, 2}));
    EXPECT_EQ(binding({4, 15}).distances, (Distances{{0, 31}, {1, 30}, {2, 50}, {4, 0}, {5, 0}}));
    EXPECT_EQ(binding({9}).distances, (Distances{{0, 0}}));
    EXPECT_TRUE(binding({0, 2, 4, 6}).nodes.empty());
}

TEST_F(Sysfs, GivesTheBridgesAboveADevice) {
    const std::string folder = "devices/pci0000:40/0000:40:01.1/0000:41:00.0/0000:42:08.0/0000:4f:00.0";
    write(folder + "/numa_node", "0");
    create_directories(root / "bus/pci/devices");
    create_symlink("../../../" + folder, root / "bus/pci/devices/0000:4f:00.0");
    EXPECT_EQ(sysfs::pci_bridges("0000:4f:00.0"), (Names{"0000:40:01.1", "0000:41:00.0", "0000:42:08.0"}));
    EXPECT_EQ(sysfs::pci_bridges("0000:50:00.0"), Names{});
}

}  // namespace
}  // namespace braid::driver
