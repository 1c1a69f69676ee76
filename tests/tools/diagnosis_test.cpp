// The diagnoses of braid ping that need hardware to arise.
#include <gtest/gtest.h>

#include "tests/support/endpoints.hpp"
#include "tools/ping/diagnose.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

std::string cause_of_silence(const ProbeRail& rail,
                             const std::map<std::string, std::uint64_t>& counters = {}) {
    const tools::ping::Report report{.rails = {{rail}},
                                     .links = {{.device = rail.device, .driver = counters}}};
    return tools::ping::diagnose(report, {}, 0s).at(0).cause;
}

TEST(Diagnosis, SilenceOnANicIsBlamedOnWhatItsDeviceKnows) {
    const ProbeRail verbs{.device = "verbs:mlx5_0", .remote = "verbs:01"};
    EXPECT_EQ(cause_of_silence(verbs), "gid");
    EXPECT_EQ(cause_of_silence({verbs.device, verbs.remote, Status::unreachable}), "gid");

    const ProbeRail efa{.device = "efa:efa_0", .remote = "efa:fe80"};
    EXPECT_EQ(cause_of_silence(efa), "security_group");
    EXPECT_EQ(cause_of_silence(efa, {{"unresponsive", 1}}), "unresponsive");
    EXPECT_EQ(cause_of_silence(efa, {{"receiver_not_ready", 1}}), "not_polling");
    EXPECT_EQ(cause_of_silence({efa.device, efa.remote, Status::device_error}), "device");
}

TEST(Diagnosis, APeerThatAnswersOverTheNetworkIsPollingThoughShmIsSilent) {
    tools::ping::Rail network{{.device = "udp:lo", .mtu = 1472}};
    network.measured = {{.sent = 1, .round_trips_us = {1}, .mtu = 1472}};
    const tools::ping::Rail local{{.device = "shm", .remote = "shm:01"}};
    const auto findings = tools::ping::diagnose({.answer = ProbeAnswer{}, .rails = {network, local}}, {}, 0s);
    ASSERT_EQ(findings.size(), 1U);
    EXPECT_EQ(findings[0].cause, "shm_fallback");
    EXPECT_EQ(cause_of_silence(local), "not_polling");
}

TEST(Diagnosis, TheKernelIsNotAskedAboutANicThatDpdkOwns) {
    const LoneEndpoint answerer(domain_on("udp:lo"));  // Where an ICMP probe would go.
    const std::string port = ip_and_port(answerer.endpoint.address());
    for (const char* device : {"dpdk:0000:00:06.0", "dpdk:af_xdp:wire0", "dpdk:memif:pair"}) {
        const tools::ping::Report report{.rails = {{{.device = device, .remote = port}}}};
        const tools::ping::Finding finding = tools::ping::diagnose(report, {}, 0s).at(0);
        EXPECT_EQ(finding.cause, "firewall");
        EXPECT_NE(finding.what.find(device), std::string::npos) << finding.what;
        EXPECT_EQ(cause_of_silence({device, port}, {{"dropped_unresolved", 1}}), "no_host");
        EXPECT_EQ(cause_of_silence({device, port, Status::unreachable}), "no_route");
    }
}

TEST(Diagnosis, APathThatFallsSilentInTheSearchForItsMtuIsAFinding) {
    tools::ping::Rail rail{{.device = "udp:lo", .mtu = 1472}};
    rail.measured = {{.sent = 1, .round_trips_us = {1}, .mtu = 1472},
                     {.sent = 1, .round_trips_us = {1}, .fell_silent = true}};
    const auto findings = tools::ping::diagnose({.answer = ProbeAnswer{}, .rails = {rail}}, {}, 0s);
    ASSERT_EQ(findings.size(), 1U);
    EXPECT_EQ(findings[0].cause, "bad_path");
    EXPECT_NE(findings[0].what.find("path 1 of udp:lo"), std::string::npos) << findings[0].what;
}

}  // namespace
}  // namespace braid::test
