// Hosts in processes of their own, which fork, stop and die.
#include <sys/resource.h>

#include <thread>

#include "tests/efa-model/nic.hpp"
#include "tests/support/hosts.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;
using Processes = ModelTest;

TEST_F(Processes, AStoppedProcessStillReceivesAndIsRead) {
    run_hosts(2, [](Host& host) {
        Nic nic({.host = host.index()});
        const Peer peer = nic.meet(host.exchange(nic.card())[1 - host.index()]);
        fill_pattern(nic.bytes(0, 100), host.index());
        nic.receive({nic.slice(200, 100)});
        host.barrier();
        if (host.index() == 0) {
            host.stop(1);
            nic.send(peer, {nic.slice(0, 100)});
            EXPECT_EQ(nic.outcome(), 0u);
            nic.read(peer, nic.slice(200, 100));
            EXPECT_EQ(nic.outcome(), 0u);
            host.resume(1);
        } else {
            EXPECT_EQ(nic.outcome(), 0u);
        }
        EXPECT_TRUE(has_pattern(nic.bytes(200, 100), 1 - host.index()));
    });
}

TEST_F(Processes, AKilledProcessFreesItsNumberForTheNext) {
    const auto sender = [](Host& host) {
        Nic nic;
        Nic pessimist({.settings = {{"FAULTS", "dead-hosts"}, {"LIMITS", "timeout-ms=1"}}});
        const auto card = host.hear<Card>(1);
        const Peer peer = nic.meet(card);
        nic.send(peer, {nic.slice(0, 8)});
        await_counter("rnr_retries");
        host.kill(1);
        EXPECT_EQ(nic.outcome(), bad_queue_pair);
        pessimist.send(pessimist.meet(card), {pessimist.slice(0, 8)});
        EXPECT_EQ(pessimist.outcome(), unreachable);

        host.notify(2);
        EXPECT_EQ(host.hear<Card>(2).queue_pair, card.queue_pair);
        nic.send(peer, {nic.slice(0, 8)});
        EXPECT_EQ(nic.outcome(), 0u);
    };
    const auto victim = [](Host& host) {
        const Nic nic({.host = 1});
        host.tell(0, nic.card());
        host.await(0);
    };
    const auto heir = [](Host& host) {
        host.await(0);
        const Nic nic({.host = 1});
        nic.receive({nic.slice(0, 8)});
        host.tell(0, nic.card());
        EXPECT_EQ(nic.outcome(), 0u);
    };
    run_hosts({sender, victim, heir});
}

// A reader spends most of its time holding the lock on the owner's device.
TEST_F(Processes, KillingReadersHarmsNobodyElse) {
    constexpr int readers = 3;
    run_hosts(1 + readers, [](Host& host) {
        Nic nic({.host = host.index(), .memory = 16 << 20});
        std::vector<Peer> peers;
        for (const Card& card : host.exchange(nic.card())) peers.push_back(nic.meet(card));
        host.barrier();
        while (host.index() > 0) {
            nic.read(peers[0], nic.slice(0, nic.memory.size()));
            ASSERT_EQ(nic.outcome(), 0u);
        }
        for (int reader = 1; reader <= readers; ++reader) {
            await_counter("rdma_read_bytes", counter("rdma_read_bytes") + (4 << 20));
            host.kill(reader);
            nic.receive({nic.slice(0, 8)});
            nic.send(peers[0], {nic.slice(8, 8)});
            EXPECT_EQ(nic.outcome(), 0u);
            EXPECT_EQ(nic.outcome(), 0u);
        }
    });
}

TEST_F(Processes, AChildCanCloseWhatItInheritedAndOpenItsOwn) {
    const Nic parent;
    const Card card = parent.card();
    parent.receive({parent.slice(0, 8)});
    run_hosts(1, [&](Host&) {
        EXPECT_NE(ibv_destroy_qp(parent.queue_pair), 0);
        ibv_close_device(parent.context);
        Nic child({.host = 1});
        fill_pattern(child.bytes(0, 8), 6);
        child.send(child.meet(card), {child.slice(0, 8)});
        EXPECT_EQ(child.outcome(), 0u);
    });
    EXPECT_EQ(parent.outcome(), 0u);
    EXPECT_TRUE(has_pattern(parent.bytes(0, 8), 6));
}

TEST_F(Processes, AnIdleDeviceThreadSleeps) {
    run_hosts(1, [](Host&) {
        Nic nic;
        nic.receive({nic.slice(0, 8)});
        nic.send(nic.meet(nic.card()), {nic.slice(8, 8)});
        nic.next();
        nic.next();
        rusage before{};
        rusage after{};
        getrusage(RUSAGE_SELF, &before);
        std::this_thread::sleep_for(200ms);
        getrusage(RUSAGE_SELF, &after);
        // Polling the doorbell would wake it about 200 times.
        EXPECT_LT(after.ru_nvcsw - before.ru_nvcsw, 20);
    });
}

}  // namespace
}  // namespace braid::test
