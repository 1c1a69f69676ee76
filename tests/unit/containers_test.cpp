#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <utility>

#include "datapath/base/pool.hpp"
#include "datapath/base/timers.hpp"
#include "datapath/message/address_book.hpp"
#include "datapath/message/completions.hpp"

namespace braid {
namespace {

TEST(Pool, AnIdDiesWithItsObject) {
    Pool<int> pool;
    int* first = pool.create();
    const std::uint64_t id = Pool<int>::id_of(*first);
    EXPECT_EQ(pool.find(id), first);
    pool.destroy(*first);
    EXPECT_EQ(pool.find(id), nullptr);
    EXPECT_EQ(pool.create(), first);
    EXPECT_EQ(pool.find(id), nullptr);
    EXPECT_EQ(pool.find(UINT64_MAX), nullptr);
}

struct IdleTimer final : Timer {
    void on_timer(Time /*now*/) noexcept override {}
};

TEST(Timers, FireByTheirEarliestDeadlineUnlessCancelled) {
    constexpr std::size_t count = 500;
    std::mt19937 random(1);
    std::vector<IdleTimer> all(count);
    std::vector<Time> expected(count, never);
    Timers timers;
    for (std::size_t i = 0; i < count; ++i) ASSERT_TRUE(timers.enroll());
    for (int step = 0; step < 5000; ++step) {
        const std::size_t i = random() % count;
        const Time deadline(Duration(random() % 1000));
        if (random() % 4 == 0) {
            timers.cancel(all[i]);
            expected[i] = never;
        } else {
            timers.fire_by(all[i], deadline);
            expected[i] = std::min(expected[i], deadline);
        }
    }
    for (Time now{}; now < Time(Duration(1000)); now += Duration(1)) {
        while (Timer* timer = timers.pop_expired(now)) {
            ASSERT_EQ(std::exchange(expected[static_cast<IdleTimer*>(timer) - all.data()], never), now);
        }
    }
    EXPECT_EQ(std::ranges::count(expected, never), count);
}

driver::Address address_of(std::uint32_t number) {
    return {.home = driver::shm_locator(number), .incarnation = number + 1};
}

TEST(AddressBook, FindsEachOfManyAndReusesTheLowestIndex) {
    constexpr std::uint32_t count = 100'000;
    message::AddressBook book([](PeerId /*reused*/) {});
    for (std::uint32_t i = 0; i < count; ++i) ASSERT_EQ(book.insert(address_of(i)), PeerId{i});
    for (std::uint32_t i = 0; i < count; ++i) ASSERT_EQ(book.find(address_of(i)), PeerId{i});
    book.remove(PeerId{900});
    book.remove(PeerId{7});
    EXPECT_EQ(book.find(address_of(7)), any_peer);
    EXPECT_EQ(book.at(PeerId{7}), nullptr);
    EXPECT_EQ(book.insert(address_of(900)), PeerId{7});
    EXPECT_EQ(book.find(address_of(900)), PeerId{7});
}

TEST(CompletionRing, AFailureCanBeTakenFromTheMiddleAcrossGrowth) {
    message::CompletionRing ring;
    for (std::uint32_t i = 0; i < 300; ++i) {
        const driver::Address peer = address_of(i);
        ASSERT_TRUE(ring.make_room());
        ring.reserve();
        ring.push({.tag = i, .status = i % 100 == 50 ? Status::peer_died : Status::ok}, &peer, {});
    }
    const auto failure = ring.take_failure();
    ASSERT_TRUE(failure);
    EXPECT_EQ(failure->completion.tag, 50U);
    EXPECT_EQ(failure->address, driver::pack(address_of(50)));

    std::vector<Completion> out(300);
    ASSERT_EQ(ring.take(out, true), 149U);
    for (std::uint32_t i = 0; i < 149; ++i) EXPECT_EQ(out[i].tag, i < 50 ? i : i + 1);
    EXPECT_TRUE(ring.failure_is_next());
    EXPECT_EQ(ring.take({out.data(), 2}, false), 2U);
    EXPECT_EQ(ring.take_failure()->address, driver::pack(address_of(250)));
}

}  // namespace
}  // namespace braid
