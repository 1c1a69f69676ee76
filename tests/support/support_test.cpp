// The harness itself: every kind of failure in a host must fail the test.
#include <gtest/gtest-spi.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include "tests/support/hosts.hpp"
#include "tests/support/pattern.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

void hang(Host& host) {
    host.await(host.index());
}

TEST(Hosts, ExchangeValues) {
    run_hosts(3, [](Host& host) {
        EXPECT_EQ(host.exchange(host.index() * 7), (std::vector{0, 7, 14}));
        host.barrier();
        EXPECT_EQ(host.exchange(std::to_string(host.index()))[2], "2");
    });
}

TEST(Hosts, AFailureReachesTheTest) {
    EXPECT_NONFATAL_FAILURE_ON_ALL_THREADS(run_hosts(2, [](Host& host) { EXPECT_EQ(host.index(), 0); }),
                                           "host 1");
}

TEST(Hosts, AnAssertionOrAnExceptionEndsAll) {
    EXPECT_NONFATAL_FAILURE_ON_ALL_THREADS(run_hosts({hang, [](Host&) { FAIL() << "broken"; }}), "broken");
    EXPECT_NONFATAL_FAILURE_ON_ALL_THREADS(
        run_hosts({hang, [](Host&) { throw std::runtime_error("thrown"); }}), "thrown");
}

TEST(Hosts, AnUnplannedDeathIsAFailure) {
    EXPECT_NONFATAL_FAILURE_ON_ALL_THREADS(run_hosts({hang, [](Host&) { std::raise(SIGKILL); }}),
                                           "host 1 died");
}

TEST(Hosts, AHangIsLocated) {
    EXPECT_NONFATAL_FAILURE_ON_ALL_THREADS(run_hosts(1, hang, {.limit = 2s}), "support_test.cpp");
}

TEST(Hosts, StopResumeAndKill) {
    run_hosts({[](Host& host) {
                   host.stop(1);
                   host.notify(1);
                   std::this_thread::sleep_for(20ms);
                   EXPECT_FALSE(host.has_news(1));
                   host.resume(1);
                   host.await(1);
                   host.kill(1);
                   host.barrier();
               },
               [](Host& host) {
                   host.await(0);
                   host.notify(0);
                   hang(host);
               }});
}

TEST(Hosts, PlacesWrapAround) {
    ::setenv("RIG_DEVICES_0", "first", 1);
    ::setenv("RIG_ENV_1", "BRAID_DEVICES=second OTHER=x", 1);
    run_hosts(3, [](Host& host) {
        EXPECT_STREQ(std::getenv("BRAID_DEVICES"), host.index() == 1 ? "second" : "first");
    });
    ::unsetenv("RIG_DEVICES_0");
    ::unsetenv("RIG_ENV_1");
}

TEST(Pattern, ShowsWrongAndMisplacedBytes) {
    Buffer data = pattern(10'000, 1);
    EXPECT_TRUE(has_pattern(data, 1));
    EXPECT_TRUE(has_pattern(std::span(data).subspan(13), 1, 13));
    EXPECT_FALSE(has_pattern(std::span(data).subspan(8), 1));
    EXPECT_FALSE(has_pattern(data, 2));
    EXPECT_FALSE(is_zero(data));
    data.back() = std::byte{0};
    EXPECT_FALSE(has_pattern(data, 1));
}

}  // namespace
}  // namespace braid::test
