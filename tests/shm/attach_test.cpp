// Commands and cross-memory attach. Host 0 exposes a window, and host 1 reads or writes it.
#include <csignal>
#include <cstring>
#include <thread>

#include "tests/shm/costs.hpp"
#include "tests/shm/fake.hpp"
#include "tests/shm/faults.hpp"
#include "tests/support/pattern.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;
using driver::Access;
using driver::RemoteSpot;
using driver::Window;

constexpr std::size_t size = (3 << 20) + 777;

class Attach : public testing::TestWithParam<Access> {
protected:
    /// One host's part: its connection, its buffer, and host 0's window.
    struct Party {
        explicit Party(Host& host)
            : is_source((host.index() == 0) == (GetParam() == Access::read)),
              rank(std::in_place, host),
              handler(rank->meet(1 - host.index())),
              rdma(handler) {
            if (host.index() == 0) host.tell(1, rdma.expose(buffer, GetParam(), window));
            if (host.index() == 1) spot = host.hear<RemoteSpot>(0);
        }

        Status start() { return rdma.copy(GetParam(), buffer, spot); }
        bool outcome() {
            rank->sleep_until([&] { return !rdma.results.empty(); });
            return rdma.results[0].succeeded;
        }
        bool has_the_data() const { return buffer == pattern(size, 1); }
        std::uint64_t counter(const char* name) const { return rank->endpoint.counter(name); }
        void settle() { rank->poll_for(20ms); }

        bool is_source;
        Buffer buffer = is_source ? pattern(size, 1) : Buffer(size);
        std::optional<Rank> rank;
        FakeHandler& handler;
        RdmaUser rdma;
        Window window;
        RemoteSpot spot;
    };

    static void stop_in_first_chunk() {
        before_attach(1, [] { raise(SIGSTOP); });
    }

    static void await_stop(Host& host, int other) {
        while (!is_stopped(host.pid(other))) std::this_thread::sleep_for(1ms);
    }
};

TEST_P(Attach, BothEndsCopyEvenIfTheOwnerWasAsleep) {
    run_hosts(2, [](Host& host) {
        Party party(host);
        if (host.index() == 0) {
            party.rank->sleep_until([&] { return party.counter("chunks_helped") >= 12; });
            host.notify(1);
            host.await(1);
        } else {
            before_attach(1, [&] { host.await(0); });
            std::this_thread::sleep_for(20ms);
            ASSERT_EQ(party.start(), Status::ok);
            party.rank->poll();
            EXPECT_TRUE(party.outcome());
            host.notify(0);
        }
        EXPECT_TRUE(party.has_the_data());
    });
}

TEST_P(Attach, AnOwnerThatMayNotAttachPutsItsChunkBack) {
    run_hosts(2, [](Host& host) {
        Party party(host);
        if (host.index() == 0) {
            forbid_attach();
            party.rank->sleep_until([&] { return party.counter("attach_denied") == 1; });
            host.notify(1);
            host.await(1);
        } else {
            ASSERT_EQ(party.start(), Status::ok);
            host.await(0);
            EXPECT_TRUE(party.outcome());
            host.notify(0);
        }
        EXPECT_TRUE(party.has_the_data());
    });
}

TEST_P(Attach, ADenialMidwayFailsTheCopyAndIsRemembered) {
    run_hosts(2, [](Host& host) {
        Party party(host);
        if (host.index() == 1) {
            before_attach(3, forbid_attach);
            ASSERT_EQ(party.start(), Status::ok);
            EXPECT_FALSE(party.outcome());
            EXPECT_EQ(party.start(), Status::access_denied);
            EXPECT_TRUE(party.handler.try_send());
        }
        host.barrier();
    });
}

