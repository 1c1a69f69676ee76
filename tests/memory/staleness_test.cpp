// Whatever happens to the pages at an address, the right bytes arrive. Both hosts do the same to their
// buffers.
#include <malloc.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <atomic>
#include <mutex>
#include <thread>

#include "driver/descriptor.hpp"
#include "tests/memory/nic.hpp"

namespace braid::test {
namespace {

constexpr int rounds = 3;
constexpr int read_write = PROT_READ | PROT_WRITE;

Bytes map(void* address = nullptr, std::size_t size = bulk) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address != nullptr ? MAP_FIXED : 0);
    void* mapped = mmap(address, size, read_write, flags, -1, 0);
    EXPECT_NE(mapped, MAP_FAILED);
    return {static_cast<std::byte*>(mapped), size};
}

/// Each round uses the buffer twice, so that the cache is seen to work, and then replaces pages of it.
void check_change(
    const std::function<void(Bytes)>& change, const std::function<Bytes()>& allocate = [] { return map(); }) {
    run_nodes(2, [&](Node& node) {
        greet(node, 1 - node.host.index());
        const Bytes buffer = allocate();
        for (int round = 0; round < rounds; ++round) {
            ASSERT_NO_FATAL_FAILURE(exchange_through(node, buffer, 2 * round));
            const std::uint64_t made = registrations_made(node);
            ASSERT_NO_FATAL_FAILURE(exchange_through(node, buffer, 2 * round + 1));
            EXPECT_EQ(registrations_made(node), made);
            change(buffer);
        }
        EXPECT_GE(registrations_of(node).invalidations, rounds - 1);
    });
}

TEST(Staleness, UnmappedAndMappedAgain) {
    check_change([](Bytes buffer) {
        // A page in the middle, so that no other thread's mapping fits into the hole.
        const Bytes page = buffer.subspan(bulk / 2, 4096);
        ASSERT_EQ(munmap(page.data(), page.size()), 0);
        map(page.data(), page.size());
    });
}

TEST(Staleness, MappedOver) {
    check_change([](Bytes buffer) { map(buffer.data()); });
}

TEST(Staleness, OtherPagesMovedHere) {
    check_change([](Bytes buffer) {
        ASSERT_EQ(mremap(map().data(), bulk, bulk, MREMAP_MAYMOVE | MREMAP_FIXED, buffer.data()),
                  buffer.data());
    });
}

TEST(Staleness, ItsPagesMovedAway) {
    check_change([](Bytes buffer) {
        ASSERT_NE(mremap(buffer.data(), bulk, bulk, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, nullptr), MAP_FAILED);
    });
}

TEST(Staleness, Discarded) {
    check_change([](Bytes buffer) { ASSERT_EQ(madvise(&buffer[bulk - 4096], 4096, MADV_DONTNEED), 0); });
}

TEST(Staleness, TheHeapShrinksAndGrows) {
    const auto on_heap = [] {
        // With room to spare for malloc, so that the buffer stays at the top.
        mallopt(M_TRIM_THRESHOLD, 64 * mib);
        mallopt(M_MMAP_THRESHOLD, 32 * mib);
        void* volatile spare = std::malloc(16 * mib);
        std::free(spare);
        return Bytes(static_cast<std::byte*>(sbrk(bulk)), bulk);
    };
    const auto shrink = [](Bytes buffer) {
        ASSERT_EQ(sbrk(-static_cast<std::intptr_t>(bulk)), buffer.data() + bulk);
        ASSERT_EQ(sbrk(bulk), buffer.data());
    };
    check_change(shrink, on_heap);
}

// The kernel sends no event for this, so such memory must not be cached at all.
TEST(Staleness, ATruncatedFileMapping) {
    run_nodes(2, [](Node& node) {
        for (const int sharing : {MAP_SHARED, MAP_PRIVATE}) {
            const Descriptor file(memfd_create("buffer", 0));
            ASSERT_EQ(ftruncate(file.get(), bulk), 0);
            const Bytes buffer(
                static_cast<std::byte*>(mmap(nullptr, bulk, read_write, sharing, file.get(), 0)), bulk);
            for (int round = 0; round < 2; ++round) {
                ASSERT_NO_FATAL_FAILURE(exchange_through(node, buffer, round));
                ASSERT_EQ(ftruncate(file.get(), 0) + ftruncate(file.get(), bulk), 0);
            }
        }
        EXPECT_GT(link_of(node).rdma_bytes_read, 0U);
        EXPECT_EQ(registrations_of(node).cached_buffers, 0U);
    });
}

