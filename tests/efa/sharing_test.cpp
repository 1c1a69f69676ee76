// What a process's links share on one NIC, and that sharing gives a peer no further access.

#include <deque>
#include <thread>

#include "driver/rdma.hpp"
#include "efa/driver.hpp"
#include "tests/efa/model.hpp"
#include "tests/support/child.hpp"

namespace braid::driver::efa {
namespace {

using test::Buffer;

bool reaches(End& from, End& to) {
    const Route route = from.connect(to);
    to.received.clear();
    return from.send(route, {}) && poll_until({&from, &to}, [&] { return !to.received.empty(); });
}

TEST(EfaDevice, LinksShareOneProtectionDomainUntilTheLastCloses) {
    const Growth domains("protection_domains");
    std::deque<End> ends;
    for (const char* mode : {"srd", "ud", "srd"}) ends.emplace_back(0, OptionValues{{"mode", mode}});
    ASSERT_TRUE(driver().describe(spec_with()));
    EXPECT_EQ(*domains, 1U);

    ends.pop_front();
    ends.emplace_back(0);
    EXPECT_TRUE(reaches(ends[1], ends[2]));
    EXPECT_EQ(*domains, 1U);

    ends.clear();
    const End later(0);
    EXPECT_EQ(*domains, 2U);
}

TEST(EfaDevice, ThreadsShareItAndItsAddressHandles) {
    const End remote(1);
    const Growth domains("protection_domains");
    const End first(0);
    const auto open_and_connect = [&] {
        const std::unique_ptr<Link> link = driver().open(spec_with(), {});
        for (int round = 0; round < 200; ++round) {
            Route route = 0;
            ASSERT_EQ(link->connect(remote.traits().locator, 0, route), Status::ok);
            link->disconnect(route);
        }
    };
    const auto in_four_threads = [&] {
        std::array<std::jthread, 4> threads;
        for (std::jthread& thread : threads) thread = std::jthread(open_and_connect);
    };
    in_four_threads();
    EXPECT_EQ(first.counter("address_handles"), 0U);

    const Growth handles("address_handles");
    first.connect(remote);
    in_four_threads();
    EXPECT_EQ(*handles, 1U);
    EXPECT_EQ(*domains, 1U);
}

TEST(EfaDevice, AForkedChildOpensItsOwn) {
    End parent(0);
    const Route route = parent.connect(parent);
    EXPECT_TRUE(test::holds_in_child([&] {
        End own(0);  // Commands on the inherited context would fail.
        parent.link.reset();
        return reaches(own, own);
    }));
    ASSERT_TRUE(parent.send(route, {}));
    EXPECT_TRUE(poll_until({&parent}, [&] { return !parent.received.empty(); }));
}

/// Two links on one NIC own `source`, and a third, on another host, reads it.
class EfaPinned : public testing::Test {
protected:
    static constexpr std::size_t size = 100'000;

    Window expose(const End& owner, Bytes bytes) {
        return owner.link->rdma()->expose(owner.connect(reader), {bytes, &*memory}, Access::read).value();
    }

    /// The bytes start `offset` into the window.
    bool can_read(const End& through, const Window& window, ConstBytes bytes, std::int64_t offset = 0) {
        Buffer sink(bytes.size());
        const RemoteSpot spot{window.key, window.address + offset};
        reader.copied.clear();
        EXPECT_EQ(reader.link->rdma()->read(reader.connect(through), {sink}, spot, 1), Status::ok);
        EXPECT_TRUE(poll_until({&reader}, [&] { return !reader.copied.empty(); }));
        EXPECT_EQ(reader.copied.at(0).succeeded, std::ranges::equal(sink, bytes));
        return reader.copied.at(0).succeeded;
    }

    Buffer all = test::pattern(2 * size, 1);
    Bytes source = Bytes(all).first(size);
    std::optional<MemoryHandle> memory{std::in_place, nullptr, source};
    End first{0};
    End second{0};
    End reader{1};
};

TEST_F(EfaPinned, IsRegisteredOnceForEachNic) {
    const End on_another_nic(2);
    const Growth registrations("registrations");
    const Window head = expose(first, source.first(1000));
    const Window tail = expose(second, source.last(1000));
    EXPECT_EQ(*registrations, 1U);
    expose(on_another_nic, source);
    EXPECT_EQ(*registrations, 2U);
    EXPECT_TRUE(can_read(first, head, source.first(1000)));
    EXPECT_TRUE(can_read(second, tail, source.last(1000)));
}

TEST_F(EfaPinned, AKeyReachesOnlyItsRange) {
    const Bytes outside = Bytes(all).last(size);
    EXPECT_FALSE(can_read(first, expose(first, source), outside, size));

    const Window single = expose(first, outside);  // The handle does not cover it.
    EXPECT_TRUE(can_read(first, single, outside));
    EXPECT_FALSE(can_read(first, single, source, -std::int64_t{size}));
}

TEST_F(EfaPinned, AnAbortEndsAccessThroughEveryLink) {
    const Window aborted = expose(first, source);
    expose(second, source);
    first.link->rdma()->revoke(aborted, Revocation::aborted, 1);
    EXPECT_FALSE(can_read(first, aborted, source));
    EXPECT_FALSE(can_read(second, aborted, source));

    EXPECT_TRUE(can_read(second, expose(second, source), source));
    EXPECT_FALSE(can_read(second, aborted, source));
}

TEST_F(EfaPinned, AKeyEndsWithTheLinkThatGaveItOut) {
    second.connect(reader);
    const Window window = expose(first, source);
    first.link->rdma()->revoke(window, Revocation::finished, 1);
    ASSERT_TRUE(can_read(second, window, source));
    first.link.reset();
    EXPECT_FALSE(can_read(second, window, source));
}

TEST_F(EfaPinned, AKeyEndsWithItsHandle) {
    const Window window = expose(first, source);
    EXPECT_TRUE(can_read(first, window, source));
    memory.reset();
    EXPECT_FALSE(can_read(first, window, source));
    EXPECT_TRUE(first.link->rdma()->revoke(window, Revocation::aborted, 1));
}

TEST_F(EfaPinned, AHandleMayOutliveEveryLink) {
    expose(first, source);
    const Growth domains("protection_domains");
    const Growth refusals("refused_commands");
    first.link.reset();
    second.link.reset();
    memory.reset();
    EXPECT_EQ(*refusals, 0U);
    const End later(0);
    EXPECT_EQ(*domains, 1U);
}

}  // namespace
}  // namespace braid::driver::efa
