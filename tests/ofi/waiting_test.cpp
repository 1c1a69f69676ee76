// Every way to sleep, with and without the progress thread. Select them with --gtest_filter='Waiting*'.
#include <sys/epoll.h>
#include <unistd.h>

#include <ctime>
#include <thread>

#include "tests/ofi/station.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

enum class Way : std::uint8_t { sread, wait_set, counter, epoll };

/// Waits for a station's operations in one way only, and makes progress in no other.
class Sleeper {
public:
    Sleeper(Station& station, Way way) : station_(station), way_(way) {
        if (way != Way::epoll) return;
        int descriptor = -1;
        must(fi_control(&station.cq->fid, FI_GETWAIT, &descriptor));
        epoll_event interest{.events = EPOLLIN};
        must(epoll_ctl(epoll_, EPOLL_CTL_ADD, descriptor, &interest));
    }
    Sleeper(const Sleeper&) = delete;
    Sleeper& operator=(const Sleeper&) = delete;
    ~Sleeper() { close(epoll_); }

    /// Takes one completion. False if the time ran out first.
    bool await_one(milliseconds timeout) {
        const Clock::time_point deadline = Clock::now() + timeout;
        fi_cq_tagged_entry entry{};
        if (way_ == Way::sread) return fi_cq_sread(station_.cq, &entry, 1, nullptr, timeout.count()) == 1;
        if (way_ == Way::counter) {
            if (fi_cntr_wait(station_.counter, ++awaited_, timeout.count()) != 0) return false;
            return fi_cq_read(station_.cq, &entry, 1) == 1;
        }
        while (fi_cq_read(station_.cq, &entry, 1) != 1) {
            const auto left = std::chrono::ceil<milliseconds>(deadline - Clock::now());
            if (left <= 0ms || !sleep(left.count())) return false;
        }
        return true;
    }

private:
    bool sleep(int timeout) {
        if (way_ == Way::wait_set) return fi_wait(station_.wait_set, timeout) == 0;
        fid* queue = &station_.cq->fid;
        epoll_event event{};
        return fi_trywait(station_.fabric, &queue, 1) == -FI_EAGAIN ||
               epoll_wait(epoll_, &event, 1, timeout) != 0;
    }

    Station& station_;
    Way way_;
    int epoll_ = epoll_create1(EPOLL_CLOEXEC);
    std::uint64_t awaited_ = 0;
};

class Waiting : public testing::TestWithParam<std::tuple<Way, const char*>> {
protected:
    static void run(const std::function<void(Host&, Station&, Sleeper&)>& body) {
        run_hosts(2, [&](Host& host) {
            const auto [way, progress] = GetParam();
            setenv("BRAID_PROGRESS", progress, 1);
            Station station(host, {.wait = way == Way::wait_set ? FI_WAIT_SET : FI_WAIT_FD,
                                   .counted = FI_SEND | FI_RECV | FI_READ});
            Sleeper sleeper(station, way);
            body(host, station, sleeper);
        });
    }
};

/// A wait that slept through its work would still find it done at the timeout, so the time is checked too.
void expect_prompt(Sleeper& sleeper) {
    const Clock::time_point start = Clock::now();
    ASSERT_TRUE(sleeper.await_one(patience()));
    ASSERT_LT(Clock::now() - start, patience());
}

TEST_P(Waiting, FinishesLargeTransfersBeforeItsTimeout) {
    constexpr std::size_t size = 4 << 20;
    run([](Host& host, Station& station, Sleeper& sleeper) {
        Buffer data = host.index() == 0 ? pattern(size, 1) : Buffer(size);
        if (host.index() == 0) {
            fid_mr* region = station.expose(data, 1);
            std::this_thread::sleep_for(30ms);  // So that the receiver is asleep by then.
            must(fi_send(station.ep, data.data(), size, nullptr, 1, nullptr));
            expect_prompt(sleeper);
            // This wait has to serve the peer's read, which completes nothing here.
            must(fi_recv(station.ep, nullptr, 0, nullptr, 1, nullptr));
            expect_prompt(sleeper);
            station.close(&region->fid);
            return;
        }
        must(fi_recv(station.ep, data.data(), size, nullptr, FI_ADDR_UNSPEC, nullptr));
        expect_prompt(sleeper);
        EXPECT_TRUE(has_pattern(data, 1));
        Buffer again(size);
        must(fi_read(station.ep, again.data(), size, nullptr, 0, 0, 1, nullptr));
        expect_prompt(sleeper);
        EXPECT_TRUE(has_pattern(again, 1));
        must(fi_send(station.ep, nullptr, 0, nullptr, 0, nullptr));
        expect_prompt(sleeper);
    });
}

