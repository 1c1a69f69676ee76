// BRAID_DEVICES and the choice of NICs, over drivers whose devices are made up.

#include "driver/selection.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <set>

#include "driver/opening.hpp"
#include "driver/registration_cache.hpp"
#include "driver/sysfs.hpp"
#include "tests/link/fake_sysfs.hpp"
#include "tests/link/rig.hpp"

namespace braid::driver {
namespace {

using Names = std::vector<std::string>;

/// Remembers how it was opened, in its traits.
class FakeLink final : public Link {
public:
    explicit FakeLink(Traits traits) : traits_(std::move(traits)) {}

    const Traits& traits() const noexcept override { return traits_; }
    Status connect(const Locator&, std::uint32_t, Route&) noexcept override { return Status::unreachable; }
    void disconnect(Route) noexcept override {}
    std::size_t send(Route, std::span<const Outgoing>) noexcept override { return 0; }
    Events poll() noexcept override { return {}; }
    Duration arm() noexcept override { return forever; }
    int descriptor() const noexcept override { return -1; }

private:
    Traits traits_;
};

struct FakeDriver final : Driver {
    FakeDriver(std::string_view own_kind, std::vector<Device> own_devices)
        : name(own_kind), devices(std::move(own_devices)) {}

    std::string_view kind() const override { return name; }
    std::vector<Device> discover() const override { return devices; }

    std::vector<std::string_view> option_names() const override {
        if (name != "udp") return {};
        return {"mtu", "offload"};
    }

    std::unique_ptr<Link> open(const DeviceSpec& spec, const LinkRequest& request) const override {
        if (before_open) before_open(spec.name);
        std::string opened = spec.name.empty() ? spec.kind : spec.kind + ':' + spec.name;
        for (const auto& [option, value] : spec.options) opened.append("+" + option).append("=" + value);
        if (request.listen) opened += " on " + to_string(*request.listen);
        return std::make_unique<FakeLink>(Traits{.device = opened});
    }

    std::string_view name;
    std::vector<Device> devices;
    std::function<void(const std::string& name)> before_open;
};

Names nics(std::string_view kind, int first, int count) {
    Names names;
    for (int i = first; i < first + count; ++i) names.push_back(fmt::format("{}:nic{}", kind, i));
    return names;
}

class Selecting : public ::testing::Test {
protected:
    Names opened(std::string_view devices, std::string_view listen = "") const {
        Names names;
        LinkRequest request{parse_locator(listen)};
        const Selection selection = select_devices(drivers, devices, request.listen, placement);
        open_each(selection.links, [&](const LinkChoice& choice) {
            names.push_back(choice.open(std::exchange(request, {}))->traits().device);
        });
        if (selection.open_local) names.emplace_back("shm");
        return names;
    }

    std::string reason(std::string_view devices, std::string_view name) const {
        for (const Device& device : survey(drivers, devices, placement)) {
            if (device.name == name) return device.chosen ? "chosen" : device.reason;
        }
        return "not listed";
    }

    std::string error(Status status, std::string_view devices) const {
        return rig::error_of(status, [&] { survey(drivers, devices, placement); });
    }

    /// Four in a row share a PCIe switch. The other fields are those of `like`.
    static void add_nics(FakeDriver& driver, int count, int node, Device like = {}) {
        for (int i = 0; i < count; ++i) {
            const std::size_t number = driver.devices.size();
            like.name = fmt::format("{}:nic{}", driver.name, number);
            like.numa_node = node;
            like.pci_bridges = {fmt::format("0000:{:02x}:00.0", number / 4)};
            driver.devices.push_back(like);
        }
    }

    void be_rank(std::size_t rank, std::size_t size) { placement.rank = {{rank, size}, "LOCAL_RANK"}; }

    void bind_to(std::size_t node, std::size_t nodes) {
        placement.binding = {{static_cast<int>(node)}, {node, nodes}, {{node, 0}}};
    }

    /// How many ranks take each EFA, if each is bound to one of two nodes.
    std::vector<int> load(std::size_t ranks, const std::function<std::size_t(std::size_t)>& node_of) {
        std::vector<int> users(efa.devices.size());
        for (std::size_t rank = 0; rank < ranks; ++rank) {
            be_rank(rank, ranks);
            bind_to(node_of(rank), 2);
            for (const std::string& name : opened("efa")) ++users.at(std::stoi(name.substr(7)));
        }
        return users;
    }

    static void refuse_to_open(FakeDriver& driver, const std::set<std::string>& names) {
        driver.before_open = [names](const std::string& name) {
            if (names.contains(name)) throw Error(Status::device_error, name + " is full");
        };
    }

