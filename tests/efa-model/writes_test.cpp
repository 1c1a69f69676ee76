// RDMA writes and wide descriptors, which need a newer libefa than Debian's.
#include "tests/efa-model/nic.hpp"

namespace braid::test {
namespace {

constexpr std::uint32_t unsolicited = 1 << 0;
constexpr std::uint32_t inline_writes = 1 << 1;

using Writes = ModelTest;

TEST_F(Writes, PlaceDataAndTellTheTargetOnlyWithAnImmediate) {
    constexpr std::size_t length = 700'000;
    // So that neither the writer's queue pair nor its address handle is number 0.
    const Nic neighbour;
    Nic writer({.rnr_retry = 0});
    Nic owner({.host = 1});
    owner.meet(owner.card());
    owner.meet(writer.card());
    const Peer peer = writer.meet(owner.card());
    fill_pattern(writer.bytes(0, length), 1);
    writer.write(peer, writer.slice(0, length), 9);
    EXPECT_EQ(writer.next().opcode, IBV_WC_RDMA_WRITE);
    EXPECT_TRUE(has_pattern(owner.bytes(9, length), 1));
    EXPECT_FALSE(owner.has_completion());
    EXPECT_EQ(counter("rdma_write_bytes"), length);

    writer.write(peer, writer.slice(0, 8), 0, 42);
    EXPECT_EQ(writer.outcome(), not_ready);
    owner.receive({owner.slice(0, 0)}, 5);
    writer.write(peer, writer.slice(0, length), 0, 42);
    const ibv_wc arrival = owner.next();
    EXPECT_EQ(arrival.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
    EXPECT_EQ(arrival.wr_id, 5u);
    EXPECT_EQ(arrival.imm_data, 42u);
    EXPECT_EQ(arrival.byte_len, length);
    EXPECT_EQ(arrival.slid, 1);
    EXPECT_EQ(arrival.src_qp, 1u);
    EXPECT_EQ(writer.outcome(), 0u);
    EXPECT_EQ(counter("rdma_writes"), 3u);
    EXPECT_EQ(counter("rdma_writes_with_immediate"), 2u);
}

TEST_F(Writes, NeedTheRight) {
    Nic nic;
    Peer self = nic.meet(nic.card());
    ibv_mr* read_only =
        ibv_reg_mr(nic.domain, nic.memory.data(), 8, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
    self.remote_key = read_only->rkey;
    fill_pattern(nic.bytes(8, 8), 1);
    nic.write(self, nic.slice(8, 8));
    EXPECT_EQ(nic.outcome(), bad_remote_key);
    EXPECT_TRUE(is_zero(nic.bytes(0, 8)));
    ibv_dereg_mr(read_only);
}

TEST_F(Writes, UnsolicitedOnesNeedNoReceiveIfBothEndsAgree) {
    Nic writer({.queue_pair_flags = unsolicited});
    Nic agreeing({.host = 1, .queue_pair_flags = unsolicited});
    Nic other({.host = 2});
    for (Nic* owner : {&agreeing, &other}) {
        owner->meet(writer.card());
        writer.write(writer.meet(owner->card()), writer.slice(0, 8), 0, 42);
        EXPECT_EQ(writer.outcome(), owner == &agreeing ? 0u : feature_mismatch);
    }
    EXPECT_EQ(agreeing.next().imm_data, 42u);
}

TEST_F(Writes, WideDescriptorsCarryEightyBytes) {
    Nic nic({.settings = {{"CAPS", "wide-wqe"}}, .inline_size = 80, .queue_pair_flags = inline_writes});
    const Peer self = nic.meet(nic.card());
    Buffer data = pattern(80, 2);
    ibv_qp_ex* post = nic.start();
    ibv_wr_rdma_write(post, self.remote_key, self.address);
    ibv_wr_set_inline_data(post, data.data(), data.size());
    nic.finish(self);
    EXPECT_EQ(nic.outcome(), 0u);
    EXPECT_TRUE(has_pattern(nic.bytes(0, 80), 2));

    nic.receive({nic.slice(100, 80)});
    ibv_wr_send(nic.start());
    ibv_wr_set_inline_data(post, data.data(), data.size());
    nic.finish(self);
    EXPECT_EQ(nic.next().byte_len, 80u);
    EXPECT_TRUE(has_pattern(nic.bytes(100, 80), 2));
}

}  // namespace
}  // namespace braid::test