TEST_P(Attach, AWindowIsHeldBackOnlyByAStoppedWriter) {
    run_hosts(2, [](Host& host) {
        Party party(host);
        if (host.index() == 1) {
            stop_in_first_chunk();
            ASSERT_EQ(party.start(), Status::ok);
            EXPECT_FALSE(party.outcome());
            EXPECT_EQ(party.counter("chunks_copied"), 1U);
            host.barrier();
            return;
        }
        await_stop(host, 1);
        EXPECT_EQ(party.rdma.revoke(party.window), party.is_source);
        party.settle();
        EXPECT_TRUE(party.rdma.results.empty());
        host.resume(1);
        if (!party.is_source) party.outcome();
        std::ranges::fill(party.buffer, std::byte{});
        host.barrier();
        EXPECT_TRUE(is_zero(party.buffer));
        EXPECT_EQ(party.counter("commands_open"), 0U);
    });
}

TEST_P(Attach, ACopyCutShortIsHeldBackOnlyByAStoppedWriter) {
    run_hosts(2, [](Host& host) {
        Party party(host);
        if (host.index() == 0) {
            stop_in_first_chunk();
            party.rank->sleep_until([&] { return party.counter("chunks_helped") >= 1; });
            party.settle();
            host.barrier();
            return;
        }
        ASSERT_EQ(party.start(), Status::ok);
        await_stop(host, 0);
        party.settle();
        EXPECT_TRUE(party.rdma.results.empty());
        party.handler.connection->abort(Status::peer_timed_out);
        party.settle();
        EXPECT_EQ(party.rdma.results.empty(), !party.is_source);
        host.resume(0);
        EXPECT_FALSE(party.outcome());
        std::ranges::fill(party.buffer, std::byte{});
        host.barrier();
        EXPECT_TRUE(is_zero(party.buffer));
    });
}

TEST_P(Attach, TheDeathOfAPeerFreesWhatItHadClaimed) {
    for (const int victim : {0, 1}) {
        run_hosts(2, [&](Host& host) {
            Party party(host);
            if (host.index() == victim) stop_in_first_chunk();
            if (host.index() == 1) {
                ASSERT_EQ(party.start(), Status::ok);
            }
            if (host.index() == victim) party.rank->sleep_until([] { return false; });

            await_stop(host, victim);
            const bool is_free = host.index() == 0 && party.rdma.revoke(party.window);
            host.kill(victim);
            party.rank->sleep_until(
                [&] { return party.handler.is_closed() && (is_free || !party.rdma.results.empty()); });
            EXPECT_TRUE(host.index() == 0 || !party.outcome());
            party.settle();
            EXPECT_EQ(segment_mappings().size(), 1U);
        });
    }
}

TEST_P(Attach, ClosingTheTransportWaitsForAStoppedWriter) {
    run_hosts(2, [](Host& host) {
        Party party(host);
        if (host.index() == 1) {
            stop_in_first_chunk();
            ASSERT_EQ(party.start(), Status::ok);
            EXPECT_FALSE(party.outcome());
            host.barrier();
            return;
        }
        await_stop(host, 1);
        // As closing does first. Otherwise host 1 could finish its copy, if it resumes before the close.
        std::exchange(party.handler.connection, nullptr)->drop();
        const std::jthread later([&] {
            std::this_thread::sleep_for(200ms);
            host.resume(1);
        });
        party.rank.reset();
        std::ranges::fill(party.buffer, std::byte{});
        std::this_thread::sleep_for(party.is_source ? 300ms : 0ms);
        host.barrier();
        EXPECT_TRUE(is_zero(party.buffer));
    });
}

INSTANTIATE_TEST_SUITE_P(Shm, Attach, testing::Values(Access::read, Access::write),
                         [](const auto& test) { return test.param == Access::read ? "read" : "write"; });

FakeHandler& connect_both(Station& from, Station& to) {
    FakeHandler& handler = from.endpoint.connect(to.endpoint.address);
    to.endpoint.connect(from.endpoint.address).send_now(1);
    poll_all_until({&from, &to}, [&] { return handler.received == 1; });
    return handler;
}

