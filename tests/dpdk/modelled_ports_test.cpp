// Whole endpoints on the port model, with a udp peer. Runs under `netns --mtu 9000 --no-offload`.

#include <rte_mbuf_core.h>

#include <thread>

#include "tests/dpdk/port_model.hpp"
#include "tests/dpdk/reset_event.hpp"
#include "tests/support/endpoints.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/shell.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

/// An address that the kernel does not have, as on a port that it has given up.
const std::string own_port = modelled_device + "+ip=10.77.0.99/24+mtu=9000";
constexpr std::size_t message_size = 60'000;

void open_endpoint(const std::string& devices) {
    const LoneEndpoint opened(domain_on(devices));
}

void expect_refusal(const std::string& devices, const std::string& part,
                    Status status = Status::device_error) {
    EXPECT_TRUE(is_refused([&] { open_endpoint(devices); }, status, part));
}

/// Sends messages to the peer, which returns them. `meanwhile` runs while they are under way.
void echo(Node& node, const std::function<void()>& meanwhile = [] {}) {
    constexpr std::size_t count = 20;
    std::vector<Buffer> sent;
    std::vector<Buffer> returned(count, Buffer(message_size));
    sent.reserve(count);
    node.host.tell(1, count);
    for (std::size_t i = 0; i < count; ++i) {
        node.post_receive(returned[i]);
        node.post_send(1, sent.emplace_back(pattern(message_size, i)));
    }
    node.complete(2);
    meanwhile();
    node.complete(2 * count - 2);
    for (std::size_t i = 0; i < count; ++i) ASSERT_TRUE(has_pattern(returned[i], i)) << "message " << i;
    node.host.await(1);
}

void serve_echoes(Host& host) {
    Node node(host);
    while (const auto count = host.hear<std::size_t>(0)) {
        for (std::size_t i = 0; i < count; ++i) {
            node.receive_pattern(message_size, i);
            node.send_pattern(0, message_size, i);
        }
        host.notify(0);
    }
}

void with_peer(Pmd pmd, const std::string& devices, const std::function<void(Node&, PortModel&)>& body) {
    const auto run = [&](Host& host) {
        PortModel& model = plug_in(pmd);
        Node node(host, {}, domain_on(devices));
        body(node, model);
        host.tell(1, std::size_t{0});
        EXPECT_EQ(model.bursts_while_stopped, 0U);
    };
    run_hosts({run, serve_echoes});
}

void alone(Pmd pmd, const std::function<void(PortModel&)>& body) {
    run_hosts(1, [&](Host&) { body(plug_in(pmd)); });
}

TEST(ModelledPort, DataThatThePortVouchesForNeedsNoChecksum) {
    control("offload on");
    with_peer(Pmd::ice, own_port, [](Node& node, PortModel& model) {
        const Buffer greeting(8);
        node.post_send(1, greeting, {.tag = 1});
        node.until([&] { return counter(node, "dropped_checksum") > 0; });
        model.checksum_flag = RTE_MBUF_F_RX_L4_CKSUM_NONE;
        node.complete();
    });
    control("offload off");
}

TEST(ModelledEna, ItsWatchdogResetsItAndNoMessageIsLost) {
    with_peer(Pmd::ena, own_port, [](Node& node, PortModel& model) {
        EXPECT_EQ(model.mtu, 9000U);
        echo(node);
        const std::uint64_t idle_mbufs = counter(node, "mbufs_in_use");

        echo(node, [&] { model.hangs = true; });
        node.until([&] { return counter(node, "port_resets") == 1; });
        EXPECT_EQ(model.mtu, 9000U);

        model.failing_resets = 1;
        echo(node, [&] { model.hangs = true; });
        node.until([&] { return counter(node, "port_resets") == 2; });
        node.until([&] { return counter(node, "mbufs_in_use") <= idle_mbufs; });
    });
}

TEST(ModelledEna, WithoutLinkEventsItsLinkCountsAsUp) {
    alone(Pmd::ena, [](PortModel& model) {
        model.has_link_events = false;
        open_endpoint(own_port + "+link_wait=1");
        expect_refusal(modelled_device + "+ip=10.77.0.99/24+mtu=9001", "it refuses an MTU of 9001",
                       Status::invalid_argument);
    });
}

TEST(ModelledPort, PeersFollowAMacThatAResetChanged) {
    with_peer(Pmd::ice, own_port, [](Node& node, PortModel& model) {
        echo(node);
        model.mac_after_reset = {2, 0, 0, 0, 0, 99};
        raise_reset_event();
        node.until([&] { return counter(node, "port_resets") == 1; });
        echo(node);
    });
    shell("ip -n $RIG_NETNS_1 neighbour flush all");
}

