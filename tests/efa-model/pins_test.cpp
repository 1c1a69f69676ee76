// A registration holds the pages that were there when it was made, whatever is mapped at their address later.
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <thread>

#include "tests/efa-model/nic.hpp"
#include "tests/support/hosts.hpp"

namespace braid::test {
namespace {

constexpr std::size_t size = 8192;
constexpr int read_write = PROT_READ | PROT_WRITE;
constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
constexpr int old_bytes = 1, new_bytes = 2, peers_bytes = 3;

/// Small enough for an ordinary user's `ulimit -l`.
NicOptions pinning(int host) {
    return {.host = host, .settings = {{"PIN", "262144"}}, .memory = size};
}

/// Registered pages, which hold `old_bytes` at first.
class Pages {
public:
    explicit Pages(const Nic& nic, void* address = mmap(nullptr, size, read_write, anonymous, -1, 0))
        : bytes(static_cast<std::byte*>(address), size) {
        fill_pattern(bytes, old_bytes);
        region_ = ibv_reg_mr(nic.domain, address, size,
                             IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
        if (!region_) throw std::system_error(errno, std::generic_category(), "ibv_reg_mr");
    }
    Pages(const Pages&) = delete;
    Pages& operator=(const Pages&) = delete;
    ~Pages() {
        ibv_dereg_mr(region_);
        munmap(bytes.data(), size);
    }

    ibv_sge all() const { return {reinterpret_cast<std::uintptr_t>(bytes.data()), size, region_->lkey}; }
    Card exposed_by(const Nic& nic) const {
        Card card = nic.card();
        card.remote_key = region_->rkey;
        card.address = all().addr;
        return card;
    }
    void replace() const {
        madvise(bytes.data(), size, MADV_DONTNEED);
        fill_pattern(bytes, new_bytes);
    }

    const std::span<std::byte> bytes;

private:
    ibv_mr* region_;
};

class Pins : public ModelTest {
protected:
    void SetUp() override {
        const Nic nic(pinning(0));
        if (counter("unpinned_registrations") > 0) GTEST_SKIP() << "io_uring or pidfd_getfd is not allowed";
    }

    /// A send to itself, which must succeed.
    static void copy(Nic& nic, ibv_sge from, ibv_sge to) {
        nic.receive({to});
        nic.send(nic.meet(nic.card()), {from});
        EXPECT_EQ(nic.outcome(), 0u);
        EXPECT_EQ(nic.outcome(), 0u);
    }

    static void expect_old_pages_after(const std::function<void()>& change, Nic& nic, const Pages& pages) {
        const std::uint64_t before = counter("breach_stale_registration");
        change();
        fill_pattern(pages.bytes, new_bytes);
        copy(nic, pages.all(), nic.slice(0, size));
        EXPECT_TRUE(has_pattern(nic.bytes(0, size), old_bytes));
        fill_pattern(nic.bytes(0, size), peers_bytes);
        copy(nic, nic.slice(0, size), pages.all());
        EXPECT_TRUE(has_pattern(pages.bytes, new_bytes));
        EXPECT_EQ(counter("breach_stale_registration") - before, 2u);
    }

