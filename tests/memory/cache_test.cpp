// The cache and its monitor by themselves, with no NIC.
#include <sys/mman.h>

#include <thread>

#include "driver/registration_cache.hpp"
#include "tests/support/pattern.hpp"

namespace braid::driver {
namespace {

constexpr std::uint64_t ample = 1 << 30;

class Cache : public testing::Test {
protected:
    static Bytes pages(const test::Mapping& memory, std::size_t first, std::size_t count) {
        return memory.bytes().subspan(first * page, count * page);
    }

    static inline const std::size_t page = getpagesize();
    std::shared_ptr<RegistrationCache> cache = RegistrationCache::share();
};

TEST_F(Cache, AHandleCoversTheBuffersPagesAndNoNeighbour) {
    const test::Mapping memory(8 * page);
    auto first = cache->acquire(pages(memory, 1, 2).subspan(7, page), ample);
    auto overlapping = cache->acquire(pages(memory, 2, 3), ample);
    ASSERT_TRUE(first && overlapping);
    EXPECT_EQ(first->range().data(), pages(memory, 1, 2).data());
    EXPECT_EQ(first->range().size(), 2 * page);
    EXPECT_EQ(overlapping->range().size(), 3 * page);
    EXPECT_EQ(cache->acquire(pages(memory, 1, 1), ample), first);

    EXPECT_EQ(cache->acquire(memory, ample), nullptr) << "buffers that are in use stay watched";
    first = overlapping = nullptr;
    const auto whole = cache->acquire(memory, ample);
    EXPECT_EQ(cache->acquire(pages(memory, 1, 1), ample), whole);
    EXPECT_EQ(cache->statistics().cached_buffers, 1U);
}

TEST_F(Cache, AChangeDropsExactlyTheBuffersThatItTouches) {
    const test::Mapping memory(8 * page);
    const std::array buffers = {pages(memory, 0, 3), pages(memory, 1, 3), pages(memory, 3, 3),
                                pages(memory, 4, 4)};
    std::vector<std::shared_ptr<MemoryHandle>> handles;
    handles.reserve(buffers.size());
    for (const Bytes buffer : buffers) handles.push_back(cache->acquire(buffer, ample));
    ASSERT_EQ(madvise(pages(memory, 3, 1).data(), page, MADV_DONTNEED), 0);
    for (std::size_t i = 0; i < buffers.size(); ++i) {
        EXPECT_EQ(cache->acquire(buffers[i], ample) == handles[i], i == 0 || i == 3) << i;
    }
}

TEST_F(Cache, IsBoundedInCountAndKeepsWhatIsInUse) {
    const test::Mapping memory((RegistrationCache::max_entries + 10) * page);
    const auto in_use = cache->acquire(pages(memory, 0, 1), ample);
    for (std::size_t i = 1; i < memory.size() / page; ++i)
        ASSERT_TRUE(cache->acquire(pages(memory, i, 1), ample));
    EXPECT_EQ(cache->statistics().cached_buffers, RegistrationCache::max_entries);
    EXPECT_TRUE(RegistrationCache::make_room(UINT64_MAX));
    EXPECT_FALSE(RegistrationCache::make_room(UINT64_MAX));
    EXPECT_EQ(cache->acquire(pages(memory, 0, 1), ample), in_use);
}

TEST_F(Cache, SharedOrUnmappedMemoryIsNotCached) {
    const test::Mapping shared(page, test::Mapping::Sharing::across_fork);
    EXPECT_EQ(cache->acquire(shared, ample), nullptr);
    const test::Mapping with_hole(3 * page);
    ASSERT_EQ(munmap(pages(with_hole, 1, 1).data(), page), 0);
    EXPECT_EQ(cache->acquire(with_hole, ample), nullptr);
}

TEST_F(Cache, WatchedMemoryWorksAsBefore) {
    const test::Mapping memory(8 * page);
    ASSERT_TRUE(cache->acquire(pages(memory, 2, 2), ample));
    ASSERT_EQ(madvise(memory.data(), memory.size(), MADV_DONTNEED), 0);
    EXPECT_EQ(getentropy(pages(memory, 2, 1).data(), 8), 0) << "the kernel faults a page in";
    void* moved =
        mremap(memory.data(), memory.size(), memory.size(), MREMAP_MAYMOVE | MREMAP_DONTUNMAP, nullptr);
    ASSERT_NE(moved, MAP_FAILED) << "the mapping was split";
    munmap(moved, memory.size());
}

// The new pages are there before the thread that mapped them has reported the change.
TEST_F(Cache, AChangeCountsBeforeItsCallHasReturned) {
    const test::Mapping memory(page);
    auto* const first_byte = reinterpret_cast<volatile char*>(memory.data());
    for (int round = 0; round < 300; ++round) {
        *first_byte = 1;
        const auto before = cache->acquire(memory, ample);
        const std::jthread changer([&] {
            EXPECT_NE(mmap(memory.data(), page, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
                      MAP_FAILED);
        });
        while (*first_byte != 0) std::this_thread::yield();
        const auto after = cache->acquire(memory, ample);
        ASSERT_TRUE(after == nullptr || after != before) << round;
    }
}

TEST(MemoryMonitor, TooManyChangesCountAsAllOfMemory) {
    const test::Mapping memory(getpagesize());
    MemoryMonitor monitor;
    const auto begin = reinterpret_cast<std::uintptr_t>(memory.data());
    ASSERT_TRUE(monitor.watch({begin, begin + memory.size()}));
    for (int i = 0; i < 1100; ++i) ASSERT_EQ(madvise(memory.data(), memory.size(), MADV_DONTNEED), 0);
    EXPECT_EQ(monitor.take_change().value().size(), UINTPTR_MAX);
}

}  // namespace
}  // namespace braid::driver
