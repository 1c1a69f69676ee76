// <braid/probe.hpp>, and the diagnoses of braid ping that need hardware to arise.
#include <gtest/gtest.h>

#include <thread>

#include <braid/braid.hpp>

#include "tools/ping/diagnose.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

constexpr Timeout long_enough = 60s;
constexpr const char* loopback = "udp:lo+paths=2+mtu=1500";

/// An endpoint whose progress thread answers probes.
struct Answerer {
    Domain domain{Settings{.devices = loopback, .job_key = "ours"}};
    AddressTable peers{domain};
    CompletionQueue queue{domain};
    Endpoint endpoint{peers, queue};
};

TEST(Probe, AnAnswerIsNoLargerThanItsQuestionAndLeavesNothingBehind) {
    for (const char* key : {"ours", "theirs"}) {
        Answerer answerer;
        const bool is_member = key == std::string("ours");
        Prober prober(answerer.endpoint.address(), {.devices = loopback, .job_key = key});
        for (const std::uint32_t size : {min_probe_size, 1472U}) {
            const std::uint64_t before = prober.statistics()[0].bytes_received;
            ASSERT_EQ(prober.send({.path = 1, .size = size, .label = 42}), Status::ok);
            const ProbeAnswer answer = prober.receive(long_enough).value();
            EXPECT_EQ(answer.probe.label, 42U);
            EXPECT_EQ(answer.status, is_member ? Status::ok : Status::job_key_mismatch);
            EXPECT_TRUE(answer.address == (is_member ? answerer.endpoint.address() : Address()));
            EXPECT_EQ(prober.statistics()[0].bytes_received - before, is_member ? size : 72);
        }
        EXPECT_FALSE(prober.receive(0s));

        const Statistics held = answerer.endpoint.statistics();
        EXPECT_EQ(held.links[0].packets_sent, 2U);
        EXPECT_EQ(held.peers + held.packets_in_flight + held.buffer_bytes, 0U);
        EXPECT_EQ(answerer.queue.wait(0s), Status::timed_out);
    }
}

TEST(Probe, AnEndpointThatLingersSaysThatItIsClosing) {
    Answerer answerer;
    Prober prober(answerer.endpoint.address(), {.devices = loopback, .job_key = "ours"});
    Domain unpolled({.devices = loopback, .progress = Progress::manual, .job_key = "ours"});
    AddressTable table(unpolled);
    CompletionQueue queue(unpolled);
    Endpoint slow(table, queue);
    ASSERT_EQ(answerer.endpoint.inject(answerer.peers.insert(slow.address()), {}), Status::ok);
    const std::jthread closer([&] { answerer.endpoint.close(long_enough); });

    Status status = Status::ok;
    while (status == Status::ok && prober.send({}) == Status::ok)
        status = prober.receive(long_enough).value().status;
    EXPECT_EQ(status, Status::peer_closed);
    EXPECT_EQ(slow.receive(Bytes()), Status::ok);
    EXPECT_EQ(queue.next(long_enough).status, Status::ok);
    slow.close();
}

TEST(Probe, WhatCannotBeSentIsRefused) {
    EXPECT_THROW(Prober(Address(), {.devices = loopback}), Error);

    const Answerer answerer;
    Prober prober(answerer.endpoint.address(), {.devices = "udp:lo+paths=2", .job_key = "ours"});
    EXPECT_EQ(prober.send({.rail = 1}), Status::invalid_argument);
    EXPECT_EQ(prober.send({.path = 2}), Status::invalid_argument);
    EXPECT_EQ(prober.send({.size = min_probe_size - 1}), Status::invalid_argument);
    ASSERT_EQ(prober.send({}), Status::ok);
    ASSERT_TRUE(prober.receive(long_enough));
    EXPECT_EQ(prober.send({.size = 1473}), Status::too_large) << "the peer's limit is known by now";

    Prober linkless(answerer.endpoint.address(), {.devices = "shm"});
    EXPECT_EQ(linkless.send({}), Status::unreachable);
}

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
    const Answerer answerer;  // Where an ICMP probe would go.
    const std::string address = answerer.endpoint.address().to_string();
    const std::string port = address.substr(0, address.find('/'));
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
