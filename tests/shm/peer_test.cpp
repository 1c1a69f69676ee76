// Peers that die, stop, fork or write garbage.
#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "driver/shm/layout.hpp"
#include "tests/shm/costs.hpp"
#include "tests/shm/fake.hpp"
#include "tests/shm/faults.hpp"
#include "tests/support/log.hpp"
#include "tests/support/pattern.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;
using driver::Access;
namespace shm = driver::shm;

// While the process has one transport, and that has met nobody.
shm::Segment& only_segment() {
    return *reinterpret_cast<shm::Segment*>(segment_mappings().at(0).data());
}

TEST(Death, IsToldAfterAllThatWasSentAndLeavesNothingBehind) {
    for (const bool connects_first : {false, true}) {
        run_hosts(2, [&](Host& host) {
            Rank rank(host);
            if (host.index() == 0) {
                host.await(1);
                rank.to(1).send_now(1000, 100);
                host.kill(0);
            }
            const std::size_t descriptors = open_descriptors();
            if (connects_first) rank.to(0);
            host.notify(0);
            host.await_exit(0);

            FakeHandler& other = rank.to(0);
            rank.sleep_until([&] { return other.is_closed(); });
            EXPECT_EQ(other.received, 1000U);
            EXPECT_EQ(other.cause, Status::peer_died);
            rank.arm();
            EXPECT_EQ(open_descriptors(), descriptors);
            EXPECT_EQ(segment_mappings().size(), 1U);

            FakeHandler& again = rank.to(0);
            EXPECT_FALSE(again.try_send());
            rank.sleep_until([&] { return again.is_closed(); });
            EXPECT_EQ(again.cause, Status::peer_died);
        });
    }
}

