// Commands and cross-memory attach. Host 0 exposes a window, and host 1 reads or writes it.
#include <csignal>
#include <cstring>
#include <thread>

#include "tests/shm/bare.hpp"

namespace braid::driver::rig {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t size = (3 << 20) + 777;

class Attach : public testing::TestWithParam<Access> {
protected:
    /// One host's part: its link, its buffer, and host 0's window.
    struct Party {
        explicit Party(Host& host)
            : is_source((host.index() == 0) == (GetParam() == Access::read)), bare(host) {
            if (host.index() == 0) host.tell(1, bare.expose(buffer, GetParam(), window));
            if (host.index() == 1) spot = host.hear<RemoteSpot>(0);
        }

        Status start() { return bare.copy(GetParam(), buffer, spot); }
        bool outcome() {
            bare.until([&] { return !bare.copied.empty(); });
            return bare.copied[0].succeeded;
        }
        bool has_the_data() const { return buffer == pattern(size, 1); }

        bool is_source;
        Payload buffer = is_source ? pattern(size, 1) : Payload(size);
        Bare bare;
        Window window;
        RemoteSpot spot;
    };

    static void stop_in_first_chunk() {
        test::before_attach(1, [] { raise(SIGSTOP); });
    }

    static void await_stop(Host& host, int other) {
        ASSERT_TRUE(eventually([&] { return test::is_stopped(host.pid(other)); }));
    }
};

TEST_P(Attach, BothEndsCopyEvenIfTheOwnerWasAsleep) {
    run_hosts(2, [](Host& host) {
        Party party(host);
        if (host.index() == 0) {
            party.bare.until([&] { return party.bare.counter("chunks_helped") >= 12; });
            host.notify(1);
            host.await(1);
        } else {
            test::before_attach(1, [&] { host.await(0); });
            std::this_thread::sleep_for(20ms);
            ASSERT_EQ(party.start(), Status::ok);
            party.bare.poll();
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
            test::forbid_attach();
            party.bare.until([&] { return party.bare.counter("attach_denied") == 1; });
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
            test::before_attach(3, test::forbid_attach);
            ASSERT_EQ(party.start(), Status::ok);
            EXPECT_FALSE(party.outcome());
            EXPECT_EQ(party.start(), Status::access_denied);
            EXPECT_TRUE(party.bare.offer(pattern(8, 1)));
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
            EXPECT_EQ(party.bare.counter("chunks_copied"), 1U);
            host.barrier();
            return;
        }
        await_stop(host, 1);
        EXPECT_EQ(party.bare.rdma().revoke(party.window, Revocation::aborted, 5), party.is_source);
        party.bare.settle();
        EXPECT_TRUE(party.bare.copied.empty());
        host.resume(1);
        if (!party.is_source) party.outcome();
        std::ranges::fill(party.buffer, std::byte{});
        host.barrier();
        EXPECT_TRUE(party.buffer == Payload(size));
        EXPECT_EQ(party.bare.counter("commands_open"), 0U);
    });
}

TEST_P(Attach, ACopyCutShortIsHeldBackOnlyByAStoppedWriter) {
    run_hosts(2, [](Host& host) {
        Party party(host);
        if (host.index() == 0) {
            stop_in_first_chunk();
            party.bare.until([&] { return party.bare.counter("chunks_helped") >= 1; });
            party.bare.settle();
            host.barrier();
            return;
        }
        ASSERT_EQ(party.start(), Status::ok);
        await_stop(host, 0);
        party.bare.settle();
        EXPECT_TRUE(party.bare.copied.empty());
        party.bare.link->disconnect(party.bare.route);
        party.bare.settle();
        EXPECT_EQ(party.bare.copied.empty(), !party.is_source);
        host.resume(0);
        EXPECT_FALSE(party.outcome());
        std::ranges::fill(party.buffer, std::byte{});
        host.barrier();
        EXPECT_TRUE(party.buffer == Payload(size));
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
            if (host.index() == victim) party.bare.until([] { return false; });

            await_stop(host, victim);
            const bool is_free =
                host.index() == 0 && party.bare.rdma().revoke(party.window, Revocation::aborted, 5);
            host.kill(victim);
            party.bare.until(
                [&] { return !party.bare.failed.empty() && (is_free || !party.bare.copied.empty()); });
            EXPECT_TRUE(host.index() == 0 || !party.outcome());
            party.bare.link->disconnect(party.bare.route);
            party.bare.settle();
            EXPECT_TRUE(test::ring_mappings().empty());
        });
    }
}

