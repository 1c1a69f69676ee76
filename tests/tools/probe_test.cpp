// <braid/probe.hpp>.
#include <gtest/gtest.h>

#include <thread>

#include <braid/braid.hpp>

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

}  // namespace
}  // namespace braid::test