// The endpoints take buffers from the pool while the driver empties and refills its rings.
TEST(ModelledPort, EndpointsOfOnePortTalkDuringAReset) {
    run_hosts(1, [](Host& host) {
        plug_in(Pmd::ice);
        Node sender(host, {}, domain_on(own_port));
        Node receiver(host, {}, domain_on(own_port));
        const PeerId sibling = sender.table.insert(receiver.endpoint.address());
        const Buffer message = pattern(message_size, 1);
        for (std::uint64_t resets = 1; resets <= 3; ++resets) {
            raise_reset_event();
            while (counter(sender, "port_resets") < resets) {
                sender.post([&] { return sender.endpoint.send(sibling, message); });
                receiver.receive_pattern(message_size, 1);
                sender.complete();
            }
        }
        receiver.until([&] {
            sender.expect_silence();
            return counter(sender, "mbufs_in_use") == 0;
        });
    });
}

TEST(ModelledPort, AFullRingAsksNothingOfTheFirmware) {
    with_peer(Pmd::ice, own_port, [](Node& node, PortModel& model) {
        echo(node, [&] {
            model.ring_is_full = true;
            const std::jthread later([&] {
                while (model.refused_bursts < 100) std::this_thread::sleep_for(1ms);
                model.ring_is_full = false;
            });
            node.until([&] { return !model.ring_is_full; });
        });
        EXPECT_EQ(model.link_queries_by_the_program, 0U);
        EXPECT_EQ(counter(node, "send_errors"), 0U);

        // A ring that fills because the link is down must not hold the sender back.
        echo(node, [&] {
            model.has_link = false;
            model.ring_is_full = true;
            node.until([&] { return counter(node, "send_errors") > 0; });
            model.ring_is_full = false;
            model.has_link = true;
        });
    });
}

TEST(ModelledPort, OpeningWaitsForTheLink) {
    alone(Pmd::ena, [](PortModel& model) {
        model.has_link = false;
        expect_refusal(own_port + "+link_wait=1", "its link is still down after 1 s");
        open_endpoint(own_port + "+link_wait=0");

        const std::jthread cable([&, before = model.link_queries.load()] {
            while (model.link_queries < before + 3) std::this_thread::sleep_for(1ms);
            model.has_link = true;
        });
        open_endpoint(own_port);
        EXPECT_TRUE(model.has_link);
    });
}

TEST(ModelledPort, DriverArgumentsReachBothWaysOfProbing) {
    alone(Pmd::ena, [](PortModel& model) {
        open_endpoint(own_port + "+ PMD.LLQ_Policy = 0 +pmd.file=/Some/Path");
        EXPECT_EQ(model.allowed_at_start, "0000:7f:1f.7,file=/Some/Path,llq_policy=0");
        EXPECT_EQ(model.driver_arguments, "file=/Some/Path,llq_policy=0");
    });
}

TEST(ModelledMlx5, TheKernelKeepsItsTrafficAndItsMtu) {
    with_peer(Pmd::mlx5, "dpdk+mtu=1400", [](Node& node, PortModel& model) {
        ASSERT_EQ(node.endpoint.statistics().links.at(0).device, modelled_device);
        echo(node);
        EXPECT_EQ(model.mtu, 9000U);

        shell(
            "ip netns exec $RIG_NETNS_1 bash -c 'for port in 22 53; do echo >/dev/udp/10.77.0.1/$port; "
            "done'");
        echo(node, raise_reset_event);
        node.until([&] { return counter(node, "port_resets") == 1; });
        echo(node);
        EXPECT_EQ(counter(node, "foreign_frames"), 0U);
    });
}

TEST(ModelledMlx5, EachEndpointHasOneFlowRule) {
    alone(Pmd::mlx5, [](PortModel& model) {
        model.max_flows = 2;
        {
            Domain domain = domain_on(modelled_device);
            AddressTable table(domain);
            CompletionQueue queue(domain);
            const Endpoint first(table, queue);
            open_endpoint(modelled_device);
            EXPECT_EQ(model.flows, 1U);

            const Endpoint second(table, queue);
            EXPECT_THROW(Endpoint(table, queue), Error);
            expect_refusal(modelled_device, "cannot make a flow rule for UDP port");
        }
        EXPECT_EQ(model.flows, 0U);

        model.can_isolate = false;
        expect_refusal(modelled_device, "it would take the kernel's traffic");
    });
}

}  // namespace
}  // namespace braid::test
