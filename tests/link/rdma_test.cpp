// Side a copies; side b exposes.

#include "driver/rdma.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "driver/registration.hpp"
#include "driver/registration_cache.hpp"
#include "tests/link/rig.hpp"

namespace braid::driver::rig {
namespace {

constexpr std::size_t usual_size = 300'000;

class RdmaContract : public Contract, public ::testing::WithParamInterface<Access> {
protected:
    void SetUp() override {
        ASSERT_NO_FATAL_FAILURE(Contract::SetUp());
        if (a.link->rdma() == nullptr || b.link->rdma() == nullptr) GTEST_SKIP() << "datagrams only";
        const RdmaTraits& traits = copier().rdma_traits();
        if (!(reading() ? traits.can_read : traits.can_write)) GTEST_SKIP() << "not offered";
    }

    static bool reading() { return GetParam() == Access::read; }
    Rdma& copier() const { return *a.link->rdma(); }
    Rdma& target() const { return *b.link->rdma(); }

    /// A link may refuse while it sets itself up, so this and start() retry.
    Window expose(Bytes bytes) {
        const LocalBuffer buffer{bytes, remote_memory.get()};
        std::optional<Window> window;
        EXPECT_TRUE(
            poll_until([&] { return (window = target().expose(b.route, buffer, GetParam())).has_value(); }));
        if (window) offsets[window->key] = window->address - reinterpret_cast<std::uintptr_t>(bytes.data());
        return window.value_or(Window{});
    }

    Status try_start(Bytes bytes, const Window& window, const std::byte* remote, std::uint64_t cookie) {
        const LocalBuffer local{bytes, local_memory.get()};
        const RemoteSpot spot{.key = window.key,
                              .address = reinterpret_cast<std::uintptr_t>(remote) + offsets[window.key]};
        return reading() ? copier().read(a.route, local, spot, cookie)
                         : copier().write(a.route, local, spot, cookie);
    }

    void start(Bytes local, const Window& window, const std::byte* remote, std::uint64_t cookie) {
        EXPECT_TRUE(poll_until([&] { return try_start(local, window, remote, cookie) == Status::ok; }));
    }

    /// Waits for the one result with this cookie.
    bool succeeds(Side& side, std::uint64_t cookie) {
        const auto results = [&] { return std::ranges::count(side.copied, cookie, &RdmaResult::cookie); };
        EXPECT_TRUE(poll_until([&] { return results() > 0; })) << "no result for " << cookie;
        EXPECT_EQ(results(), 1);
        return results() == 1 && std::ranges::find(side.copied, cookie, &RdmaResult::cookie)->succeeded;
    }

    void revoke(const Window& window, Revocation why) {
        const std::uint64_t cookie = ++last_cookie;
        if (!target().revoke(window, why, cookie)) succeeds(b, cookie);
    }

    void copy(Bytes local, Bytes remote) {
        const Window window = expose(remote);
        start(local, window, remote.data(), ++last_cookie);
        EXPECT_TRUE(succeeds(a, last_cookie));
        EXPECT_TRUE(std::ranges::equal(local, remote)) << local.size() << " bytes";
        revoke(window, Revocation::finished);
    }

    /// Gets a first copy through, so that a later failure is not put down to setting up.
    void warm_up() {
        Payload local = pattern(usual_size, 91);
        Payload remote = pattern(usual_size, 92);
        copy(local, remote);
    }

    bool is_refused(Bytes local, const Window& window, const std::byte* remote) {
        const std::uint64_t cookie = ++last_cookie;
        return try_start(local, window, remote, cookie) != Status::ok || !succeeds(a, cookie);
    }

    static std::unique_ptr<MemoryHandle> pin(Bytes range) {
        return std::make_unique<MemoryHandle>(nullptr, range);
    }

