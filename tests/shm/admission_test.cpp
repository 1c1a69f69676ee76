// Peers that are refused, or must wait while one end is short of descriptors or memory.
#include <fcntl.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "driver/shm/directory.hpp"
#include "driver/shm/layout.hpp"
#include "driver/shm/shared.hpp"
#include "driver/shm/socket.hpp"
#include "tests/shm/costs.hpp"
#include "tests/shm/fake.hpp"
#include "tests/shm/faults.hpp"
#include "tests/support/log.hpp"
#include "tests/support/pattern.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;
namespace shm = driver::shm;

void drop_capabilities() {
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
    ASSERT_EQ(syscall(SYS_capset, &header, none.data()), 0);
}

TEST(Admission, MemoryThatCanShrinkOrIsTooSmallOrReadOnlyIsRefused) {
    run_hosts(1, [](Host&) {
        const LogCapture log;
        Station receiver;
        const Descriptor unsealed(memfd_create("unsealed", MFD_CLOEXEC));
        ASSERT_EQ(ftruncate(unsealed.get(), sizeof(shm::Segment)), 0);
        const driver::PrivateDescriptor small = shm::create_memory("small", 4096);
        const Descriptor read_only(memfd_create("read-only", MFD_CLOEXEC | MFD_ALLOW_SEALING));
        ASSERT_EQ(ftruncate(read_only.get(), sizeof(shm::Segment)), 0);
        ASSERT_EQ(fcntl(read_only.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_WRITE), 0);
        for (const int memory : {unsealed.get(), small.get(), read_only.get(), -1}) {
            const auto socket = shm::Socket::connect(receiver.id);
            ASSERT_TRUE(socket.send({.transport = receiver.id ^ 1ULL << 40}, memory));
            receiver.poll_until([&] { return shm::is_readable(socket.get()); });
            EXPECT_EQ(receiver.endpoint.counter("segments_mapped"), 0U);
        }
        EXPECT_EQ(log.count("not a segment"), 3U);
    });
}

TEST(Admission, SendersThatConnectAndSayNothingTakeFewDescriptorsAndHoldUpNobody) {
    run_hosts(1, [](Host&) {
        Station receiver;
        Station sender;
        std::vector<shm::Socket> silent(50);
        for (shm::Socket& socket : silent) socket = shm::Socket::connect(receiver.id);
        const std::size_t descriptors = open_descriptors();
        sender.endpoint.connect(receiver.endpoint.address).send_now(1);
        receiver.sleep_until([&] { return receiver.endpoint.received() == 1; });
        EXPECT_LE(open_descriptors(), descriptors + 4);
        // One that was turned away learns of it, so it takes nothing for sent.
        EXPECT_FALSE(silent[0].send({}, -1));
    });
}

TEST(Admission, EachEndRefusesAnotherUser) {
    if (geteuid() != 0) GTEST_SKIP() << "needs root, to become another user";
    run_hosts(2, [](Host& host) {
        const LogCapture log;
        if (host.index() == 1) become_nobody();
        Rank rank(host);
        if (host.index() == 0) {
            // Connecting reads the hellos that wait, and would turn host 1 away before it has sent its own.
            host.await(1);
            FakeHandler& out = rank.to(1);
            EXPECT_FALSE(out.try_send());
            rank.sleep_until(
                [&] { return out.is_closed() && rank.endpoint.counter("strangers_refused") == 1; });
            EXPECT_EQ(out.cause, Status::access_denied);
            rank.poll_for(10ms);
            EXPECT_EQ(segment_mappings().size(), 1U);
            EXPECT_TRUE(rank.endpoint.datagrams.empty());
        } else {
            // With no check of its own, as connect() would make.
            const std::uint64_t other = rank.addresses[0].incarnation;
            EXPECT_EQ(rank.endpoint.connector->send_datagram(other, pattern(8, 1), {}), Status::ok);
            const auto socket = shm::Socket::connect(other & driver::local_transport_mask);
            const auto memory = shm::create_memory("segment", sizeof(shm::Segment));
            ASSERT_TRUE(socket.send({.transport = rank.id}, memory.get()));
            host.notify(0);
        }
        host.barrier();
    });
}

TEST(Admission, AReceiverOutOfDescriptorsPushesBackLosesNothingAndLogsOnce) {
    for (const std::size_t spare : {0, 1}) {
        run_hosts(2, [&](Host& host) {
            const LogCapture log;
            Rank rank(host);
            if (host.index() == 1) {
                host.await(0);
                FakeHandler& out = rank.to(0);
                out.send_now(100);
                rank.poll_until([&] { return out.connection->pushed_back; });
                host.kill(1);
            }
            std::vector<Descriptor> hoard = take_descriptors(spare);
            host.notify(1);
            host.while_waiting([&] { rank.poll(); });
            host.await_exit(1);
            EXPECT_EQ(rank.endpoint.received(), 0U);

            hoard.clear();
            FakeHandler& in = rank.endpoint.await_connection();
            rank.sleep_until([&] { return in.is_closed(); });
            EXPECT_EQ(in.received, 100U);
            EXPECT_EQ(log.count("ulimit -n"), 1U);
        });
    }
}

