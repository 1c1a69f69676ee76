// Memory regions: their addresses, keys and gauges.
#include "tests/efa-model/nic.hpp"

namespace braid::test {
namespace {

using Regions = ModelTest;

constexpr int local_and_read = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ;

TEST_F(Regions, CanHaveAnAddressOfTheirOwn) {
    constexpr std::uint64_t base = (std::uint64_t{1} << 52) + 100;
    Nic nic;
    Peer self = nic.meet(nic.card());
    ibv_mr* region = ibv_reg_mr_iova2(nic.domain, nic.memory.data() + 100, 8192, base,
                                      local_and_read | IBV_ACCESS_RELAXED_ORDERING);
    ASSERT_NE(region, nullptr);
    fill_pattern(nic.bytes(100, 64), 1);
    nic.receive({{base + 1000, 64, region->lkey}});
    nic.send(self, {{base, 64, region->lkey}});
    EXPECT_EQ(nic.outcome(), 0u);
    EXPECT_EQ(nic.outcome(), 0u);
    EXPECT_TRUE(has_pattern(nic.bytes(1100, 64), 1));

    self.remote_key = region->rkey;
    nic.read(self, nic.slice(0, 8), 100);
    EXPECT_EQ(nic.outcome(), bad_remote_key);
    self.address = base;
    nic.read(self, {base + 5000, 64, region->lkey}, 1000);
    EXPECT_EQ(nic.outcome(), 0u);
    EXPECT_TRUE(has_pattern(nic.bytes(5100, 64), 1));
    ibv_dereg_mr(region);
}

TEST_F(Regions, ARemoteKeyIsReusedAtOnce) {
    const Nic nic;
    ibv_mr* first = ibv_reg_mr(nic.domain, nic.memory.data(), 8, local_and_read);
    const ibv_mr old = *first;
    ibv_dereg_mr(first);
    ibv_mr* second = ibv_reg_mr(nic.domain, nic.memory.data() + 8, 8, local_and_read);
    EXPECT_EQ(second->rkey, old.rkey);
    EXPECT_NE(second->lkey, old.lkey);
    ibv_dereg_mr(second);
}

TEST_F(Regions, GaugesFallOnDeregistration) {
    {
        const Nic nic({.memory = 4096});
        ibv_mr* region = ibv_reg_mr(nic.domain, nic.memory.data(), 100, 0);
        EXPECT_EQ(counter("live_registrations"), 2u);
        EXPECT_EQ(counter("registered_bytes"), 4196u);
        ibv_dereg_mr(region);
        EXPECT_EQ(counter("live_registrations"), 1u);
        EXPECT_EQ(counter("registered_bytes"), 4096u);
    }
    EXPECT_EQ(counter("live_registrations"), 0u);
    EXPECT_EQ(counter("registered_bytes"), 0u);
    EXPECT_EQ(counter("registrations"), 2u);
}

}  // namespace
}  // namespace braid::test
