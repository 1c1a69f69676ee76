// Many peers and many endpoints: what they cost, and that the kernel's limits lose nothing.
#include <unistd.h>

#include <algorithm>

#include "tests/shm/costs.hpp"
#include "tests/shm/fake.hpp"
#include "tests/shm/faults.hpp"
#include "tests/support/log.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

// Each rank sends so many frames to each other one, as fast as they are taken.
void all_to_all(Host& host, Rank& rank, std::uint32_t count, std::size_t size) {
    const std::uint32_t expected = rank.endpoint.received() + count * (host.count() - 1);
    std::vector<std::uint32_t> left(host.count(), count);
    left[host.index()] = 0;
    rank.sleep_until([&] {
        for (int step = 1; step < host.count(); ++step) {
            const int other = (host.index() + step) % host.count();
            while (left[other] != 0 && rank.to(other).try_send(size)) --left[other];
        }
        return std::ranges::max(left) == 0 && rank.endpoint.received() == expected;
    });
}

TEST(Crowd, SixtyFourRanksTakeFourMiBAndTwelveDescriptorsEachAtMost) {
    allow_many_descriptors();  // For the sockets between the hosts.
    run_hosts(64,
              [](Host& host) {
                  const std::size_t descriptors = open_descriptors();
                  Rank rank(host);
                  for (const std::uint32_t count : {1, 20}) {
                      all_to_all(host, rank, count, (16 << 10) + 11);
                      host.barrier();
                      rank.arm();
                      if (host.index() == 0) {
                          std::printf("%u frames to each: %zu KiB, %zu descriptors\n", count,
                                      largest_segment_bytes() >> 10, open_descriptors() - descriptors);
                          std::fflush(stdout);
                      }
                      EXPECT_LE(largest_segment_bytes(), 4U << 20);
                      EXPECT_LE(open_descriptors() - descriptors, 12U);
                      host.barrier();
                  }
              },
              {.limit = 240s});
}

// The kernel holds no more descriptors in a user's sockets than the sender's limit on open ones.
TEST(Crowd, RanksThatTheKernelRefusesBackOff) {
    constexpr int ranks = 48;
    allow_many_descriptors();
    run_hosts(ranks,
              [](Host& host) {
                  const LogCapture log;
                  if (geteuid() == 0) become_user(50'000 + getppid() % 10'000);  // Root has no such limit.
                  Rank rank(host);
                  limit_descriptors(open_descriptors() + 64);
                  const auto start = std::chrono::steady_clock::now();
                  // Half of the ranks read nothing yet, so hellos pile up whoever runs when.
                  if (host.index() < ranks / 2) {
                      for (int other = ranks / 2; other < ranks; ++other) rank.to(other);
                  }
                  host.barrier();
                  all_to_all(host, rank, 1, 64);
                  const std::uint64_t refused = rank.endpoint.counter("hellos_refused");
                  // After each hello that gets through, the waits double from 1 ms to 128 ms.
                  EXPECT_LE(refused, 8U * ranks + (std::chrono::steady_clock::now() - start) / 128ms);
                  const auto all = host.exchange(refused);
                  EXPECT_GT(std::ranges::max(all), 0U);
              },
              {.limit = 240s});
}

TEST(Crowd, MoreClientsThanAServerHasDescriptorsComeAndGoWhileItIsStopped) {
    constexpr std::uint32_t clients = 600;
    run_hosts(2, [](Host& host) {
        Rank rank(host);
        if (host.index() == 1) {
            host.stop(0);
            for (std::uint32_t i = 0; i < clients; ++i)
                Station().endpoint.connect(rank.addresses[0]).send_now(5);
            host.resume(0);
        } else {
            const std::vector<Descriptor> hoard = take_descriptors(4);
            rank.sleep_until([&] {
                return rank.endpoint.received() == 5 * clients &&
                       rank.endpoint.counter("segments_mapped") == 0;
            });
        }
        host.barrier();
    });
}

TEST(Crowd, BuffersThatABurstNeededGoBackToTheKernel) {
    run_hosts(1, [](Host&) {
        Station hub;
        std::array<FakeDomain, 10> others;  // One alone would not get so many buffers.
        std::deque<FakeEndpoint> spokes;
        for (int i = 0; i < 300; ++i) {
            const FakeEndpoint& spoke = spokes.emplace_back(others[i % others.size()]);
            hub.endpoint.connect(spoke.address).send_now(1, 16 << 10);
        }
        EXPECT_GT(largest_segment_bytes(), 4U << 20);
        for (FakeEndpoint& spoke : spokes) spoke.domain.sleep_until([&] { return spoke.received() == 1; });
        hub.poll_until([&] { return largest_segment_bytes() < 2U << 20; });
        for (FakeEndpoint& spoke : spokes) hub.endpoint.connect(spoke.address).send_now(1, 16 << 10);
        spokes.back().domain.sleep_until([&] { return spokes.back().received() == 2; });
    });
}

TEST(Crowd, AStoppedDomainWithManyEndpointsLeavesBuffersForOtherPeers) {
    run_hosts(1, [](Host&) {
        Station hub;
        Station healthy;
        FakeDomain stopped;
        std::deque<FakeEndpoint> spokes;
        for (int i = 0; i < 600; ++i)
            hub.endpoint.connect(spokes.emplace_back(stopped).address).try_send(100);

        FakeHandler& out = hub.endpoint.connect(healthy.endpoint.address);
        for (std::uint32_t count = 1; count <= 20; ++count) {
            ASSERT_TRUE(out.try_send(16 << 10));
            healthy.sleep_until([&] { return healthy.endpoint.received() == count; });
        }

        // The sends that were refused work once the domain reads again.
        for (FakeEndpoint& spoke : spokes) {
            FakeHandler& handler = hub.endpoint.connect(spoke.address);
            poll_all_until({&hub, &stopped}, [&] { return handler.sent == 1 || handler.try_send(100); });
            stopped.sleep_until([&] { return spoke.received() == 1; });
        }
    });
}

TEST(Crowd, IdleEndpointsTakeNoDescriptorAndNoSharedMemory) {
    run_hosts(1, [](Host&) {
        Station station;
        station.poll();
        const std::size_t descriptors = open_descriptors();
        const std::size_t bytes = largest_segment_bytes();
        std::deque<FakeEndpoint> idle;
        for (int i = 0; i < 1000; ++i) idle.emplace_back(station);
        station.poll();
        EXPECT_EQ(open_descriptors(), descriptors);
        EXPECT_EQ(largest_segment_bytes(), bytes);
    });
}

}  // namespace
}  // namespace braid::test