TEST(Admission, AReceiverThatMayLockNoMoreMemoryLosesNothing) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    GTEST_SKIP() << "the sanitizers ignore mlockall";
#endif
    run_hosts(1, [](Host&) {
        const LogCapture log;
        Station receiver;
        rlimit limit{};
        ASSERT_EQ(getrlimit(RLIMIT_MEMLOCK, &limit), 0);
        limit.rlim_cur = std::min<rlim_t>(limit.rlim_max, sizeof(shm::Segment) / 2);
        ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
        // While it has its capabilities, descriptors that other tests have in flight cannot block the hello.
        Station().endpoint.connect(receiver.endpoint.address).send_now(100);
        drop_capabilities();  // The limit does not bind root otherwise.

        ASSERT_EQ(mlockall(MCL_FUTURE), 0);
        receiver.poll_for(20ms);
        munlockall();
        EXPECT_EQ(receiver.endpoint.received(), 0U);
        ASSERT_EQ(log.count("ulimit -l"), 1U);
        receiver.sleep_until([&] { return receiver.endpoint.received() == 100; });
    });
}

// Host 0 has room for the segments of hosts 1 and 2, so host 3 has to wait.
TEST(Admission, AReceiverOutOfAddressSpaceRecoversWhenAPeerExits) {
    run_hosts(4, [](Host& host) {
        const LogCapture log;
        Rank rank(host);
        if (host.index() == 1 || host.index() == 2) {
            rank.meet(0);
            host.await(0);
            // This hello queues behind that of host 3, so the segment has to stay.
            FakeEndpoint second(rank);
            if (host.index() == 2) second.connect(rank.addresses[0]).send_now(10);
            host.kill(host.index());
        }
        if (host.index() == 3) {
            host.await(0);
            rank.to(0).send_now(100);
            host.kill(3);
        }
        rank.meet(1);
        const FakeHandler& with_late_hello = rank.meet(2);
        leave_address_space(sizeof(shm::Segment) / 2);
        host.notify(3);
        host.await_exit(3);
        rank.poll_until([&] { return log.count("ulimit -v") == 1; });

        host.notify(2);
        rank.sleep_until([&] { return with_late_hello.is_closed(); });
        rank.poll_for(20ms);
        EXPECT_EQ(rank.endpoint.received(), 2U);
        EXPECT_EQ(rank.endpoint.counter("segments_mapped"), 2U);

        host.notify(1);
        rank.sleep_until([&] { return rank.endpoint.received() == 2 + 100 + 10; });
    });
}

TEST(Admission, ATransportSeemsStarvedUntilBothShortagesEnd) {
    run_hosts(1, [](Host&) {
        const std::uint64_t id = FakeDomain().id;
        shm::Directory own(id);
        const shm::Directory other(FakeDomain().id);
        own.set_listener_starved(true);
        own.set_connections_starved(true);
        own.set_listener_starved(false);
        EXPECT_TRUE(other.seems_starved(id));
        own.set_connections_starved(false);
        EXPECT_FALSE(other.seems_starved(id));
    });
}

TEST(Admission, ASenderOutOfDescriptorsBacksOffAndThenSends) {
    run_hosts(1, [](Host&) {
        const LogCapture log;
        Station sender;
        Station receiver;
        std::vector<Descriptor> hoard = take_descriptors(0);
        try {
            const Station another;
            ADD_FAILURE() << "a transport opened with no descriptors";
        } catch (const Error& error) {
            EXPECT_NE(std::string(error.what()).find("ulimit -n"), std::string::npos) << error.what();
        }
        FakeHandler& out = sender.endpoint.connect(receiver.endpoint.address);
        const auto start = std::chrono::steady_clock::now();
        sender.poll_until([&] { return out.try_send() || sender.endpoint.counter("hellos_refused") == 8; });
        EXPECT_EQ(out.sent, 0U);
        EXPECT_GE(std::chrono::steady_clock::now() - start, 100ms);

        hoard.clear();
        out.send();
        receiver.sleep_until([&] { return receiver.endpoint.received() == 1; });
        EXPECT_EQ(log.count("ulimit -n"), 1U);
    });
}

}  // namespace
}  // namespace braid::test