TEST(Commands, TenThousandComeBackInReverseAndTheirKeysThenOpenNothing) {
    run_hosts(1, [](Host&) {
        constexpr std::size_t count = 10'000;
        constexpr std::size_t each = 20'000;
        Station owner;
        Station holder;
        FakeHandler& to_holder = connect_both(owner, holder);
        RdmaUser lender(to_holder);
        RdmaUser reader(holder.endpoint.handlers[0]);
        Buffer source = pattern(count + each, 1);
        std::vector<Window> windows(count);
        std::vector<RemoteSpot> spots(count);
        for (std::size_t i = 0; i < count; ++i) {
            spots[i] = lender.expose(Bytes(source).subspan(i, each), Access::read, windows[i]);
        }
        Buffer sink(each);
        for (std::size_t i = count; i-- > 0;) {
            to_holder.send_now(1);
            ASSERT_EQ(reader.copy(Access::read, sink, spots[i]), Status::ok);
            for (std::size_t polls = i % 3; polls > 0; --polls) owner.poll();
            holder.poll_until([&] { return reader.results.size() == count - i; });
            ASSERT_TRUE(reader.results.back().succeeded);
            ASSERT_EQ(std::memcmp(sink.data(), &source[i], each), 0);
            ASSERT_TRUE(lender.revoke(windows[i]));
        }
        EXPECT_EQ(owner.endpoint.counter("commands_open") + holder.endpoint.counter("commands_open"), 0U);
        EXPECT_GT(owner.endpoint.counter("chunks_helped"), 0U);

        Window again;
        const RemoteSpot reused = lender.expose(source, Access::read, again);
        for (const RemoteSpot& spot : spots)
            ASSERT_EQ(reader.copy(Access::read, sink, spot), Status::bad_key);
        EXPECT_EQ(reader.copy(Access::write, sink, reused), Status::bad_key);
        EXPECT_EQ(reader.copy(Access::read, sink, reused), Status::ok);
    });
}

TEST(Commands, AKeyOpensNothingForAnotherPeer) {
    run_hosts(1, [](Host&) {
        Station owner;
        Station holder;
        Station other;
        const RdmaUser lender(connect_both(owner, holder));
        RdmaUser reader(connect_both(other, owner));
        Buffer buffer(100);
        Window window;
        EXPECT_EQ(reader.copy(Access::read, buffer, lender.expose(buffer, Access::read, window)),
                  Status::bad_key);
    });
}

TEST(Commands, TheTransportSleepsAgainAfterAFullBatchOfResults) {
    run_hosts(1, [](Host&) {
        constexpr std::size_t batch = 64;
        Buffer source(100);
        Buffer sink(source.size());
        Station self;
        RdmaUser rdma(self.endpoint.connect(self.endpoint.address));
        Window window;
        const RemoteSpot spot = rdma.expose(source, Access::read, window);
        for (std::size_t i = 0; i < batch; ++i) ASSERT_EQ(rdma.copy(Access::read, sink, spot), Status::ok);
        self.poll_until([&] { return rdma.results.size() == batch; });
        int busy_polls = 0;
        for (int i = 0; i < 100; ++i) busy_polls += self.poll();
        EXPECT_LT(busy_polls, 10);
    });
}

TEST(Commands, AHugeCopyDoesNotHoldUpASmallOneNorMakeAPollLong) {
    run_hosts(1, [](Host&) {
        Buffer source(64 << 20);
        Buffer sink(source.size());
        Station self;
        RdmaUser rdma(self.endpoint.connect(self.endpoint.address));
        Window window;
        const RemoteSpot spot = rdma.expose(source, Access::read, window);
        ASSERT_EQ(rdma.copy(Access::read, sink, spot), Status::ok);
        ASSERT_EQ(rdma.copy(Access::read, Bytes(sink).first(100), spot), Status::ok);
        EXPECT_EQ(self.endpoint.counter("chunks_copied"), 1U) << "the small one is copied at once";
        for (std::uint64_t polls = 1; rdma.results.empty(); ++polls) {
            self.poll();
            ASSERT_LE(self.endpoint.counter("chunks_copied") + self.endpoint.counter("chunks_helped"),
                      1 + polls);
        }
        EXPECT_EQ(rdma.results[0].call, 1U);
    });
}

}  // namespace
}  // namespace braid::test
