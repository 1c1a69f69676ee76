// Peers that go, misbehave or may not come in.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cstring>

#include <braid/log.hpp>

#include "driver/shm/layout.hpp"
#include "driver/shm/shared.hpp"
#include "driver/shm/socket.hpp"
#include "tests/shm/bare.hpp"

namespace braid::driver::rig {
namespace {

std::uint64_t incarnation_of(const Locator& locator) {
    std::uint64_t incarnation = 0;
    std::memcpy(&incarnation, locator.bytes.data(), sizeof incarnation);
    return incarnation;
}

// The one ring of this process.
shm::Segment& only_segment() {
    return *reinterpret_cast<shm::Segment*>(test::ring_mappings().at(0).data());
}

// Polls until the route fails, and returns how many datagrams had been handed over in earlier polls.
std::size_t received_before_failure(Bare& bare) {
    std::size_t before = 0;
    bare.until([&] {
        if (bare.failed.empty()) before = bare.received.size();
        return !bare.failed.empty();
    });
    return before;
}

TEST(Death, IsToldAfterAllThatWasSentAndLeavesNothingBehind) {
    run_hosts({[](Host& host) {
                   Bare bare(host);
                   for (const Payload& payload : patterns(1000, 100)) ASSERT_TRUE(bare.offer(payload));
                   host.kill(0);
               },
               [](Host& host) {
                   Bare bare;
                   const std::size_t descriptors = test::open_descriptors();
                   const Locator other = host.exchange(bare.traits().locator)[0];
                   const Route second = bare.connect(other);
                   bare.route = bare.connect(other);
                   host.barrier();
                   host.await_exit(0);

                   EXPECT_EQ(received_before_failure(bare), 1000U);
                   ASSERT_EQ(bare.failed.size(), 2U);
                   EXPECT_EQ(bare.failed[0].cause, Status::peer_died);
                   EXPECT_FALSE(bare.offer(pattern(8, 1)));
                   bare.link->disconnect(bare.route);
                   bare.link->disconnect(second);
                   bare.poll(3);
                   EXPECT_EQ(test::open_descriptors(), descriptors);
                   EXPECT_TRUE(test::ring_mappings().empty());
                   EXPECT_EQ(bare.link->connect(other, 0, bare.route), Status::peer_died);
               }});
}

TEST(Death, ThoseWhoConnectTooLateStillGetTheDatagramsFirst) {
    Bare receiver;
    Locator gone;
    {
        Bare sender;
        gone = sender.traits().locator;
        sender.route = sender.connect(receiver.traits().locator);
        for (const Payload& payload : patterns(200, 8)) ASSERT_TRUE(sender.offer(payload));
    }
    receiver.route = receiver.connect(gone);
    EXPECT_FALSE(receiver.offer(pattern(8, 1)));
    EXPECT_EQ(received_before_failure(receiver), 200U);
}

// The child waits for the end of host 1.
void die_leaving_a_child(const std::function<pid_t()>& make_child, bool lend_a_buffer) {
    run_hosts({[&](Host& host) {
                   Bare bare(host);
                   bare.settle();
                   const pid_t survivor = host.pid(1);
                   if (make_child() == 0) {
                       for (int i = 0; i < 6000 && kill(survivor, 0) == 0; ++i) usleep(10'000);
                       _exit(0);
                   }
                   host.await(1);
                   host.kill(0);
               },
               [&](Host& host) {
                   Payload buffer(100);
                   Bare bare(host);
                   Window window;
                   if (lend_a_buffer) bare.expose(buffer, Access::write, window);
                   host.notify(0);
                   bare.until([&] { return !bare.failed.empty(); });
                   EXPECT_EQ(bare.failed[0].cause, Status::peer_died);
               }});
}

TEST(Death, IsNotHiddenByAForkedChild) {
    die_leaving_a_child(fork, false);
}

TEST(Death, OfOneWhoHoldsACommandIsNotHiddenByAChildThatRanNoForkHandlers) {
    die_leaving_a_child(_Fork, true);
}

TEST(Fork, TheChildHoldsNothingAndItsCopyOfTheLinkIsHarmless) {
    run_hosts(1, [](Host&) {
        const std::size_t descriptors = test::open_descriptors();
        Bare self;
        self.route = self.connect(self.traits().locator);
        Payload source = pattern(100, 1);
        Window window;
        const RemoteSpot spot = self.expose(source, Access::read, window);
        self.settle();

        const pid_t child = fork();
        if (child == 0) {
            const bool holds_nothing =
                test::open_descriptors() == descriptors && test::ring_mappings().empty();
            Bare own;
            self.link.reset();
            own.route = own.connect(own.traits().locator);
            own.offer(source);
            own.settle();
            _exit(holds_nothing && own.received.size() == 1 && own.counter("aio") == 1 ? 0 : 1);
        }
        int status = -1;
        waitpid(child, &status, 0);
        EXPECT_EQ(status, 0);

        Payload sink(100);
        ASSERT_EQ(self.copy(Access::read, sink, spot), Status::ok);
        self.until([&] { return !self.copied.empty(); });
        EXPECT_TRUE(sink == source);
    });
}

TEST(Scribble, OnASlotFailsBothEndsAfterTheGoodDatagramsAndTheyCanMeetAgain) {
    for (const bool on_length : {false, true}) {
        Bare a;
        Bare b;
        a.route = a.connect(b.traits().locator);
        shm::Segment& segment = only_segment();
        b.route = b.connect(a.traits().locator);
        for (const Payload& payload : patterns(100, 8)) a.offer(payload);
        (on_length ? segment.slots[70].length : segment.slots[70].lap) = shm::mtu + 1;

        EXPECT_EQ(received_before_failure(b), 70U);
        a.until([&] { return !a.failed.empty(); });
        for (Bare* end : {&a, &b}) {
            EXPECT_EQ(end->failed.at(0).cause, Status::protocol_error);
            end->link->disconnect(end->route);
        }
        a.route = a.connect(b.traits().locator);
        ASSERT_TRUE(a.offer(pattern(8, 1)));
        b.until([&] { return b.received.size() == 71; });
        EXPECT_EQ(b.counter("rings_corrupt"), 1U);
    }
}

TEST(Scribble, OnTheReceiversPositionFailsBothEnds) {
    Bare a;
    Bare b;
    a.route = a.connect(b.traits().locator);
    only_segment().released = {.slots = 1 << 20};
    b.route = b.connect(a.traits().locator);
    while (a.offer(pattern(8, 1))) continue;
    for (Bare* end : {&a, &b}) {
        end->until([&] { return !end->failed.empty(); });
        EXPECT_EQ(end->failed[0].cause, Status::protocol_error);
    }
}

TEST(Scribble, AnywhereDuringTrafficAndCopiesTouchesNothingOutsideTheBuffers) {
    set_log_level(LogLevel::off);
    constexpr std::size_t size = 600'000;
    const Payload guard = pattern(3 * size, 9);
    for (unsigned seed = 0; seed < 60; ++seed) {
        std::array<Bare, 2> ends;
        std::array<Payload, 2> memory = {guard, guard};
        for (const int i : {0, 1}) ends[i].route = ends[i].connect(ends[1 - i].traits().locator);
        const Access access = seed % 2 == 0 ? Access::read : Access::write;
        Window window;
        const RemoteSpot spot = ends[0].expose(Bytes(memory[0]).subspan(size, size), access, window);
        test::scribble(Bytes(memory[1]).subspan(size, size), seed);
        ASSERT_EQ(ends[1].copy(access, Bytes(memory[1]).subspan(size, size), spot), Status::ok);

        unsigned state = seed;
        for (int step = 0; step < 8; ++step) {
            for (const Bytes ring : test::ring_mappings()) {
                const std::size_t area = rand_r(&state) % 2 == 0 ? 0 : offsetof(shm::Segment, commands);
                const std::size_t offset = rand_r(&state) % (area == 0 ? 640 : 32);
                test::scribble(ring.subspan(area + offset, 1), state);
            }
            ends[step % 2].offer(pattern(step * 20, seed));
            ends[step % 2].poll();
        }
        ends[0].link->disconnect(ends[0].route);
        // Garbage may say that the peer is in the middle of a chunk, until that peer goes.
        for (const Bytes ring : test::ring_mappings()) {
            std::ranges::fill(ring.subspan(offsetof(shm::Segment, commands), 64), std::byte{});
        }
        ends[1].until([&] { return !ends[1].copied.empty(); });
        for (const Payload& bytes : memory) {
            EXPECT_TRUE(std::equal(guard.begin(), guard.begin() + size, bytes.begin())) << seed;
            EXPECT_TRUE(std::equal(guard.rbegin(), guard.rbegin() + size, bytes.rbegin())) << seed;
        }
    }
    set_log_level(LogLevel::warn);
}

TEST(Admission, MemoryThatCanShrinkOrIsTooSmallIsRefused) {
    Bare receiver;
    const Descriptor unsealed(memfd_create("unsealed", MFD_CLOEXEC));
    ASSERT_EQ(ftruncate(unsealed.get(), sizeof(shm::Segment)), 0);
    const PrivateDescriptor small = shm::create_memory("small", 4096);
    for (const int memory : {unsealed.get(), small.get(), -1}) {
        const auto socket = shm::Socket::connect(incarnation_of(receiver.traits().locator));
        ASSERT_TRUE(socket.send({shm::Note::Kind::hello, 1}, memory));
        receiver.settle();
        shm::Note note;
        EXPECT_EQ(socket.receive(note), shm::Socket::Heard::end);
        EXPECT_EQ(receiver.counter("rings_in"), 0U);
    }
}

TEST(Admission, EachEndRefusesAnotherUser) {
    if (geteuid() != 0) GTEST_SKIP() << "needs root, to become another user";
    run_hosts({[](Host& host) {
                   Bare bare;
                   Route route = 0;
                   EXPECT_EQ(bare.link->connect(host.exchange(bare.traits().locator)[1], 0, route),
                             Status::access_denied);
                   host.await(1);
                   bare.settle();
                   EXPECT_EQ(bare.counter("strangers_refused"), 1U);
                   EXPECT_TRUE(test::ring_mappings().empty());
                   host.barrier();
               },
               [](Host& host) {
                   test::become_nobody();
                   const Bare bare;
                   // With no check of its own, as connect() would make.
                   const auto socket =
                       shm::Socket::connect(incarnation_of(host.exchange(bare.traits().locator)[0]));
                   const auto memory = shm::create_memory("ring", sizeof(shm::Segment));
                   ASSERT_TRUE(socket.send({shm::Note::Kind::hello, 1}, memory.get()));
                   host.notify(0);
                   host.barrier();
                   shm::Note note;
                   EXPECT_EQ(socket.receive(note), shm::Socket::Heard::end);
               }});
}

TEST(Admission, ALackOfDescriptorsDelaysAPeerAndLosesNothing) {
    run_hosts(1, [](Host&) {
        for (const std::size_t spare : {0, 1}) {
            Bare receiver;
            Bare sender;
            sender.route = sender.connect(receiver.traits().locator);
            ASSERT_TRUE(sender.offer(pattern(8, 1)));

            const rlimit limit{64, 64};
            ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
            std::vector<Descriptor> hoard;
            while (hoard.empty() || hoard.back()) hoard.emplace_back(dup(STDERR_FILENO));
            hoard.resize(hoard.size() - 1 - spare);
            receiver.settle();
            EXPECT_TRUE(receiver.received.empty());
            const std::string error = error_of(Status::device_error, [] { Bare(); });
            EXPECT_NE(error.find("ulimit -n"), std::string::npos) << error;

            hoard.clear();
            receiver.until([&] { return receiver.received.size() == 1; });
        }
    });
}

}  // namespace
}  // namespace braid::driver::rig
