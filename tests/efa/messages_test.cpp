// What the user is told: of a device that works, of one that does not, and of the device's statuses.

#include <sys/resource.h>

#include <set>

#include "efa/driver.hpp"
#include "efa/library.hpp"
#include "efa/routes.hpp"
#include "tests/efa/model.hpp"
#include "tests/support/log.hpp"

namespace braid::driver::efa {
namespace {

std::string error_of_opening(Status status, const OptionValues& options = {}) {
    return test::error_of(status, [&] { const End end(0, options); });
}

/// Discovery and opening must give the same reason.
void expect_refusal(Status status, const OptionValues& options, const std::vector<std::string>& phrases) {
    const Device device = driver().describe(spec_with(options)).value();
    EXPECT_FALSE(device.usable);
    EXPECT_TRUE(mentions(device.reason, phrases));
    EXPECT_EQ(error_of_opening(status, options), "efa:efa_0: " + device.reason);
}

std::string detail(const OptionValues& options = {}) {
    return driver().describe(spec_with(options)).value().detail;
}

TEST(EfaMessages, DiscoveryNamesThePathInUse) {
    const ModelSetting count("DEVICES", "2");
    const std::vector<Device> devices = driver().discover();
    ASSERT_EQ(devices.size(), 2U);
    EXPECT_EQ(devices[1].name, "efa:efa_1");
    EXPECT_NE(devices[0].address, devices[1].address);
    EXPECT_EQ(devices[0].mtu, 8928U);
    EXPECT_EQ(devices[0].detail,
              library_offers_rings()
                  ? "SRD, direct rings, RDMA read and write, 32 B inline"
                  : "SRD, ibv_wr_* calls (direct rings need rdma-core 59 or later), RDMA read, 32 B inline");
    EXPECT_TRUE(mentions(detail({{"path", "verbs"}}), {"ibv_wr_*"}));
    EXPECT_TRUE(mentions(detail({{"mode", "ud"}}), {"UD with Braid's reliability", "no RDMA"}));

    EXPECT_EQ(driver().describe({.kind = "efa", .name = "EFA_1"}).value().name, "efa:efa_1");
    EXPECT_FALSE(driver().describe({.kind = "efa", .name = "efa_2"}));
}

TEST(EfaMessages, CountersNameThePathThatRan) {
    for (const bool is_forced : {false, true}) {
        const bool is_direct = library_offers_rings() && !is_forced;
        const char* seen_by_model = is_direct ? "posts_direct" : "posts_by_libefa";
        const std::uint64_t before = model_counter(seen_by_model);
        End end(0, is_forced ? OptionValues{{"path", "verbs"}} : OptionValues{});
        ASSERT_TRUE(end.send(end.connect(end), {}, 1));
        ASSERT_TRUE(poll_until({&end}, [&] { return !end.sent.empty(); }));
        EXPECT_EQ(end.counter("direct_requests"), is_direct ? 1U : 0U);
        EXPECT_EQ(end.counter("verbs_requests"), is_direct ? 0U : 1U);
        EXPECT_EQ(model_counter(seen_by_model) - before, 1U);
    }
}

TEST(EfaMessages, ALowMemlockLimit) {
    rlimit before{};
    ASSERT_EQ(getrlimit(RLIMIT_MEMLOCK, &before), 0);
    const rlimit low{.rlim_cur = 64 << 10, .rlim_max = before.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &low), 0);
    const ModelSetting limits("LIMITS", "memlock=65536");
    EXPECT_TRUE(mentions(error_of_opening(Status::out_of_memory),
                         {"efa:efa_0", "memlock limit is 64 KiB", "ulimit -l unlimited"}));
    setrlimit(RLIMIT_MEMLOCK, &before);
}

TEST(EfaMessages, APortThatIsDown) {
    const ModelSetting faults("FAULTS", "port-down");
    expect_refusal(Status::device_error, {}, {"port 1 is down", "attached"});
}

TEST(EfaMessages, AMissingDeviceNode) {
    const ModelSetting faults("FAULTS", "no-device-node");
    expect_refusal(Status::device_error, {}, {"/dev/infiniband/uverbs", "is missing", "--device"});
}

TEST(EfaMessages, AMissingCapability) {
    expect_refusal(Status::unsupported, {{"mode", "ud"}, {"rdma", "on"}},
                   {"RDMA needs +mode=srd", "leave out +rdma=on"});
    if (!library_offers_rings())
        expect_refusal(Status::unsupported, {{"path", "direct"}}, {"rdma-core 59", "leave out +path=direct"});

    const ModelSetting device("CAPS", "no-read,no-write,sub-cqs");
    expect_refusal(Status::unsupported, {{"rdma", "on"}}, {"RDMA read", "instance type"});
    expect_refusal(Status::unsupported, {{"path", "direct"}}, {"first generation", "leave out +path=direct"});
    EXPECT_TRUE(mentions(detail(), {"ibv_wr_*", "first generation", "no RDMA"}));
}

TEST(EfaMessages, TooManyLinks) {
    const ModelSetting limits("LIMITS", "qp=1");
    const End first(0);
    EXPECT_TRUE(
        mentions(error_of_opening(Status::out_of_memory), {"cannot make a queue pair", "fewer domains"}));
}

TEST(EfaMessages, AWrongOptionValue) {
    EXPECT_TRUE(mentions(error_of_opening(Status::invalid_argument, {{"mode", "rc"}}),
                         {"'mode'", "'rc'", "ud or srd"}));
    EXPECT_TRUE(
        mentions(error_of_opening(Status::invalid_argument, {{"path", ""}}), {"'path'", "direct or verbs"}));
    EXPECT_THROW(driver().describe(spec_with({{"rdma", "1"}})), Error);
}

TEST(EfaMessages, APeerThatNeverAnswersIsExplainedOnce) {
    End sender(0);
    const ModelSetting faults("FAULTS", "cut-after=0");
    const End walled_off(1);
    const Route route = sender.connect(walled_off);

    const test::LogCapture capture;
    for (int index = 0; index < 3; ++index) sender.send(route, {}, 1);
    const bool all_ended = poll_until({&sender}, [&] { return sender.sent.size() == 3; });
    const std::string log = capture.text();

    ASSERT_TRUE(all_ended);
    EXPECT_EQ(sender.counter("unreachable"), 3U);
    EXPECT_TRUE(mentions(log, {"efa:efa_0", "fe80:", "never answered", "security group", "group itself"}));
    EXPECT_EQ(std::ranges::count(log, '\n'), 1);
}

TEST(EfaMessages, EachStatusHasItsOwnCauseAndOnlyProofEndsARoute) {
    std::set<std::string_view> causes;
    std::set<int> transient;
    for (const int number : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 18, 200}) {
        const Diagnosis diagnosis = diagnose(static_cast<VendorStatus>(number));
        EXPECT_TRUE(causes.insert(diagnosis.cause).second) << number;
        EXPECT_FALSE(diagnosis.remedy.empty()) << number;
        if (diagnosis.verdict == Status::ok) transient.insert(number);
    }
    EXPECT_EQ(transient, (std::set{7, 8, 10, 12, 13, 14, 15, 200}));
}

}  // namespace
}  // namespace braid::driver::efa
