// Writes with an immediate, and whom the receiver credits them to. They need a libefa with RDMA write.

#include "efa/library.hpp"
#include "tests/efa/model.hpp"

namespace braid::driver::efa {
namespace {

using test::Buffer;

/// The data path is the parameter.
class EfaImmediates : public testing::TestWithParam<std::string> {
protected:
    static constexpr std::size_t size = 70'000;  // Beyond the low 16 bits of a length.

    End open(int host) const { return End(host, {{"path", GetParam()}}); }
    bool accepts(Route route) const { return target.link->rdma()->accept_immediates(route); }

    void write(End& from, Route back, std::uint32_t data) {
        const Window window = target.link->rdma()->expose(back, {sink}, Access::write).value();
        from.copied.clear();
        ASSERT_EQ(from.link->rdma()->write_with_immediate(from.connect(target), {source},
                                                          {window.key, window.address}, data, 1),
                  Status::ok);
        ASSERT_TRUE(poll_until({&from}, [&] { return !from.copied.empty(); }));
        ASSERT_TRUE(from.copied[0].succeeded);
    }

    /// A write that has completed is in the target's queue.
    Incoming only_arrival() const {
        const Events events = target.link->poll();
        if (events.received.size() != 1 || !events.received[0].is_immediate)
            throw std::runtime_error("expected one immediate");
        return events.received[0];
    }

    static std::array<std::uint32_t, 3> fields(const Incoming& arrival) {
        const auto& immediate = *reinterpret_cast<const Immediate*>(arrival.bytes.data());
        return {immediate.owner, immediate.data, immediate.length};
    }

    Buffer source = test::pattern(size, 1);
    Buffer sink = Buffer(size);
    End target = open(1);
    End writer = open(0);
};

// Of the two rdma-core releases in the tests, only the one with direct rings has RDMA write.
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(EfaImmediates);
INSTANTIATE_TEST_SUITE_P(Efa, EfaImmediates,
                         testing::ValuesIn(library_offers_rings()
                                               ? std::vector<std::string>{"direct", "verbs"}
                                               : std::vector<std::string>{}));

TEST_P(EfaImmediates, GoToTheOwnerOfTheirSource) {
    End neighbour = open(0);  // Same address handle as the writer.
    End stranger = open(2);   // Same queue pair number as the writer.
    std::uint32_t owner = 10;
    for (End* from : {&writer, &neighbour, &stranger}) {
        const Route back = target.connect(*from, ++owner);
        ASSERT_TRUE(accepts(back));
        write(*from, back, 0xfedc'ba00 + owner);
        EXPECT_EQ(fields(only_arrival()), (std::array<std::uint32_t, 3>{owner, 0xfedc'ba00 + owner, size}));
        EXPECT_EQ(from->counter("immediates_sent"), 1U);
    }
    EXPECT_EQ(sink, source);
    EXPECT_EQ(target.counter("immediates_received"), 3U);
}

TEST_P(EfaImmediates, OneThatIsKeptOutlastsLapsOfTheReceiveQueue) {
    target = End(1, {{"path", GetParam()}, {"depth", "32"}});
    const Route back = target.connect(writer, 5);
    ASSERT_TRUE(accepts(back));
    write(writer, back, 1000);
    const Incoming kept = only_arrival();
    target.link->keep(kept);
    for (std::uint32_t data = 0; data < 150; ++data) {
        write(writer, back, data);
        ASSERT_EQ(fields(only_arrival())[1], data);
    }
    EXPECT_EQ(fields(kept)[1], 1000U);
    target.link->release(kept);
}

TEST_P(EfaImmediates, OnlyOneRouteEverGetsThoseOfAQueuePair) {
    const Route first = target.connect(writer, 1);
    const Route second = target.connect(writer, 2);
    ASSERT_TRUE(accepts(first));
    EXPECT_FALSE(accepts(second));

    write(writer, second, 7);
    target.link->disconnect(first);
    EXPECT_TRUE(target.link->poll().empty());
    EXPECT_FALSE(accepts(second));

    target.link->disconnect(second);  // The next route has a new address handle.
    const Route third = target.connect(writer, 3);
    target.poll();
    EXPECT_FALSE(accepts(third));
}

TEST_P(EfaImmediates, ARestartedPeerIsAcceptedOnceThoseOfItsPredecessorAreRead) {
    const Route old = target.connect(writer, 1);
    ASSERT_TRUE(accepts(old));
    write(writer, old, 7);
    target.link->disconnect(old);
    writer.link.reset();

    End successor = open(0);
    const Route back = target.connect(successor, 2);
    EXPECT_FALSE(accepts(back));
    EXPECT_TRUE(target.link->poll().empty());
    ASSERT_TRUE(accepts(back));
    write(successor, back, 8);
    EXPECT_EQ(fields(only_arrival())[0], 2U);
}

TEST(EfaImmediatesOffer, NeedsRdmaWrite) {
    const ModelSetting device("CAPS", "no-write");
    const End end(0);
    const Route route = end.connect(end);
    Buffer source(8);
    EXPECT_FALSE(end.link->rdma()->accept_immediates(route));
    EXPECT_EQ(end.link->rdma()->write_with_immediate(route, {source}, {}, 0, 1), Status::unsupported);
}

}  // namespace
}  // namespace braid::driver::efa
