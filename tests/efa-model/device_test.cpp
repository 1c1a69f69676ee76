// Devices, limits, RDMA reads and completion channels.
#include <poll.h>
#include <sys/mman.h>

#include <utility>

#include "tests/efa-model/nic.hpp"
#include "tests/support/log.hpp"

namespace braid::test {
namespace {

using Devices = ModelTest;
using Reads = ModelTest;
using Events = ModelTest;

bool is_readable(int fd, int timeout_ms) {
    pollfd source{fd, POLLIN, 0};
    return poll(&source, 1, timeout_ms) == 1;
}

void take_event(const Nic& nic) {
    ASSERT_TRUE(is_readable(nic.channel->fd, 30'000));
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    ASSERT_EQ(ibv_get_cq_event(nic.channel, &queue, &context), 0);
    EXPECT_EQ(queue, nic.queue);
    ibv_ack_cq_events(queue, 1);
}

void deliver(Nic& sender, const Nic& receiver) {
    receiver.receive({receiver.slice(0, 8)});
    sender.send(sender.meet(receiver.card()), {sender.slice(0, 8)});
    ASSERT_EQ(sender.outcome(), 0u);
}

TEST_F(Devices, EachFabricIsItsOwnWorld) {
    Nic sender({.settings = {{"LIMITS", "timeout-ms=1"}}});
    const std::string other = std::string(getenv("EFA_MODEL_FABRIC")) + "-other";
    const Nic elsewhere({.host = 1, .settings = {{"FABRIC", other}}});
    elsewhere.receive({elsewhere.slice(0, 8)});
    sender.send(sender.meet(elsewhere.card()), {sender.slice(0, 8)});
    EXPECT_EQ(sender.outcome(), unreachable);
}

TEST_F(Devices, LimitsAreEnforcedAsTheKernelWould) {
    const NicOptions tight{.settings = {{"LIMITS", " QP = 1, ah=1, memlock=1052672 "}}};
    Nic nic(tight);
    ibv_qp_init_attr second{
        .send_cq = nic.queue, .recv_cq = nic.queue, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_UD};
    EXPECT_EQ(ibv_create_qp(nic.domain, &second), nullptr);
    EXPECT_EQ(errno, ENOMEM);

    nic.meet(nic.card());
    EXPECT_EQ(nic.create_handle(nic.card().gid), nullptr);
    EXPECT_EQ(errno, ENOMEM);
    EXPECT_EQ(nic.create_handle({}), nullptr);
    EXPECT_EQ(errno, EINVAL);

    EXPECT_EQ(ibv_reg_mr(nic.domain, nic.memory.data(), 4097, 0), nullptr);
    EXPECT_EQ(errno, ENOMEM);
    EXPECT_EQ(ibv_destroy_cq(nic.queue), EBUSY);
    EXPECT_EQ(ibv_dealloc_pd(nic.domain), EBUSY);
    EXPECT_THROW(nic.enter(IBV_QPS_INIT), std::system_error);
    EXPECT_EQ(counter("refused_commands"), 7u);
}

TEST_F(Devices, RegisteringNeedsMemoryThatAllowsIt) {
    const Nic nic;
    const Mapping page(4096);
    ASSERT_EQ(mprotect(page.data(), page.size(), PROT_READ), 0);
    EXPECT_EQ(ibv_reg_mr(nic.domain, page.data(), page.size(), IBV_ACCESS_LOCAL_WRITE), nullptr);
    EXPECT_EQ(errno, EFAULT);
    ibv_mr* read_only = ibv_reg_mr(nic.domain, page.data(), page.size(), IBV_ACCESS_REMOTE_READ);
    ASSERT_NE(read_only, nullptr);
    ibv_dereg_mr(read_only);
}

TEST_F(Devices, CapabilitiesCanBeTakenAway) {
    const Nic plain({.settings = {{"CAPS", "no-read,no-write"}}});
    efadv_device_attr offered{};
    ASSERT_EQ(efadv_query_device(plain.context, &offered, sizeof offered), 0);
    EXPECT_EQ(offered.device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ, 0u);
    EXPECT_EQ(ibv_reg_mr(plain.domain, plain.memory.data(), 8, IBV_ACCESS_REMOTE_READ), nullptr);
    EXPECT_EQ(errno, EOPNOTSUPP);

    Nic full({.host = 1});
    full.read(full.meet(plain.card()), full.slice(0, 8));
    EXPECT_EQ(full.outcome(), feature_mismatch);
}

TEST_F(Devices, APortCanBeDownAndANodeMissing) {
    const Nic nic({.settings = {{"FAULTS", "port-down"}}});
    ibv_port_attr port{};
    ASSERT_EQ(ibv_query_port(nic.context, 1, &port), 0);
    EXPECT_EQ(port.state, IBV_PORT_DOWN);
    EXPECT_EQ(open_device({.settings = {{"FAULTS", "no-device-node"}}}), nullptr);
}

TEST_F(Devices, ABadSettingIsNamedWithItsChoices) {
    const std::string message =
        log_of([&] { EXPECT_EQ(open_device({.settings = {{"CAPS", "teleport"}}}), nullptr); });
    EXPECT_NE(message.find("EFA_MODEL_CAPS: 'teleport' is not one of read, write"), std::string::npos)
        << message;
}

TEST_F(Reads, MoveManyStepsInEitherOrder) {
    constexpr std::size_t length = 1'000'000;
    for (const char* faults : {"none", "reorder=1000"}) {
        Nic reader({.settings = {{"FAULTS", faults}}});
        Nic owner({.host = 1});
        owner.meet(reader.card());
        fill_pattern(owner.bytes(3, length), 4);
        reader.read(reader.meet(owner.card()), reader.slice(5, length), 3);
        EXPECT_EQ(reader.outcome(), 0u);
        EXPECT_TRUE(has_pattern(reader.bytes(5, length), 4));
        EXPECT_TRUE(is_zero(reader.bytes(5 + length, 100)));
        EXPECT_FALSE(owner.has_completion());
    }
    EXPECT_EQ(counter("rdma_reads"), 2u);
    EXPECT_EQ(counter("rdma_read_bytes"), 2 * length);
}

TEST_F(Reads, NeedAHandleTheKeyTheBoundsAndTheRight) {
    Nic reader;
    Nic owner({.host = 1});
    Peer peer = reader.meet(owner.card());
    const auto outcome_of_read = [&](std::uint32_t key, std::uint64_t offset) {
        peer.remote_key = key;
        reader.read(peer, reader.slice(0, 8), offset);
        return reader.outcome();
    };
    const std::uint32_t key = owner.region->rkey;
    EXPECT_EQ(outcome_of_read(key, 0), unknown_peer);
    owner.meet(reader.card());
    EXPECT_EQ(outcome_of_read(key, owner.memory.size() - 8), 0u);
    EXPECT_EQ(outcome_of_read(key, owner.memory.size() - 7), bad_remote_key);
    EXPECT_EQ(outcome_of_read(key, -1), bad_remote_key);
    EXPECT_EQ(outcome_of_read(owner.region->lkey, 0), bad_remote_key);

    ibv_mr* unreadable = ibv_reg_mr(owner.domain, owner.memory.data(), 8, IBV_ACCESS_LOCAL_WRITE);
    EXPECT_EQ(outcome_of_read(unreadable->rkey, 0), bad_remote_key);
    ibv_dereg_mr(unreadable);

    ibv_mr* revoked = ibv_reg_mr(owner.domain, owner.memory.data(), 8, IBV_ACCESS_REMOTE_READ);
    const std::uint32_t revoked_key = revoked->rkey;
    EXPECT_EQ(outcome_of_read(revoked_key, 0), 0u);
    ibv_dereg_mr(revoked);
    EXPECT_EQ(outcome_of_read(revoked_key, 0), bad_remote_key);
}

TEST_F(Events, ComeOncePerArming) {
    Nic sender;
    const Nic sleeper({.host = 1, .channel = true});
    deliver(sender, sleeper);
    EXPECT_FALSE(is_readable(sleeper.channel->fd, 30));

    // Arming with a completion unread raises the event at once.
    ASSERT_EQ(ibv_req_notify_cq(sleeper.queue, 0), 0);
    take_event(sleeper);
    deliver(sender, sleeper);
    EXPECT_FALSE(is_readable(sleeper.channel->fd, 30));

    sleeper.next();
    sleeper.next();
    ASSERT_EQ(ibv_req_notify_cq(sleeper.queue, 0), 0);
    EXPECT_FALSE(is_readable(sleeper.channel->fd, 30));
    deliver(sender, sleeper);
    take_event(sleeper);
    EXPECT_EQ(counter("interrupts"), 2u);
}

TEST_F(Events, PollingDoesNotDisarm) {
    Nic sender;
    const Nic sleeper({.host = 1, .channel = true});
    deliver(sender, sleeper);
    ASSERT_EQ(ibv_req_notify_cq(sleeper.queue, 0), 0);
    sleeper.next();
    deliver(sender, sleeper);
    take_event(sleeper);
}

TEST_F(Events, UnreadOnesGoWithTheirQueue) {
    Nic sender;
    Nic sleeper({.host = 1, .channel = true});
    ASSERT_EQ(ibv_req_notify_cq(sleeper.queue, 0), 0);
    deliver(sender, sleeper);
    ASSERT_TRUE(is_readable(sleeper.channel->fd, 30'000));
    ASSERT_EQ(ibv_destroy_qp(std::exchange(sleeper.queue_pair, nullptr)), 0);
    ASSERT_EQ(ibv_destroy_cq(std::exchange(sleeper.queue, nullptr)), 0);
    EXPECT_FALSE(is_readable(sleeper.channel->fd, 0));
}

}  // namespace
}  // namespace braid::test