// The child lives while the parent writes, so each page has to be copied for one of them.
TEST(Staleness, AForkLeavesTheParentItsPages) {
    run_nodes(2, [](Node& node) {
        const Bytes buffer = map();
        exchange_through(node, buffer, 0);
        std::array<int, 2> gate{};
        ASSERT_EQ(pipe(gate.data()), 0);
        const pid_t child = fork();
        if (child == 0) {
            close(gate[1]);
            char go = 0;
            const bool is_intact = read(gate[0], &go, 1) == 1 && has_pattern(buffer, 1);
            _exit(is_intact && munmap(buffer.data(), bulk) == 0 ? 0 : 1);
        }
        exchange_through(node, buffer, 1);
        map(buffer.data());
        exchange_through(node, buffer, 2);
        int status = -1;
        ASSERT_EQ(write(gate[1], "", 1), 1);
        EXPECT_EQ(waitpid(child, &status, 0), child);
        EXPECT_EQ(status, 0);
        EXPECT_GT(registrations_of(node).hits, 0U);
    });
}

// One thread streams through a ring of buffers, and another replaces the pages of those that are idle.
TEST(Staleness, AnotherThreadChangesPagesInMidStream) {
    run_nodes(2, [](Node& node) {
        constexpr std::size_t count = 3;
        const Bytes all = map(nullptr, count * bulk);
        std::array<std::mutex, count> in_use;
        std::atomic<int> changes = 0;
        const std::jthread changer([&](const std::stop_token& stop) {
            for (std::size_t i = 0; !stop.stop_requested(); ++i, std::this_thread::sleep_for(1ms)) {
                const std::unique_lock lock(in_use[i % count], std::try_to_lock);
                if (!lock) continue;
                std::byte* buffer = &all[i % count * bulk];
                if (i % 2 == 0) map(buffer);
                if (i % 2 == 1) madvise(buffer, bulk, MADV_DONTNEED);
                ++changes;
            }
        });
        for (std::size_t round = 0; round < 8 * count; ++round) {
            const std::lock_guard lock(in_use[round % count]);
            ASSERT_NO_FATAL_FAILURE(exchange_through(node, all.subspan(round % count * bulk, bulk), round));
            node.until([&, before = changes.load()] { return changes > before; });
        }
        EXPECT_GT(registrations_of(node).invalidations, 0U);
    });
}

TEST(Staleness, AWaitingSendKeepsNoKeyToUnmappedNeighbours) {
    run_nodes(2, [](Node& node) {
        const Bytes buffer = map();
        exchange_through(node, buffer, 0);
        const Bytes head = buffer.first(bulk / 2);
        fill_pattern(head, 7);
        node.post_send(1 - node.host.index(), head);
        await_unexpected(node, 1);
        ASSERT_EQ(munmap(&buffer[bulk / 2], bulk / 2), 0);
        node.until([&] { return registrations_of(node).registered_bytes == 0; });
        node.host.barrier();
        Buffer sink(head.size());
        node.post_receive(sink);
        node.complete(2);
        EXPECT_TRUE(has_pattern(sink, 7));
    });
}

TEST(Staleness, UnmappedPagesAreReleasedWithNoFurtherCall) {
    run_nodes(2, [](Node& node) {
        const Bytes buffer = map();
        exchange_through(node, buffer, 0);
        EXPECT_GE(registrations_of(node).registered_bytes, bulk);
        ASSERT_EQ(munmap(buffer.data(), bulk), 0);
        node.until([&] { return registrations_of(node).registered_bytes == 0; });
    });
}

}  // namespace
}  // namespace braid::test
