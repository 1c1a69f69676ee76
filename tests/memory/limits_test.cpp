// A cache that is off, full or refused costs speed and no data, and says so once.
#include <sys/resource.h>
#include <sys/syscall.h>

#include "driver/registration_cache.hpp"
#include "tests/memory/nic.hpp"
#include "tests/shm/faults.hpp"
#include "tests/support/log.hpp"

namespace braid::test {
namespace {

std::size_t lines_with(const std::string& log, const std::string& phrase) {
    std::size_t count = 0;
    for (auto at = log.find(phrase); at != std::string::npos; at = log.find(phrase, at + 1)) ++count;
    return count;
}

/// Goes twice through so many buffers, and returns what was logged.
std::string cycle(Node& node, Bytes memory, std::size_t size) {
    const std::size_t count = memory.size() / size;
    set_log_level(LogLevel::warn);
    return log_of([&] {
        for (std::size_t round = 0; round < 2 * count; ++round) {
            exchange_through(node, memory.subspan(round % count * size, size), round);
        }
    });
}

TEST(Limits, WithoutUserfaultfdTheCacheTurnsItselfOff) {
    run_nodes(2, [](Node& node) {
        forbid(SYS_userfaultfd);
        const std::string log = cycle(node, Mapping(bulk).bytes(), bulk);
        EXPECT_EQ(lines_with(log, "the registration cache is off"), 1U) << log;
        EXPECT_EQ(lines_with(log, "allow userfaultfd"), 1U) << log;
        EXPECT_FALSE(registrations_of(node).caching);
        EXPECT_EQ(registrations_made(node), 4U);
        EXPECT_EQ(link_of(node).rdma_bytes_read, 2 * bulk);
        node.until([&] { return registrations_of(node).registered_bytes == 0; });
    });
}

TEST(Limits, TheCacheStartsOnceThereAreDescriptors) {
    run_nodes(1, [](Node&) {
        const auto cache = driver::RegistrationCache::share();
        const Mapping memory(bulk);
        set_log_level(LogLevel::warn);
        const std::string log = log_of([&] {
            for (const std::size_t spare : {0, 1}) {
                const auto taken = take_descriptors(spare);
                EXPECT_EQ(cache->acquire(memory, bulk), nullptr);
            }
        });
        EXPECT_EQ(lines_with(log, "ulimit -n"), 1U) << log;
        EXPECT_NE(cache->acquire(memory, bulk), nullptr);
    });
}

TEST(Limits, TheCacheCanBeTurnedOff) {
    run_hosts(2, [](Host& host) {
        setenv("BRAID_REGISTRATION_CACHE", " Off ", 1);
        Node node(host);
        EXPECT_EQ(cycle(node, Mapping(bulk).bytes(), bulk), "");
        EXPECT_FALSE(registrations_of(node).caching);
        EXPECT_EQ(registrations_made(node), 4U);
    });
}

TEST(Limits, AFullCacheEvictsTheLeastRecentlyUsed) {
    run_hosts(2, [](Host& host) {
        Node node(host, {}, Domain({.registration_cache = 2 * bulk}));
        const Mapping memory(3 * bulk);
        const std::string log = cycle(node, memory, bulk);
        EXPECT_EQ(lines_with(log, "raise BRAID_REGISTRATION_CACHE"), 1U) << log;
        const RegistrationStatistics full = registrations_of(node);
        EXPECT_EQ(full.cached_bytes, 2 * bulk);
        EXPECT_EQ(full.evictions, 4U);
        exchange_through(node, memory.bytes().last(bulk), 9);
        EXPECT_EQ(registrations_of(node).misses, full.misses);

        exchange_through(node, memory, 10);
        EXPECT_EQ(link_of(node).rdma_bytes_read, 10 * bulk) << "a buffer above the limit goes by RDMA too";
    });
}

/// Packet memory takes 6 MiB on verbs and 13 MiB on efa. The limit leaves a few more.
void limit_locked_memory() {
    const bool is_model = has_efa_model();
    const std::size_t limit = is_model ? 18 * mib : 10 * mib;
    setenv("EFA_MODEL_LIMITS", ("memlock=" + std::to_string(limit)).c_str(), 1);
    if (is_model) return;
    const rlimit locked{limit, limit};
    ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &locked), 0);
    ASSERT_EQ(setuid(65'534), 0);
}

TEST(Limits, UnderASmallMemlockLimitTheCacheMakesRoom) {
    run_hosts(2, [](Host& host) {
        limit_locked_memory();
        Node node(host);
        constexpr std::size_t size = 2 * bulk;
        const Mapping memory(8 * size);
        EXPECT_EQ(cycle(node, memory, size), "");
        EXPECT_GT(registrations_of(node).evictions, 0U);
        EXPECT_EQ(link_of(node).rdma_bytes_read, 16 * size);
    });
}

}  // namespace
}  // namespace braid::test