    Placement placement;
    FakeDriver shm{"shm", {{.name = "shm"}}};
    FakeDriver efa{"efa", {}};
    FakeDriver verbs{"verbs", {}};
    FakeDriver udp{"udp",
                   {{.name = "udp:eth9", .usable = false, .reason = "it is down"},
                    {.name = "udp:enP1s0"},
                    {.name = "udp:eth1"},
                    {.name = "udp:lo"}}};
    FakeDriver dpdk{"dpdk", {{.name = "dpdk:0000:00:06.0", .address = "10.9.8.7"}}};
    std::array<const Driver*, 5> drivers = {&shm, &efa, &verbs, &udp, &dpdk};
};

TEST_F(Selecting, UnsetMeansShmAndTheBestNetwork) {
    EXPECT_EQ(opened(" "), (Names{"udp:enP1s0", "shm"}));
    add_nics(verbs, 1, -1);
    EXPECT_EQ(opened(""), (Names{"verbs:nic0", "shm"}));
    add_nics(efa, 1, -1);
    EXPECT_EQ(opened(""), (Names{"efa:nic0", "shm"}));
    efa.devices[0].usable = false;
    EXPECT_EQ(opened(""), (Names{"verbs:nic0", "shm"}));
}

TEST_F(Selecting, DpdkIsNeverChosenUnasked) {
    udp.devices.clear();
    EXPECT_EQ(opened(""), Names{"shm"});
    EXPECT_EQ(reason("", "dpdk:0000:00:06.0"), "used only when BRAID_DEVICES names it");
}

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
    const auto run = [](int first, int count) {
        const Names names = nics("efa", first, count);
        return std::set(names.begin(), names.end());
    };
    EXPECT_EQ(share(0, 3), run(0, 4));
    EXPECT_EQ(share(1, 3), run(4, 4));
    EXPECT_EQ(share(2, 3), run(8, 8));
    EXPECT_EQ(share(0, 6), run(2, 2));
    EXPECT_EQ(share(1, 6), run(0, 2));
    EXPECT_EQ(share(2, 6), run(4, 4));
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

TEST_F(Selecting, WhatWasAskedForMustOpen) {
    const auto failure = [&](std::string_view devices, std::string_view listen = "") {
        return rig::error_of(Status::device_error, [&] { opened(devices, listen); });
    };
    add_nics(efa, 2, 0);
    refuse_to_open(efa, {"nic1"});
    EXPECT_EQ(failure("efa,efa:nic1"), "nic1 is full");
    refuse_to_open(efa, {"nic0", "nic1"});
    EXPECT_EQ(failure(""), "nic0 is full");
    EXPECT_EQ(failure("efa,udp"), "nic0 is full");
    EXPECT_EQ(opened("", "0.0.0.0:7"), (Names{"udp:enP1s0 on 0.0.0.0:7", "shm"}));
    refuse_to_open(efa, {});
    refuse_to_open(udp, {"enP1s0"});
    EXPECT_EQ(failure("", "0.0.0.0:7"), "enP1s0 is full");
}

TEST_F(Selecting, CachedRegistrationsMakeRoomForALink) {
    const auto cache = RegistrationCache::share();
    constexpr std::size_t size = 1 << 20;
    void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ASSERT_NE(cache->acquire({static_cast<std::byte*>(pages), size}, size), nullptr);

    add_nics(efa, 1, 0);
    int attempts = 0;
    efa.before_open = [&](const std::string& /*name*/) {
        if (++attempts != 2) throw Error(Status::out_of_memory, "memlock");
    };
    EXPECT_EQ(opened("efa:nic0"), Names{"efa:nic0"});
    EXPECT_EQ(rig::error_of(Status::out_of_memory, [&] { opened("efa:nic0"); }), "memlock");
    EXPECT_EQ(attempts, 3) << "an empty cache is no reason to try again";
    munmap(pages, size);
}

TEST_F(Selecting, EveryDeviceIsListedWithItsReason) {
    add_nics(verbs, 1, -1);
    EXPECT_EQ(reason("", "verbs:nic0"), "chosen");
    EXPECT_EQ(reason("", "udp:eth1"), "verbs is preferred");
    EXPECT_EQ(reason("", "udp:eth9"), "it is down");
    EXPECT_EQ(reason("udp", "udp:eth1"), "udp:enP1s0 is preferred");
    EXPECT_EQ(reason("udp", "shm"), "not in BRAID_DEVICES");
    const std::vector<Device> all = survey(drivers, "udp:lo");
    ASSERT_EQ(all.size(), 7U);
    EXPECT_EQ(all[0].name, "udp:lo");
}

TEST_F(Selecting, SpacesCaseAndRepeatsAreForgiven) {
    EXPECT_EQ(opened(" SHM , Udp : ENP1S0 + MTU = 1400 +offload=OFF,, shm,"),
              (Names{"udp:enP1s0+mtu=1400+offload=off", "shm"}));
    EXPECT_EQ(opened("udp+mtu=1400"), Names{"udp:enP1s0+mtu=1400"});
    EXPECT_EQ(opened("DPDK:0000:00:06.0"), Names{"dpdk:0000:00:06.0"});
}

TEST_F(Selecting, TheBestNetworkIsHomeAndRailsKeepTheirOrder) {
    add_nics(verbs, 1, -1);
    EXPECT_EQ(opened("shm,udp:lo,udp:eth1,verbs"), (Names{"verbs:nic0", "udp:lo", "udp:eth1", "shm"}));
}

TEST_F(Selecting, TheListeningLinkIsHome) {
    add_nics(verbs, 1, -1);
    EXPECT_EQ(opened("", "0.0.0.0:7"), (Names{"udp:enP1s0 on 0.0.0.0:7", "verbs:nic0", "shm"}));
    EXPECT_EQ(opened("udp:eth1,udp:lo", "0.0.0.0:7"), (Names{"udp:eth1 on 0.0.0.0:7", "udp:lo"}));
    EXPECT_EQ(opened("udp:eth1,udp:lo", "127.0.0.1:7"), (Names{"udp:lo on 127.0.0.1:7", "udp:eth1"}));
    EXPECT_EQ(opened("udp:eth1", "127.0.0.1:7"), (Names{"udp:lo on 127.0.0.1:7", "udp:eth1"}));
    EXPECT_EQ(opened("udp+mtu=1400", "127.0.0.1:7"), Names{"udp:lo+mtu=1400 on 127.0.0.1:7"});
    EXPECT_EQ(opened("shm", "127.0.0.1:7"), (Names{"udp:lo on 127.0.0.1:7", "shm"}));
    EXPECT_EQ(opened("dpdk", "10.9.8.7:7"), Names{"dpdk:0000:00:06.0 on 10.9.8.7:7"});
    EXPECT_TRUE(
        rig::error_of(Status::invalid_argument, [&] {
            opened("udp", "203.0.113.9:7");
        }).starts_with("cannot listen on 203.0.113.9: it is not an address of this host, which has "));
}

TEST_F(Selecting, OnlyEqualDevicesOptionsAndAddressesShareALink) {
    const auto key = [&](std::string_view devices, std::string_view listen = "") {
        return select_devices(drivers, devices, parse_locator(listen)).links.at(0).key;
    };
    EXPECT_EQ(key("udp"), key("shm, UDP:enp1s0"));
    EXPECT_NE(key("udp"), key("udp:eth1"));
    EXPECT_NE(key("udp"), key("udp+mtu=1400"));
    EXPECT_EQ(key("udp:lo", "127.0.0.1:7"), key("udp:lo", "127.0.0.1:8"));
    EXPECT_NE(key("udp:lo", "127.0.0.1:7"), key("udp:lo", "127.0.0.2:7"));
}

TEST_F(Selecting, AnErrorNamesTheMistakeAndTheChoices) {
    EXPECT_EQ(
        error(Status::invalid_argument, "shm,tcp:eth0"),
        "BRAID_DEVICES: 'tcp' is no kind of device in this build; the choices are shm, efa, verbs, udp, "
        "dpdk");
    EXPECT_EQ(error(Status::device_error, "udp:eth7"),
              "BRAID_DEVICES: there is no device 'udp:eth7'; the choices are udp:enP1s0, udp:eth1, udp:lo");
    EXPECT_EQ(error(Status::device_error, "udp:eth9"), "BRAID_DEVICES: udp:eth9 cannot be used: it is down");
    EXPECT_EQ(error(Status::device_error, "efa"), "BRAID_DEVICES: this host has no usable efa device");
    EXPECT_EQ(error(Status::invalid_argument, "udp:lo+speed=9"),
              "BRAID_DEVICES: udp has no option 'speed'; the choices are mtu, offload");
    EXPECT_EQ(error(Status::invalid_argument, "shm+mtu=9"),
              "BRAID_DEVICES: shm has no option 'mtu'; it takes none");
    EXPECT_EQ(error(Status::invalid_argument, "udp+mtu"),
              "BRAID_DEVICES: the option 'mtu' needs a value: +mtu=VALUE");
    EXPECT_EQ(error(Status::invalid_argument, "udp+mtu=1+mtu=2"),
              "BRAID_DEVICES: the option 'mtu' is given twice");
    EXPECT_TRUE(error(Status::invalid_argument, ",").starts_with("BRAID_DEVICES: ',' names no device"));
}

TEST_F(Selecting, TheNumberOfLinksIsLimited) {
    add_nics(verbs, 9, -1);
    std::string devices;
    for (const Device& device : verbs.devices) devices += device.name + ',';
    EXPECT_EQ(error(Status::invalid_argument, devices),
              "BRAID_DEVICES: verbs:nic8 is one too many; an endpoint has at most 8 devices besides shm");
    EXPECT_EQ(opened("shm," + devices.substr(0, devices.find("verbs:nic8"))).size(), 9U);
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
        testing::internal::CaptureStderr();
        EXPECT_EQ(launched_with({{"LOCAL_RANK", rank}, {"LOCAL_WORLD_SIZE", size}}).count, 0U);
        EXPECT_PRED_FORMAT2(testing::IsSubstring, fmt::format("LOCAL_RANK='{}'", rank),
                            testing::internal::GetCapturedStderr());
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
