// Sends over SRD and UD, and their faults.
#include <algorithm>
#include <numeric>

#include "tests/efa-model/nic.hpp"

namespace braid::test {
namespace {

using Messages = ModelTest;
using Faults = ModelTest;

constexpr std::size_t routing_header = 40;

/// The order in which 50 numbered messages arrive.
std::vector<std::uint32_t> arrival_order(const std::string& faults) {
    constexpr std::uint32_t count = 50;
    Nic sender({.settings = {{"FAULTS", faults}, {"SEED", "3"}}});
    Nic receiver({.host = 1});
    const Peer peer = sender.meet(receiver.card());
    for (std::uint32_t i = 0; i < count; ++i) receiver.receive({receiver.slice(0, 8)});
    ibv_qp_ex* batch = sender.start();
    for (std::uint32_t i = 0; i < count; ++i) {
        ibv_wr_send_imm(batch, i);
        ibv_wr_set_sge_list(batch, 0, nullptr);
        ibv_wr_set_ud_addr(batch, peer.handle, peer.queue_pair, peer.queue_key);
    }
    sender.finish(peer);
    std::vector<std::uint32_t> order(count);
    for (std::uint32_t& number : order) number = receiver.next().imm_data;
    for (std::uint32_t i = 0; i < count; ++i) EXPECT_EQ(sender.outcome(), 0u);
    return order;
}

/// Which of 60 datagrams arrive.
std::vector<std::uint32_t> survivors(const std::string& seed) {
    constexpr std::uint32_t count = 60;
    Nic sender({.settings = {{"FAULTS", "loss=300"}, {"SEED", seed}}, .datagram = true});
    Nic receiver({.host = 1, .datagram = true});
    const Peer peer = sender.meet(receiver.card());
    std::vector<std::uint32_t> arrived;
    for (std::uint32_t i = 0; i < count; ++i) receiver.receive({receiver.slice(0, 64)});
    for (std::uint32_t i = 0; i < count; ++i) {
        sender.send(peer, {sender.slice(0, 8)});
        EXPECT_EQ(sender.outcome(), 0u);
        if (receiver.has_completion()) arrived.push_back(i);
    }
    return arrived;
}

TEST_F(Messages, GatherAndScatterTheLargestMessage) {
    Nic sender;
    Nic receiver({.host = 1});
    const Peer back = receiver.meet(sender.card());
    fill_pattern(sender.bytes(0, 100), 1);
    fill_pattern(sender.bytes(4096, 8828), 1, 100);
    receiver.receive({receiver.slice(0, 5000), receiver.slice(8192, 5000)}, 7);
    sender.send(sender.meet(receiver.card()), {sender.slice(0, 100), sender.slice(4096, 8828)}, 9);

    const ibv_wc arrival = receiver.next();
    efadv_ah_attr handle{};
    ASSERT_EQ(efadv_query_ah(back.handle, &handle, sizeof handle), 0);
    EXPECT_EQ(arrival.status, IBV_WC_SUCCESS);
    EXPECT_EQ(arrival.wr_id, 7u);
    EXPECT_EQ(arrival.byte_len, 8928u);
    EXPECT_EQ(arrival.slid, handle.ahn);
    EXPECT_TRUE(has_pattern(receiver.bytes(0, 5000), 1));
    EXPECT_TRUE(has_pattern(receiver.bytes(8192, 3928), 1, 5000));
    EXPECT_EQ(sender.next().wr_id, 9u);
    EXPECT_EQ(counter("srd_sends"), 1u);
    EXPECT_EQ(counter("gathered_sends"), 1u);
    EXPECT_EQ(counter("send_bytes"), 8928u);
    EXPECT_EQ(counter("posts_by_libefa"), 1u);
    EXPECT_EQ(counter("posts_direct"), 0u);
}

TEST_F(Messages, InlineDataFromAnUnknownSender) {
    Nic sender;
    Nic receiver({.host = 1});
    const Peer peer = sender.meet(receiver.card());
    Buffer unregistered = pattern(32, 2);
    receiver.receive({receiver.slice(0, 32)});
    ibv_qp_ex* post = sender.start();
    ibv_wr_send_imm(post, 0xabcdef01);
    ibv_wr_set_inline_data(post, unregistered.data(), unregistered.size());
    sender.finish(peer);

    const ibv_wc arrival = receiver.next();
    EXPECT_EQ(arrival.slid, 0xffff);
    EXPECT_EQ(arrival.imm_data, 0xabcdef01);
    EXPECT_TRUE(has_pattern(receiver.bytes(0, 32), 2));
    EXPECT_EQ(sender.outcome(), 0u);
    EXPECT_EQ(counter("inline_sends"), 1u);
    EXPECT_EQ(counter("gathered_sends"), 0u);
}

TEST_F(Messages, RingsWrapWithAndWithoutSubQueuesAndTheTrap) {
    for (const auto& [name, value] :
         {std::pair{"CAPS", "sub-cqs"}, {"CAPS", "wide-ids"}, {"DOORBELLS", "no-trap"}}) {
        Nic nic({.settings = {{name, value}}, .depth = 32, .completions = 64});
        const Peer self = nic.meet(nic.card());
        for (std::uint64_t i = 0; i < 200; ++i) {
            const std::uint64_t id = i << 50 | i;
            fill_pattern(nic.bytes(0, 64), i);
            nic.receive({nic.slice(64, 64)}, id);
            nic.send(self, {nic.slice(0, 64)}, id);
            ASSERT_EQ(nic.next().wr_id, id) << value;
            ASSERT_EQ(nic.next().wr_id, id) << value;
            ASSERT_TRUE(has_pattern(nic.bytes(64, 64), i)) << value;
        }
    }
    EXPECT_EQ(counter("posts_unobserved"), 200u);
}

TEST_F(Messages, RemoteErrorsLeaveTheQueuePairUsable) {
    Nic sender({.rnr_retry = 2});
    Nic receiver({.host = 1});
    const Peer peer = sender.meet(receiver.card());
    const auto outcome_of_send = [&](const Peer& to, std::size_t length) {
        sender.send(to, {sender.slice(0, length)});
        return sender.outcome();
    };
    EXPECT_EQ(outcome_of_send(peer, 8), not_ready);
    EXPECT_EQ(counter("rnr_retries"), 2u);

    Peer wrong = peer;
    ++wrong.queue_pair;
    EXPECT_EQ(outcome_of_send(wrong, 8), bad_queue_pair);
    wrong = peer;
    ++wrong.queue_key;
    EXPECT_EQ(outcome_of_send(wrong, 8), bad_queue_pair);

    receiver.receive({receiver.slice(0, 8)});
    EXPECT_EQ(outcome_of_send(peer, 9), receive_too_short);
    EXPECT_EQ(receiver.outcome(), bad_length);
    EXPECT_TRUE(is_zero(receiver.bytes(0, 16)));

    receiver.receive({receiver.slice(0, 8)});
    EXPECT_EQ(outcome_of_send(peer, 8), 0u);
}

TEST_F(Messages, SevenRetriesMeansForEverAndBuffersAreReadLate) {
    Nic sender;
    Nic receiver({.host = 1});
    sender.send(sender.meet(receiver.card()), {sender.slice(0, 64)});
    await_counter("rnr_retries", 10);
    fill_pattern(sender.bytes(0, 64), 5);
    receiver.receive({receiver.slice(0, 64)});
    EXPECT_EQ(sender.outcome(), 0u);
    EXPECT_TRUE(has_pattern(receiver.bytes(0, 64), 5));
}

TEST_F(Messages, DestroyingAnAddressHandleFailsItsSends) {
    Nic sender;
    Nic receiver({.host = 1});
    const Peer peer = sender.meet(receiver.card());
    sender.send(peer, {sender.slice(0, 8)});
    sender.forget(peer);
    EXPECT_EQ(sender.outcome(), bad_address_handle);
}

TEST_F(Messages, TheErrorStateFlushesBothQueues) {
    Nic nic;
    Nic deaf({.host = 1});
    nic.receive({nic.slice(0, 8)}, 1);
    nic.send(nic.meet(deaf.card()), {nic.slice(0, 8)}, 2);
    nic.enter(IBV_QPS_ERR);
    const ibv_wc first = nic.next();
    const ibv_wc second = nic.next();
    EXPECT_EQ(first.status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(second.status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(first.wr_id + second.wr_id, 3u);

    for (const ibv_qp_state state : {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) nic.enter(state);
    nic.receive({nic.slice(0, 8)});
    nic.send(nic.meet(nic.card()), {nic.slice(8, 8)});
    EXPECT_EQ(nic.outcome(), 0u);
    EXPECT_EQ(nic.outcome(), 0u);
}

TEST_F(Messages, DatagramsHaveAPrefixAndVanishWithoutAReceive) {
    Nic sender({.datagram = true});
    Nic receiver({.host = 1, .datagram = true});
    const Peer peer = sender.meet(receiver.card());
    sender.send(peer, {sender.slice(0, 100)});
    EXPECT_EQ(sender.outcome(), 0u);
    EXPECT_EQ(counter("ud_drops"), 1u);

    fill_pattern(sender.bytes(0, 100), 3);
    receiver.receive({receiver.slice(0, routing_header + 100)});
    sender.send(peer, {sender.slice(0, 100)});
    const ibv_wc arrival = receiver.next();
    EXPECT_EQ(arrival.byte_len, routing_header + 100);
    EXPECT_EQ(arrival.wc_flags & IBV_WC_GRH, 0u);
    EXPECT_TRUE(has_pattern(receiver.bytes(routing_header, 100), 3));
}

TEST_F(Faults, ReorderingLosesNothingAndNeedsAskingFor) {
    std::vector<std::uint32_t> in_order(50);
    std::iota(in_order.begin(), in_order.end(), 0);
    EXPECT_EQ(arrival_order("none"), in_order);
    const auto shuffled = arrival_order("reorder=500,late=500,rnr=200");
    EXPECT_NE(shuffled, in_order);
    EXPECT_TRUE(std::ranges::is_permutation(shuffled, in_order));
    for (const char* name : {"reordered", "late_completions", "rnr_retries"})
        EXPECT_GT(counter(name), 0u) << name;
}

TEST_F(Faults, TheSeedDecidesWhichDatagramsAreLost) {
    const auto arrived = survivors("1");
    EXPECT_EQ(counter("ud_drops"), 60 - arrived.size());
    EXPECT_GT(arrived.size(), 30u);
    EXPECT_LT(arrived.size(), 55u);
    EXPECT_EQ(survivors("1"), arrived);
    EXPECT_NE(survivors("2"), arrived);
}

TEST_F(Faults, ATimeoutLeavesItOpenWhetherTheMessageArrived) {
    Nic sender({.settings = {{"FAULTS", "unresponsive=1000"}, {"LIMITS", "timeout-ms=1"}}});
    Nic receiver({.host = 1});
    const Peer peer = sender.meet(receiver.card());
    for (int i = 0; i < 30; ++i) {
        receiver.receive({receiver.slice(0, 8)});
        sender.send(peer, {sender.slice(0, 8)});
        ASSERT_EQ(sender.outcome(), unresponsive);
    }
    EXPECT_GT(counter("receives"), 0u);
    EXPECT_LT(counter("receives"), 30u);
}

TEST_F(Faults, ACutHostIsUnresponsiveAndAnAbsentOneUnreachable) {
    const std::pair<std::string, std::string> impatient{"LIMITS", "timeout-ms=1"};
    Nic healthy({.settings = {impatient}});
    Nic failing({.host = 1, .settings = {impatient, {"FAULTS", "cut-after=1"}}});
    const Peer to_failing = healthy.meet(failing.card());
    const Peer to_healthy = failing.meet(healthy.card());
    healthy.read(to_failing, healthy.slice(0, 8));
    EXPECT_EQ(healthy.outcome(), 0u);
    failing.read(to_healthy, failing.slice(0, 8));
    EXPECT_EQ(failing.outcome(), 0u);

    failing.read(to_healthy, failing.slice(0, 8));
    EXPECT_EQ(failing.outcome(), unresponsive);
    healthy.read(to_failing, healthy.slice(0, 8));
    EXPECT_EQ(healthy.outcome(), unresponsive);

    Card absent = failing.card();
    ++absent.gid.raw[14];
    healthy.send(healthy.meet(absent), {healthy.slice(0, 8)});
    EXPECT_EQ(healthy.outcome(), unreachable);
}

}  // namespace
}  // namespace braid::test