/// Of all threads, the progress thread included.
std::chrono::nanoseconds processor_time() {
    timespec used{};
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

TEST_P(Waiting, IdlesOnUnderOnePercentOfACoreUntilItsTimeout) {
    run([](Host& host, Station& station, Sleeper& sleeper) {
        const fi_addr_t other = 1 - host.index();
        must(fi_recv(station.ep, nullptr, 0, nullptr, other, nullptr));
        must(fi_send(station.ep, nullptr, 0, nullptr, other, nullptr));
        expect_prompt(sleeper);
        expect_prompt(sleeper);
        must(fi_recv(station.ep, nullptr, 0, nullptr, other, nullptr));
        host.barrier();

        constexpr milliseconds idle = 1s;
        const std::chrono::nanoseconds before = processor_time();
        const Clock::time_point start = Clock::now();
        EXPECT_FALSE(sleeper.await_one(idle));
        EXPECT_GE(Clock::now() - start, idle);
        EXPECT_LT((processor_time() - before).count(), std::chrono::nanoseconds(scaled(idle / 100)).count());
    });
}

std::string name_of_case(const testing::TestParamInfo<Waiting::ParamType>& test) {
    const char* ways[] = {"sread", "wait_set", "counter", "epoll"};
    return std::string(ways[static_cast<int>(std::get<0>(test.param))]) + "_" + std::get<1>(test.param);
}

INSTANTIATE_TEST_SUITE_P(, Waiting,
                         testing::Combine(testing::Values(Way::sread, Way::wait_set, Way::counter,
                                                          Way::epoll),
                                          testing::Values("auto", "manual")),
                         name_of_case);

TEST(WaitingEnds, WithItsOwnErrorAtTheTimeout) {
    run_hosts(1, [](Host& host) {
        const Station station(host, {.wait = FI_WAIT_UNSPEC});
        Entry entry{};
        EXPECT_EQ(fi_cq_sread(station.cq, &entry, 1, nullptr, 0), -FI_EAGAIN);
        EXPECT_EQ(fi_cntr_wait(station.counter, 1, 5), -FI_ETIMEDOUT);
        must(fi_cntr_set(station.counter, 1));
        EXPECT_EQ(fi_cntr_wait(station.counter, 1, 0), 0);
        const Station in_set({.wait = FI_WAIT_SET});
        EXPECT_EQ(fi_wait(in_set.wait_set, 5), -FI_ETIMEDOUT);
    });
}

TEST(WaitingEnds, WhenAnotherThreadSignalsOrAnOperationFails) {
    run_hosts(1, [](Host& host) {
        Station station(host, {.wait = FI_WAIT_UNSPEC, .counted = FI_RECV});
        const auto soon = [](const std::function<ssize_t()>& action) {
            return std::jthread([action] {
                std::this_thread::sleep_for(50ms);
                EXPECT_EQ(action(), 0);
            });
        };
        Entry entry{};
        const std::jthread signaller = soon([&] { return fi_cq_signal(station.cq); });
        EXPECT_EQ(fi_cq_sread(station.cq, &entry, 1, nullptr, -1), -FI_EAGAIN);

        must(fi_recv(station.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, context(1)));
        const std::jthread canceller = soon([&] { return fi_cancel(&station.ep->fid, context(1)); });
        EXPECT_EQ(fi_cntr_wait(station.counter, 1, -1), -FI_EAVAIL);
        EXPECT_EQ(fi_cq_sread(station.cq, &entry, 1, nullptr, -1), -FI_EAVAIL);
    });
}

}  // namespace
}  // namespace braid::test