// The child waits for the end of host 1.
void die_leaving_a_child(pid_t (*make_child)(), bool has_pidfd) {
    run_hosts(2, [&](Host& host) {
        if (!has_pidfd) forbid(SYS_pidfd_open);
        Rank rank(host);
        FakeHandler& other = rank.meet(1 - host.index());
        other.awaits = true;
        host.barrier();
        if (host.index() == 0) {
            const pid_t survivor = host.pid(1);
            if (make_child() == 0) {
                for (int i = 0; i < 6000 && kill(survivor, 0) == 0; ++i) usleep(10'000);
                _exit(0);
            }
            host.kill(0);
        }
        rank.sleep_until([&] { return other.is_closed(); });
        EXPECT_EQ(other.cause, Status::peer_died);
    });
}

TEST(Death, IsNotHiddenByAForkedChild) {
    die_leaving_a_child(fork, true);
    die_leaving_a_child(fork, false);
}

TEST(Death, IsNotHiddenByAChildThatRanNoForkHandlers) {
    die_leaving_a_child(_Fork, true);
}

TEST(Death, OfAnyOfManyPeersWakesASleeper) {
    constexpr int count = 12;
    run_hosts(count, [](Host& host) {
        Rank rank(host);
        if (host.index() != 0) {
            rank.meet(0);
            host.await(0);
            host.kill(host.index());
        }
        for (int other = 1; other < count; ++other) rank.meet(other).awaits = other % 4 != 0;
        for (int other = count - 1; other > 0; --other) {
            const FakeHandler& handler = rank.to(other);
            host.notify(other);
            rank.sleep_until([&] { return handler.is_closed(); });
            EXPECT_EQ(handler.cause, Status::peer_died);
        }
    });
}

TEST(Death, IsFoundAtOnceByVerify) {
    run_hosts(2, [](Host& host) {
        forbid(SYS_pidfd_open);
        Rank rank(host);
        FakeHandler& other = rank.meet(1 - host.index());
        other.connection->verify();
        rank.poll();
        EXPECT_FALSE(other.is_closed());
        host.barrier();
        if (host.index() == 0) host.kill(0);
        host.await_exit(0);
        other.connection->verify();
        rank.poll();
        EXPECT_EQ(other.cause, Status::peer_died);
    });
}

TEST(Death, OfATransportInAProcessThatLivesFreesItsSegment) {
    run_hosts(1, [](Host&) {
        Station a;
        auto b = std::make_unique<Station>();
        FakeHandler& out = a.endpoint.connect(b->endpoint.address);
        poll_all_until({&a, b.get()}, [&] { return a.endpoint.counter("segments_mapped") == 1; });
        b = nullptr;
        a.sleep_until([&] { return segment_mappings().size() == 1; });
        EXPECT_EQ(out.cause, Status::peer_closed);
    });
}

TEST(Death, OfATransportThatWasOnlyRefusedFreesItsSegment) {
    run_hosts(1, [](Host&) {
        Station a;
        const driver::Address closed = FakeEndpoint(a).address;
        auto b = std::make_unique<Station>();
        const FakeHandler& out = b->endpoint.connect(closed);
        poll_all_until({&a, b.get()}, [&] { return out.is_closed(); });
        EXPECT_EQ(a.endpoint.counter("segments_mapped"), 1U);
        b = nullptr;
        a.sleep_until([&] { return a.endpoint.counter("segments_mapped") == 0; });
    });
}

// Host 1 faults while it copies a frame's body into shared memory.
TEST(Stopped, ASenderInMidWriteHoldsUpNoOther) {
    run_hosts(3, [](Host& host) {
        Rank rank(host);
        if (host.index() == 0) {
            rank.sleep_until([&] { return rank.endpoint.received() == 10 + 5000; });
            host.kill(1);
            FakeHandler& from_victim = rank.endpoint.handlers[0];
            rank.sleep_until([&] { return from_victim.is_closed(); });
            EXPECT_EQ(from_victim.received, 10U);
        } else if (host.index() == 1) {
            rank.to(0).send_now(10, 5000);
            const Mapping body(8192);
            mprotect(body.data() + 4096, 4096, PROT_NONE);
            signal(SIGSEGV, [](int) { raise(SIGSTOP); });
            rank.to(0).connection->send({.head_size = 11, .body = body.bytes()});
        } else {
            while (!is_stopped(host.pid(1))) std::this_thread::sleep_for(1ms);
            rank.to(0).send(5000, 3000);
        }
    });
}

TEST(Fork, TheChildHoldsNothingAndItsCopyOfTheTransportIsHarmless) {
    run_hosts(1, [](Host&) {
        const std::size_t descriptors = open_descriptors();
        auto self = std::make_unique<Station>();
        FakeHandler& loop = self->endpoint.connect(self->endpoint.address);
        RdmaUser rdma(loop);
        Buffer source = pattern(100, 1);
        driver::Window window;
        const driver::RemoteSpot spot = rdma.expose(source, Access::read, window);

        const pid_t child = fork();
        if (child == 0) {
            const bool holds_nothing = open_descriptors() == descriptors && segment_mappings().empty();
            Station own;
            self = nullptr;
            own.endpoint.connect(own.endpoint.address).try_send();
            own.poll();
            _exit(holds_nothing && own.endpoint.received() == 1 && own.endpoint.counter("aio") == 1 ? 0 : 1);
        }
        int status = -1;
        waitpid(child, &status, 0);
        EXPECT_EQ(status, 0);

        Buffer sink(100);
        loop.send_now(1);
        ASSERT_EQ(rdma.copy(Access::read, sink, spot), Status::ok);
        self->sleep_until([&] { return !rdma.results.empty() && loop.received == 1; });
        EXPECT_TRUE(sink == source);
    });
}

TEST(Scribble, OnASlotFailsBothEndsAfterTheGoodFramesAndTheyCanMeetAgain) {
    for (const bool on_kind : {false, true}) {
        run_hosts(1, [&](Host&) {
            const LogCapture log;
            Station a;
            shm::Segment& segment = only_segment();
            Station b;
            FakeHandler& out = a.endpoint.connect(b.endpoint.address);
            out.send_now(10);
            shm::Slot& slot = segment.slots[segment.channels[0].first_slot + 7];
            if (on_kind) slot.kind = shm::inline_size + 1;
            if (!on_kind) slot.sequence = 1000;

            FakeHandler& in = b.endpoint.await_connection();
            poll_all_until({&a, &b}, [&] { return in.is_closed() && out.is_closed(); });
            EXPECT_EQ(in.received, 7U);
            EXPECT_EQ(in.cause, Status::protocol_error);
            EXPECT_EQ(out.cause, Status::protocol_error);
            a.endpoint.connect(b.endpoint.address).send_now(1);
            b.sleep_until([&] { return b.endpoint.received() == 8; });
            EXPECT_EQ(b.endpoint.counter("rings_corrupt"), 1U);
            EXPECT_EQ(log.count("garbage"), 1U);
        });
    }
}

TEST(Scribble, OnTheReadersPositionFailsBothEnds) {
    run_hosts(1, [](Host&) {
        const LogCapture log;
        Station a;
        shm::Segment& segment = only_segment();
        Station b;
        FakeHandler& out = a.endpoint.connect(b.endpoint.address);
        FakeHandler& in = b.endpoint.await_connection();
        segment.channels[0].handled = 1 << 20;
        while (out.try_send()) {
        }
        poll_all_until({&a, &b}, [&] { return in.is_closed() && out.is_closed(); });
        EXPECT_EQ(in.cause, Status::protocol_error);
        EXPECT_EQ(out.cause, Status::protocol_error);
    });
}

}  // namespace
}  // namespace braid::test