    std::uint64_t last_cookie = 0;
    std::unique_ptr<MemoryHandle> local_memory;
    std::shared_ptr<MemoryHandle> remote_memory;
    std::map<std::uint64_t, std::uint64_t>
        offsets;  ///< By key: the latest window's remote address minus its local one.
};

TEST_P(RdmaContract, CopiesExactlyItsBytesInTheRightDirection) {
    for (const std::size_t size : {1, 4095, 65'537, 3'000'001}) {
        Payload local = pattern(size + 10, 1);
        Payload remote = pattern(size + 10, 2);
        Payload expected_local = local;
        Payload expected_remote = remote;
        if (reading()) std::copy_n(&remote[7], size, &expected_local[3]);
        if (!reading()) std::copy_n(&local[3], size, &expected_remote[7]);
        copy(Bytes(local).subspan(3, size), Bytes(remote).subspan(7, size));
        EXPECT_TRUE(local == expected_local && remote == expected_remote) << size << " bytes";
    }
}

TEST_P(RdmaContract, ManyCopiesShareOneWindow) {
    constexpr std::size_t pieces = 100;
    constexpr std::size_t piece = 20'000;
    Payload local = pattern(pieces * piece, 1);
    Payload remote = pattern(pieces * piece, 2);
    const Window window = expose(remote);
    for (std::size_t i = 0; i < pieces; ++i) {
        start(Bytes(local).subspan(i * piece, piece), window, &remote[i * piece], 1000 + i);
    }
    for (std::size_t i = 0; i < pieces; ++i) ASSERT_TRUE(succeeds(a, 1000 + i));
    EXPECT_TRUE(local == remote);
    revoke(window, Revocation::finished);
}

TEST_P(RdmaContract, PinnedRangesMayOverlapAndEndWhileInUse) {
    Payload local = pattern(3 * usual_size, 1);
    Payload remote = pattern(3 * usual_size, 2);
    const Bytes middle = Bytes(remote).subspan(usual_size, usual_size);
    local_memory = pin(local);
    remote_memory = pin(middle);
    copy(Bytes(local).first(usual_size), middle);

    const auto overlapped = std::exchange(remote_memory, pin(remote));
    const Window window = expose(remote);
    start(local, window, remote.data(), ++last_cookie);
    local_memory.reset();
    EXPECT_TRUE(succeeds(a, last_cookie));
    EXPECT_TRUE(local == remote);
    revoke(window, Revocation::finished);
}

TEST_P(RdmaContract, TheSourceMayBeReadOnlyAndANewMappingIsSeen) {
    void* place = nullptr;
    for (const int fill : {0x11, 0x22}) {
        place = mmap(place, usual_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        ASSERT_NE(place, MAP_FAILED);
        const Bytes source(static_cast<std::byte*>(place), usual_size);
        std::ranges::fill(source, static_cast<std::byte>(fill));
        mprotect(place, usual_size, PROT_READ);
        Payload sink(usual_size);
        copy(reading() ? sink : source, reading() ? source : sink);
        munmap(place, usual_size);
    }
}

TEST_P(RdmaContract, AnAbortedWindowIsShutEvenInPinnedMemory) {
    for (const bool pinned : {false, true}) {
        Payload local = pattern(usual_size, 1);
        Payload remote = pattern(usual_size, 2);
        if (pinned) remote_memory = pin(remote);
        if (!pinned) warm_up();
        const Window window = expose(remote);
        revoke(window, Revocation::aborted);
        EXPECT_TRUE(is_refused(local, window, remote.data()));
        EXPECT_TRUE(remote == pattern(usual_size, 2));
        if (pinned) {
            const std::uint64_t old_offset = offsets[window.key];
            const Window later = expose(remote);
            offsets[window.key] = old_offset;
            EXPECT_TRUE(is_refused(local, window, remote.data())) << "the NIC may have reused its key";
            revoke(later, Revocation::finished);
        }
        remote_memory.reset();
        deliver(a, b, patterns(2, 64, pinned ? 2 : 0));
    }
}

TEST_P(RdmaContract, AnOldKeyReachesNeitherUnmappedPagesNorThoseThatReplaceThem) {
    warm_up();
    constexpr int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    void* place = mmap(nullptr, usual_size, PROT_READ | PROT_WRITE, flags, -1, 0);
    const Bytes remote(static_cast<std::byte*>(place), usual_size);
    const auto cache = RegistrationCache::share();
    remote_memory = cache->acquire(remote, UINT64_MAX);
    Payload local = pattern(usual_size, 1);
    const Window window = expose(remote);
    revoke(window, Revocation::finished);
    remote_memory.reset();
    EXPECT_FALSE(is_refused(local, window, remote.data())) << "the cache keeps the key";

    ASSERT_EQ(mmap(place, usual_size, PROT_READ | PROT_WRITE, flags | MAP_FIXED, -1, 0), place);
    EXPECT_TRUE(eventually([] { return registered_bytes() == 0; }));
    local = pattern(usual_size, 1);
    EXPECT_TRUE(is_refused(local, window, remote.data()));
    EXPECT_TRUE(std::ranges::equal(remote, Payload(usual_size)));
    munmap(place, usual_size);
}

// A NIC reuses keys, so the test does not wait for that: it combines the new key with the old address.
TEST_P(RdmaContract, AnOldKeyOfAOneSidedRegionDoesNotOpenALaterOne) {
    warm_up();
    Payload local = pattern(usual_size, 1);
    Payload remote = pattern(usual_size, 2);
    const auto open = [&] {
        remote_memory = std::make_shared<MemoryHandle>(nullptr, remote, Tenure::pinned, right::remote);
        return expose(remote);
    };
    const Window old = open();
    const std::uint64_t old_offset = offsets[old.key];
    revoke(old, Revocation::finished);
    const Window later = open();
    const std::uint64_t later_offset = std::exchange(offsets[later.key], old_offset);
    EXPECT_TRUE(is_refused(local, old, remote.data()));
    EXPECT_TRUE(is_refused(local, later, remote.data()));
    EXPECT_TRUE(remote == pattern(usual_size, 2));
    offsets[later.key] = later_offset;
    EXPECT_FALSE(is_refused(local, later, remote.data()));
    EXPECT_TRUE(local == remote);
    revoke(later, Revocation::finished);
}

TEST_P(RdmaContract, ACopyPastTheWindowFails) {
    warm_up();
    Payload local = pattern(usual_size, 1);
    Payload remote = pattern(2 * usual_size, 2);
    const Payload before = remote;
    const Window window = expose(Bytes(remote).first(usual_size));
    EXPECT_TRUE(is_refused(local, window, &remote[usual_size / 2]));
    revoke(window, Revocation::aborted);
    EXPECT_TRUE(std::equal(remote.begin() + usual_size, remote.end(), before.begin() + usual_size));
}

TEST_P(RdmaContract, ResultsStillComeAfterDisconnect) {
    warm_up();
    Payload local = pattern(10 * usual_size, 1);
    Payload remote = pattern(10 * usual_size, 2);
    const Window window = expose(remote);
    start(local, window, remote.data(), ++last_cookie);
    a.link->disconnect(a.route);
    b.link->disconnect(b.route);
    EXPECT_TRUE(!succeeds(a, last_cookie) || local == remote);
    revoke(window, Revocation::aborted);
}

INSTANTIATE_TEST_SUITE_P(Both, RdmaContract, ::testing::Values(Access::read, Access::write),
                         [](const auto& test) { return test.param == Access::read ? "read" : "write"; });

}  // namespace
}  // namespace braid::driver::rig