    void expect_stale(int times) {
        while (times-- > 0) expect_breach("breach_stale_registration");
    }
};

TEST_F(Pins, OutlastUnmappingRemappingAndDiscarding) {
    const std::function<void(void*)> changes[] = {
        [](void* at) { syscall(SYS_munmap, at, size); },
        [](void* at) {
            const Mapping elsewhere(size);
            mremap(at, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere.data());
        },
    };
    Nic nic(pinning(0));
    for (const auto& vacate : changes) {
        const Pages pages(nic);
        void* at = pages.bytes.data();
        const auto map_again = [&] {
            vacate(at);
            ASSERT_EQ(mmap(at, size, read_write, anonymous | MAP_FIXED_NOREPLACE, -1, 0), at);
        };
        expect_old_pages_after(map_again, nic, pages);
    }
    const Pages pages(nic);
    expect_old_pages_after([&] { pages.replace(); }, nic, pages);
    expect_stale(6);
}

TEST_F(Pins, OutlastAShrinkingHeap) {
    run_hosts(1, [](Host&) {
        Nic nic(pinning(0));
        const auto page = static_cast<std::intptr_t>(getpagesize());
        const std::intptr_t step = page + size;
        sbrk(-reinterpret_cast<std::intptr_t>(sbrk(0)) & (page - 1));
        void* top = sbrk(step);
        const Pages pages(nic, top);
        const auto shrink_and_grow = [&] {
            sbrk(-step);
            ASSERT_EQ(sbrk(step), top);
        };
        expect_old_pages_after(shrink_and_grow, nic, pages);
        Host::exit();
    });
    expect_stale(2);
}

TEST_F(Pins, OutlastATruncatedFile) {
    Nic nic(pinning(0));
    const int file = memfd_create("pages", MFD_CLOEXEC);
    ASSERT_EQ(ftruncate(file, size), 0);
    const Pages pages(nic, mmap(nullptr, size, read_write, MAP_SHARED, file, 0));
    expect_old_pages_after([&] { ASSERT_EQ(ftruncate(file, 0) | ftruncate(file, size), 0); }, nic, pages);
    close(file);
    expect_stale(2);
}

TEST_F(Pins, APeerReachesTheOldPagesOfAStoppedProcess) {
    const auto peer = [](Host& host) {
        Nic nic(pinning(0));
        host.tell(1, nic.card());
        const Peer owner = nic.meet(host.hear<Card>(1));
        host.stop(1);
        nic.read(owner, nic.slice(0, size));
        EXPECT_EQ(nic.outcome(), 0u);
        EXPECT_TRUE(has_pattern(nic.bytes(0, size), old_bytes));
        fill_pattern(nic.bytes(0, size), peers_bytes);
        nic.write(owner, nic.slice(0, size));
        EXPECT_EQ(nic.outcome(), 0u);
        host.resume(1);
        host.notify(1);
    };
    const auto owner = [](Host& host) {
        Nic nic(pinning(1));
        nic.meet(host.hear<Card>(0));
        const Pages pages(nic);
        pages.replace();
        host.tell(0, pages.exposed_by(nic));
        host.await(0);
        EXPECT_TRUE(has_pattern(pages.bytes, new_bytes));
    };
    run_hosts({peer, owner});
    EXPECT_EQ(counter("stale_remote_accesses"), 2u);
}

TEST_F(Pins, AreNotStaleAfterAForkOrWhileTheBytesChange) {
    Nic nic(pinning(0));
    const Pages pages(nic);
    run_hosts(1, [&](Host&) { EXPECT_TRUE(has_pattern(pages.bytes, old_bytes)); });
    fill_pattern(pages.bytes, new_bytes);
    copy(nic, pages.all(), nic.slice(0, size));
    EXPECT_TRUE(has_pattern(nic.bytes(0, size), new_bytes));

    const std::jthread writer([&](const std::stop_token& stop) {
        const std::atomic_ref flag(*reinterpret_cast<std::uint64_t*>(pages.bytes.data()));
        while (!stop.stop_requested()) flag ^= 1;
    });
    for (int i = 0; i < 300; ++i) copy(nic, pages.all(), nic.slice(0, size));
}

TEST_F(Pins, MixWithRegionsThatAreTooLargeForThem) {
    constexpr std::size_t length = 200'000;
    NicOptions options = pinning(0);
    options.memory = length;
    Nic pinned(options);
    options.memory = 1 << 20;
    Nic unpinned(options);
    EXPECT_EQ(counter("unpinned_registrations"), 1u);

    const Peer to_pinned = unpinned.meet(pinned.card());
    const Peer to_unpinned = pinned.meet(unpinned.card());
    fill_pattern(unpinned.bytes(5, length), 1);
    pinned.read(to_unpinned, pinned.slice(0, length), 5);
    EXPECT_EQ(pinned.outcome(), 0u);
    unpinned.read(to_pinned, unpinned.slice(2 * length, length));
    EXPECT_EQ(unpinned.outcome(), 0u);
    EXPECT_TRUE(has_pattern(unpinned.bytes(2 * length, length), 1));
}

}  // namespace
}  // namespace braid::test
