// RDMA on the SRD queue pair: what is offered, and that a failed copy harms nothing else.

#include "driver/rdma.hpp"

#include "efa/library.hpp"
#include "tests/efa/model.hpp"

namespace braid::driver::efa {
namespace {

using test::Buffer;
using test::has_pattern;
using test::pattern;

constexpr std::size_t size = (1 << 20) + 3;

class EfaRdma : public testing::Test {
protected:
    Rdma& rdma() const { return *initiator.link->rdma(); }

    Window expose(Buffer& buffer, Access access) const {
        return target.link->rdma()->expose(back, {buffer}, access).value();
    }

    static RemoteSpot spot(const Window& window, const Buffer& buffer) {
        return {window.key, reinterpret_cast<std::uintptr_t>(buffer.data())};
    }

    bool next_copy_succeeds() {
        initiator.copied.clear();
        EXPECT_TRUE(poll_until({&initiator}, [&] { return !initiator.copied.empty(); }));
        return initiator.copied.at(0).succeeded;
    }

    Buffer source = pattern(size, 1);
    Buffer sink = Buffer(size);
    End initiator{0};
    End target{1};
    Route route = initiator.connect(target);
    Route back = target.connect(initiator);
};

TEST_F(EfaRdma, TheDeviceReadsWithoutTheTargetPolling) {
    const std::uint64_t before = model_counter("rdma_read_bytes");
    ASSERT_EQ(rdma().read(route, {sink}, spot(expose(source, Access::read), source), 5), Status::ok);
    ASSERT_TRUE(next_copy_succeeds());
    EXPECT_EQ(initiator.copied[0].cookie, 5U);
    EXPECT_TRUE(has_pattern(sink, 1));
    EXPECT_EQ(model_counter("rdma_read_bytes") - before, size);
}

// Of the two rdma-core releases in the tests, only the one with direct rings has RDMA write.
TEST_F(EfaRdma, WriteNeedsTheLibraryToo) {
    ASSERT_EQ(rdma().rdma_traits().can_write, library_offers_rings());
    if (!library_offers_rings()) {
        EXPECT_FALSE(target.link->rdma()->expose(back, {sink}, Access::write));
        EXPECT_EQ(rdma().write(route, {source}, {}, 1), Status::unsupported);
        return;
    }
    ASSERT_EQ(rdma().write(route, {source}, spot(expose(sink, Access::write), sink), 1), Status::ok);
    ASSERT_TRUE(next_copy_succeeds());
    EXPECT_TRUE(has_pattern(sink, 1));
}

TEST_F(EfaRdma, ARevokedWindowFailsTheCopyAndNothingElse) {
    const Window window = expose(source, Access::read);
    ASSERT_TRUE(target.link->rdma()->revoke(window, Revocation::aborted, 1));
    ASSERT_EQ(rdma().read(route, {sink}, spot(window, source), 1), Status::ok);
    EXPECT_FALSE(next_copy_succeeds());
    EXPECT_TRUE(test::is_zero(sink));
    EXPECT_EQ(initiator.counter("bad_remote_key"), 1U);

    ASSERT_EQ(rdma().read(route, {sink}, spot(expose(source, Access::read), source), 2), Status::ok);
    EXPECT_TRUE(next_copy_succeeds());
    EXPECT_TRUE(initiator.failed.empty());
}

TEST_F(EfaRdma, ACopyFromAVanishedPeerFailsWithItsRoute) {
    const RemoteSpot remote = spot(expose(source, Access::read), source);
    target.link.reset();
    ASSERT_EQ(rdma().read(route, {sink}, remote, 1), Status::ok);
    EXPECT_FALSE(next_copy_succeeds());
    ASSERT_TRUE(poll_until({&initiator}, [&] { return !initiator.failed.empty(); }));
    EXPECT_EQ(initiator.failed[0].cause, Status::peer_died);
}

TEST_F(EfaRdma, CopiesHaveTheirOwnRoomAndAllEndAfterADisconnect) {
    const RemoteSpot remote = spot(expose(source, Access::read), source);
    std::size_t started = 0;
    Status status = Status::ok;
    while ((status = rdma().read(route, {Bytes(sink).first(64)}, remote, 1)) == Status::ok) ++started;
    EXPECT_EQ(status, Status::again);
    EXPECT_EQ(started, 256U);
    EXPECT_TRUE(initiator.send(route, {}));

    initiator.link->disconnect(route);
    ASSERT_TRUE(poll_until({&initiator}, [&] { return initiator.counter("address_handles") == 0; }));
    EXPECT_EQ(initiator.copied.size(), started);
}

TEST_F(EfaRdma, CopiesThatTheDeviceCannotTakeAreRefused) {
    const test::Mapping huge(rdma().rdma_traits().max_size + 1);
    EXPECT_EQ(rdma().read(route, {huge.bytes()}, {}, 1), Status::too_large);
    EXPECT_EQ(rdma().read(route, {sink}, {.key = std::uint64_t{1} << 32}, 1), Status::invalid_argument);
    EXPECT_EQ(initiator.counter("rdma_reads"), 0U);
}

TEST(EfaRdmaOffer, IsNotMadeBetweenTheFirstGenerationAndLaterOnes) {
    const auto of_generation = [](int host, int generation) {
        const ModelSetting device("GENERATION", std::to_string(generation));
        return End(host);
    };
    Buffer bytes(64);
    for (const auto& [here, there] : {std::pair{0, 0}, {0, 1}, {2, 0}, {1, 3}}) {
        const End end = of_generation(0, here);
        const Route route = end.connect(of_generation(1, there));
        const bool works = (here == 0) == (there == 0);
        Rdma& rdma = *end.link->rdma();
        EXPECT_EQ(rdma.expose(route, {bytes}, Access::read).has_value(), works);
        EXPECT_EQ(rdma.read(route, {bytes}, {}, 1), works ? Status::ok : Status::unsupported);
        if (works) continue;
        EXPECT_EQ(rdma.write(route, {bytes}, {}, 1), Status::unsupported);
    }
}

TEST(EfaRdmaOffer, FollowsTheDeviceAndTheOptions) {
    EXPECT_EQ(End(0, {{"rdma", "off"}}).link->rdma(), nullptr);
    EXPECT_EQ(End(0, {{"mode", "ud"}}).link->rdma(), nullptr);
    {
        const ModelSetting device("CAPS", "no-read,no-write");
        EXPECT_EQ(End(0).link->rdma(), nullptr);
    }
    const ModelSetting device("CAPS", "no-write");
    const RdmaTraits traits = End(0).link->rdma()->rdma_traits();
    EXPECT_TRUE(traits.can_read);
    EXPECT_FALSE(traits.can_write);
}

}  // namespace
}  // namespace braid::driver::efa
