// Devices that are killed and healed while they are in use.
#include <poll.h>

#include "tests/efa-model/nic.hpp"
#include "tests/support/efa_model.hpp"
#include "tests/support/hosts.hpp"

namespace braid::test {
namespace {

using Health = ModelTest;

NicOptions impatient(int host) {
    return {.host = host, .settings = {{"LIMITS", "timeout-ms=1"}}};
}

bool has_event(const Nic& nic, int timeout_ms = 0) {
    pollfd source{nic.context->async_fd, POLLIN, 0};
    return poll(&source, 1, timeout_ms) == 1;
}

ibv_async_event next_event(const Nic& nic) {
    ibv_async_event event{};
    if (!has_event(nic, 30'000) || ibv_get_async_event(nic.context, &event) != 0) {
        throw std::runtime_error("no asynchronous event came");
    }
    ibv_ack_async_event(&event);
    return event;
}

ibv_port_state port_state(const Nic& nic) {
    ibv_port_attr port{};
    EXPECT_EQ(ibv_query_port(nic.context, 1, &port), 0);
    return port.state;
}

std::uint32_t outcome_of_read(const Nic& nic, const Peer& from) {
    nic.read(from, nic.slice(0, 8));
    return nic.outcome();
}

TEST_F(Health, ACutOrDownDevicePassesNothingUntilItHeals) {
    for (const char* state : {"cut", "down"}) {
        Nic healthy(impatient(0));
        Nic failing(impatient(1));
        const Peer to_failing = healthy.meet(failing.card());
        const Peer to_healthy = failing.meet(healthy.card());
        ASSERT_EQ(outcome_of_read(healthy, to_failing), 0u);
        const std::uint64_t moved = counter("rdma_read_bytes");

        ASSERT_EQ(set_model_device(1, state), 0);
        for (int i = 0; i < 10; ++i) {
            EXPECT_EQ(outcome_of_read(healthy, to_failing), unresponsive);
            EXPECT_EQ(outcome_of_read(failing, to_healthy), unreachable);
        }
        EXPECT_EQ(counter("rdma_read_bytes"), moved);
        const bool is_down = state == std::string("down");
        EXPECT_EQ(port_state(failing), is_down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE);

        ASSERT_EQ(set_model_device(1, "up"), 0);
        EXPECT_EQ(outcome_of_read(healthy, to_failing), 0u);
        EXPECT_EQ(outcome_of_read(failing, to_healthy), 0u);
        EXPECT_EQ(has_event(failing), is_down);
        EXPECT_FALSE(has_event(healthy));
    }
}

TEST_F(Health, SomeOfWhatWasInFlightArrives) {
    static constexpr std::uint32_t count = 40;
    const auto sender = [](Host& host) {
        Nic nic(impatient(0));
        const Peer peer = nic.meet(host.hear<Card>(1));
        for (std::uint32_t i = 0; i < count; ++i) nic.send(peer, {nic.slice(0, 8)});
        // Each send is refused for want of a receive, and stays in flight.
        await_counter("posts_by_libefa", count);
        await_counter("rnr_retries", counter("rnr_retries") + count);
        host.notify(1);
        std::uint32_t timeouts = 0;
        for (std::uint32_t i = 0; i < count; ++i) timeouts += nic.outcome() == unresponsive;
        // It may have been stopped in the middle of one delivery.
        EXPECT_GE(timeouts, count - 1);
        host.notify(1);
    };
    const auto receiver = [](Host& host) {
        const Nic nic({.host = 1});
        host.tell(0, nic.card());
        host.await(0);
        host.stop(0);
        for (std::uint32_t i = 0; i < count; ++i) nic.receive({nic.slice(0, 8)});
        ASSERT_EQ(set_model_device(1, "cut"), 0);
        host.resume(0);
        host.await(0);
        EXPECT_GT(counter("receives"), 1u);
        EXPECT_LT(counter("receives"), count);
    };
    run_hosts({sender, receiver});
}

TEST_F(Health, EveryProcessOfTheHostGetsThePortEventsInOrder) {
    run_hosts(3, [](Host& host) {
        const Nic nic({.host = host.index() == 0 ? 0 : 1});
        host.barrier();
        if (host.index() == 0) {
            for (const char* state : {"down", "down", "up", "cut", "up", "down"}) set_model_device(1, state);
            set_model_device(1, "up", 1);
            return;
        }
        for (const ibv_event_type type : {IBV_EVENT_PORT_ERR, IBV_EVENT_PORT_ACTIVE, IBV_EVENT_PORT_ERR}) {
            const ibv_async_event event = next_event(nic);
            EXPECT_EQ(event.event_type, type);
            EXPECT_EQ(event.element.port_num, 1);
        }
        host.await_exit(0);
        EXPECT_EQ(port_state(nic), IBV_PORT_DOWN);
        EXPECT_FALSE(has_event(nic));
    });
}

TEST_F(Health, AFatalErrorEndsTheOpenDeviceForGood) {
    Nic healthy(impatient(0));
    Nic dead(impatient(1));
    const Peer to_dead = healthy.meet(dead.card());
    const Peer to_healthy = dead.meet(healthy.card());
    dead.receive({dead.slice(0, 8)});
    ASSERT_EQ(set_model_device(1, "fatal"), 0);
    EXPECT_EQ(next_event(dead).event_type, IBV_EVENT_DEVICE_FATAL);
    EXPECT_EQ(outcome_of_read(healthy, to_dead), unreachable);
    EXPECT_EQ(open_device({.host = 1}), nullptr);

    ASSERT_EQ(set_model_device(1, "up"), 0);
    dead.read(to_healthy, dead.slice(0, 8));
    await_counter("posts_by_libefa", 2);
    healthy.send(to_dead, {});
    EXPECT_EQ(healthy.outcome(), bad_queue_pair);
    EXPECT_FALSE(dead.has_completion());
    EXPECT_FALSE(has_event(dead));
    EXPECT_EQ(ibv_reg_mr(dead.domain, dead.memory.data(), 8, 0), nullptr);
    EXPECT_EQ(errno, EIO);

    Nic reopened({.host = 1});
    EXPECT_EQ(outcome_of_read(reopened, reopened.meet(healthy.card())), 0u);
}

TEST_F(Health, BadArgumentsAreRefused) {
    EXPECT_EQ(set_model_device(0, "sideways"), EINVAL);
    EXPECT_EQ(set_model_device(0, nullptr), EINVAL);
    EXPECT_EQ(set_model_device(1024, "up"), EINVAL);
    EXPECT_EQ(set_model_device(0, "up", 32), EINVAL);
}

}  // namespace
}  // namespace braid::test