TEST_P(Attach, ClosingTheLinkWaitsForAStoppedWriter) {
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
        const std::jthread later([&] {
            std::this_thread::sleep_for(200ms);
            host.resume(1);
        });
        party.bare.link.reset();
        std::ranges::fill(party.buffer, std::byte{});
        std::this_thread::sleep_for(party.is_source ? 300ms : 0ms);
        host.barrier();
        EXPECT_TRUE(party.buffer == Payload(size));
    });
}

INSTANTIATE_TEST_SUITE_P(Shm, Attach, testing::Values(Access::read, Access::write),
                         [](const auto& test) { return test.param == Access::read ? "read" : "write"; });

TEST(Commands, TenThousandComeBackInReverseAndTheirKeysThenOpenNothing) {
    constexpr std::size_t count = 10'000;
    constexpr std::size_t each = 20'000;
    Bare owner;
    Bare holder;
    owner.route = owner.connect(holder.traits().locator);
    holder.route = holder.connect(owner.traits().locator);
    Payload source = pattern(count + each, 1);
    std::vector<Window> windows(count);
    std::vector<RemoteSpot> spots(count);
    for (std::size_t i = 0; i < count; ++i) {
        spots[i] = owner.expose(Bytes(source).subspan(i, each), Access::read, windows[i]);
    }
    Payload sink(each);
    for (std::size_t i = count; i-- > 0;) {
        ASSERT_TRUE(owner.offer(pattern(8, i)));
        ASSERT_EQ(holder.copy(Access::read, sink, spots[i], i), Status::ok);
        owner.poll(i % 3);
        holder.poll(2);
        ASSERT_EQ(holder.copied.size(), count - i);
        ASSERT_TRUE(holder.copied.back().succeeded);
        ASSERT_EQ(std::memcmp(sink.data(), &source[i], each), 0);
        ASSERT_TRUE(owner.rdma().revoke(windows[i], Revocation::finished, 0));
    }
    EXPECT_EQ(owner.counter("commands_open") + holder.counter("commands_open"), 0U);
    EXPECT_GT(owner.counter("chunks_helped"), 0U);

    Window again;
    const RemoteSpot reused = owner.expose(source, Access::read, again);
    for (const RemoteSpot& spot : spots) ASSERT_EQ(holder.copy(Access::read, sink, spot), Status::bad_key);
    EXPECT_EQ(holder.copy(Access::write, sink, reused), Status::bad_key);
    EXPECT_EQ(holder.copy(Access::read, sink, reused), Status::ok);
}

TEST(Commands, AHugeCopyDoesNotHoldUpASmallOneNorMakeAPollLong) {
    Payload source(64 << 20);
    Payload sink(source.size());
    Bare self;
    self.route = self.connect(self.traits().locator);
    Window window;
    const RemoteSpot spot = self.expose(source, Access::read, window);
    ASSERT_EQ(self.copy(Access::read, sink, spot, 1), Status::ok);
    ASSERT_EQ(self.copy(Access::read, Bytes(sink).first(100), spot, 2), Status::ok);
    for (std::uint64_t polls = 1; self.copied.empty(); ++polls) {
        self.poll();
        ASSERT_LE(self.counter("chunks_copied") + self.counter("chunks_helped"), polls);
    }
    EXPECT_EQ(self.copied[0].cookie, 2U);
}

}  // namespace
}  // namespace braid::driver::rig
