#include "tests/link/rig.hpp"
#include "tests/support/allocations.hpp"

namespace braid::driver::rig {
namespace {

TEST_F(Contract, SteadyTrafficAllocatesNothing) {
    const Payloads payloads = {pattern(20, 1), pattern(mtu(), 2), pattern(mtu(), 3), pattern(500, 4)};
    const std::vector<Outgoing> batch = datagrams(payloads);
    std::size_t arrived = 0;
    const std::function<bool()> exchange = [&] {
        a.link->send(a.route, batch);
        a.link->poll();
        arrived += b.link->poll().received.size();
        return arrived >= 1000;
    };
    ASSERT_TRUE(eventually(exchange));

    arrived = 0;
    bool finished = false;
    EXPECT_EQ(test::allocations_during([&] { finished = eventually(exchange); }), 0U);
    EXPECT_TRUE(finished);
}

}  // namespace
}  // namespace braid::driver::rig
