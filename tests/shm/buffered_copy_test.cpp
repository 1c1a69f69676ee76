// Large reads through the shared buffers, and the choice between those and attach.
#include <algorithm>
#include <thread>

#include "driver/shm/copy_costs.hpp"
#include "tests/shm/fake.hpp"
#include "tests/support/pattern.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;
using driver::Access;
using driver::shm::CopyCosts;

constexpr std::size_t size = (3 << 20) + 777;

/// Two stations of one thread. The reader has begun a read through the buffers, and neither has polled since.
struct Reading {
    Reading() {
        reader.endpoint.connect(owner.endpoint.address).send_now(1);
        poll_all_until({&owner, &reader}, [&] { return to_reader.received == 1; });
        lender.emplace(to_reader);
        copier.emplace(reader.endpoint.handlers[0]);
        const driver::RemoteSpot spot = lender->expose(source, Access::read, window);

        // The first read from a peer is by attach, and the second through the buffers.
        EXPECT_EQ(copier->copy(Access::read, sink, spot), Status::ok);
        poll_all_until({&owner, &reader}, [&] { return has_ended(); });
        EXPECT_EQ(buffers_taken(), 0U);
        copier->results.clear();
        std::ranges::fill(sink, std::byte{});
        EXPECT_EQ(copier->copy(Access::read, sink, spot), Status::ok);
    }

    bool has_ended() const { return !copier->results.empty(); }
    bool has_succeeded() const { return copier->results.at(0).succeeded && sink == source; }
    std::uint64_t buffers_taken() const { return reader.endpoint.counter("chunks_buffered"); }

    void poll_until_buffers_are_taken() {
        poll_all_until({&owner, &reader}, [&] { return buffers_taken() > 0 || has_ended(); });
    }

    Buffer source = pattern(size, 1);
    Buffer sink = Buffer(size);
    Station owner;
    Station reader;
    FakeHandler& to_reader = owner.endpoint.connect(reader.endpoint.address);
    std::optional<RdmaUser> lender;
    std::optional<RdmaUser> copier;
    driver::Window window;
};

TEST(BufferedCopy, ArrivesWholeWhenBothEndsPoll) {
    run_hosts(1, [](Host&) {
        Reading both;
        poll_all_until({&both.owner, &both.reader}, [&] { return both.has_ended(); });
        EXPECT_TRUE(both.has_succeeded());
        EXPECT_GT(both.buffers_taken(), 0U);
    });
}

TEST(BufferedCopy, TheReaderFinishesAloneAndMaySleep) {
    run_hosts(1, [](Host&) {
        Reading both;
        both.poll_until_buffers_are_taken();
        ASSERT_FALSE(both.has_ended());
        both.reader.sleep_until([&] { return both.has_ended(); });
        EXPECT_TRUE(both.has_succeeded());
    });
}

TEST(BufferedCopy, TheOwnerFinishesAloneAndLeavesRoomForFrames) {
    run_hosts(1, [](Host&) {
        Reading both;
        const auto attaches = [&] { return both.owner.endpoint.counter("chunks_helped"); };
        const std::uint64_t before = attaches();
        both.owner.sleep_until([&] { return attaches() == before + 12; });
        EXPECT_TRUE(both.to_reader.try_send(16 << 10));

        const std::uint64_t copied = both.reader.endpoint.counter("chunks_copied");
        both.reader.poll_until([&] { return both.has_ended(); });
        EXPECT_TRUE(both.has_succeeded());
        EXPECT_EQ(both.reader.endpoint.counter("chunks_copied"), copied);
    });
}

TEST(BufferedCopy, ChunksThatComeLateReachNeitherTheirSinkNorALaterOne) {
    run_hosts(1, [](Host&) {
        Reading both;
        // The reader refuses a frame, so the chunks behind that stay unread, and it finishes by attach.
        FakeHandler& to_owner = both.reader.endpoint.handlers[0];
        to_owner.bytes_allowed = 0;
        both.to_reader.send_now(1);
        both.owner.poll();
        both.owner.poll();
        both.reader.poll_until([&] { return both.has_ended(); });
        ASSERT_TRUE(both.has_succeeded());
        ASSERT_EQ(both.buffers_taken(), 0U);
        std::ranges::fill(both.sink, std::byte{});

        // Attach is now the faster way, so it takes some more reads to get to the next that is buffered.
        Buffer other = pattern(600'000, 2);
        Buffer other_sink(other.size());
        driver::Window window;
        const driver::RemoteSpot spot = both.lender->expose(other, Access::read, window);
        for (unsigned reads = 3; reads <= CopyCosts::trial_interval; ++reads) {
            both.copier->results.clear();
            if (reads == CopyCosts::trial_interval) {
                to_owner.bytes_allowed = SIZE_MAX;
                std::this_thread::sleep_for(300ms);  // Longer than the reader backs off.
            }
            ASSERT_EQ(both.copier->copy(Access::read, other_sink, spot), Status::ok);
            both.reader.poll_until([&] { return both.has_ended(); });
            ASSERT_EQ(other_sink, other);
        }
        both.reader.poll_until([&] { return to_owner.received == 1; });
        both.reader.poll_for(1ms);
        EXPECT_EQ(both.buffers_taken(), 0U);
        EXPECT_TRUE(is_zero(both.sink));
    });
}

TEST(BufferedCopy, FailsIfItsWindowIsRevokedMidway) {
    run_hosts(1, [](Host&) {
        Reading both;
        both.poll_until_buffers_are_taken();
        ASSERT_TRUE(both.lender->revoke(both.window));
        poll_all_until({&both.owner, &both.reader}, [&] { return both.has_ended(); });
        EXPECT_FALSE(both.copier->results[0].succeeded);
    });
}

unsigned buffered_among_next_64(CopyCosts& costs) {
    unsigned count = 0;
    for (unsigned i = 0; i < CopyCosts::trial_interval; ++i) count += costs.choose_buffers();
    return count;
}

TEST(CopyCosts, TheFasterWayIsTakenAndTheOtherTried) {
    CopyCosts costs;
    costs.on_attached(60us, 100);
    costs.on_buffered(20us, 100);
    EXPECT_EQ(buffered_among_next_64(costs), 63U);

    costs.on_buffered(4ms, 100);
    EXPECT_EQ(buffered_among_next_64(costs), 63U) << "one stall decided";
    for (int i = 0; i < 10; ++i) costs.on_buffered(40us, 100);
    EXPECT_EQ(buffered_among_next_64(costs), 1U) << "two ends that attach need 30 us";
    costs.on_buffered(20us, 100);
    EXPECT_EQ(buffered_among_next_64(costs), 63U);
}

}  // namespace
}  // namespace braid::test
