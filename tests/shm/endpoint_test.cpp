// What shared memory promises through the public API, between real processes.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstring>
#include <fstream>
#include <set>
#include <thread>

#include "tests/shm/costs.hpp"
#include "tests/shm/faults.hpp"
#include "tests/support/node.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t large = (8 << 20) + 777;

Domain domain_on(const char* devices, std::chrono::milliseconds peer_timeout = 30s) {
    return Domain({.devices = devices, .peer_timeout = peer_timeout});
}

LinkStatistics link_of(const Node& node, std::string_view device = "shm") {
    for (const LinkStatistics& link : node.endpoint.statistics().links) {
        if (link.device.starts_with(device)) return link;
    }
    throw std::runtime_error("no such link");
}

std::uint64_t counter(const Node& node, const char* name) {
    return link_of(node).driver.at(name);
}

void greet(Node& node) {
    const int other = 1 - node.host.index();
    for (const int speaker : {0, 1}) {
        speaker == other ? node.receive_pattern(8, speaker) : node.send_pattern(other, 8, speaker);
    }
    node.host.barrier();
}

TEST(Held, TenThousandCommandsReturnedInReverseStallNothing) {
    static constexpr std::uint64_t count = 10'000;
    constexpr std::size_t size = 530'000;  // Large enough for attach.
    run_hosts({[](Host& host) {
                   Node node(host);
                   const Buffer source = pattern(size + count, 1);
                   for (std::uint64_t i = 0; i < count; ++i) {
                       node.post_send(1, ConstBytes(source).subspan(i, size), {.tag = i});
                   }
                   node.send_pattern(1, 8, 2);
                   node.send_pattern(1, large, 3);
                   EXPECT_EQ(counter(node, "commands_open"), count);
                   host.notify(1);
                   node.complete(count);
                   EXPECT_EQ(counter(node, "commands_open"), 0U);
               },
               [](Host& host) {
                   Node node(host);
                   node.receive_pattern(8, 2);
                   node.receive_pattern(large, 3);
                   host.await(0);
                   const Buffer source = pattern(size + count, 1);
                   Buffer sink(size);
                   for (std::uint64_t i = count; i-- > 0;) {
                       node.post_receive(sink, {.tag = i});
                       node.complete();
                       ASSERT_EQ(std::memcmp(sink.data(), &source[i], size), 0) << i;
                   }
                   EXPECT_EQ(link_of(node).rdma_bytes_read, count * size + large);
               }},
              {.limit = 240s});
}

TEST(Stopped, SmallSendsCompleteWhetherOrNotTheReceiverHasMetTheSender) {
    constexpr int count = 500;
    for (const bool have_met : {false, true}) {
        run_hosts(2, [&](Host& host) {
            Node node(host);
            if (have_met) greet(node);
            if (host.index() == 0) {
                host.stop(1);
                for (int i = 0; i < count; ++i) node.send_pattern(1, 1 + i % 64, i);
                host.resume(1);
            } else {
                for (int i = 0; i < count; ++i) node.receive_pattern(1 + i % 64, i);
            }
            host.barrier();
        });
    }
}

// The sender hears nothing of the reset until it has sent again.
TEST(Stopped, ASenderThatWasTimedOutLosesNoSendThatSucceeded) {
    run_hosts(2, [](Host& host) {
        Node node(host, {}, domain_on("shm", host.index() == 0 ? scaled(300ms) : 30s));
        Buffer buffer(8);
        if (host.index() == 0) {
            for (int i = 0; i < 100; ++i) node.receive_pattern(8, i);
            host.stop(1);
            node.post_receive(buffer, {.from = peer(1)});
            EXPECT_EQ(node.next().status, Status::peer_timed_out);
            host.resume(1);
            host.notify(1);
            for (const int seed : host.hear<std::array<int, 100>>(1)) node.receive_pattern(8, seed);
        } else {
            for (int i = 0; i < 100; ++i) node.send_pattern(0, 8, i);
            host.await(0);
            std::array<int, 100> succeeded{};
            for (std::size_t count = 0, seed = 0; count < succeeded.size(); ++seed) {
                fill_pattern(buffer, seed);
                node.post_send(0, buffer);
                if (node.next().status == Status::ok) succeeded[count++] = static_cast<int>(seed);
            }
            host.tell(0, succeeded);
        }
        host.barrier();
    });
}

TEST(Exited, ASenderWhoseLastSendSucceededLosesNoInjectBeforeIt) {
    constexpr std::size_t size = 4096;
    run_hosts(2, [](Host& host) {
        Node node(host, {}, Domain({.devices = "shm", .progress = Progress::manual}));
        if (host.index() == 1) {
            // More than a channel holds, while the receiver computes.
            for (int i = 0; i < 2000; ++i) {
                if (i == 200) host.notify(0);
                const Buffer message = pattern(size, i);
                node.post_send(0, message, {.level = Level::inject});
                node.complete();
            }
            node.send_pattern(0, 8, 1);
            Host::exit();
        }
        host.await(1);
        for (int i = 0; i < 2000; ++i) node.receive_pattern(size, i);
        node.receive_pattern(8, 1);
    });
}

// Which hosts may not attach, and from which of their calls on; zero is from the start.
struct Denial {
    const char* name;
    std::array<int, 2> from_call;
};

constexpr int never_denied = -1;

class Denied : public testing::TestWithParam<Denial> {
protected:
    static void deny(const Host& host) {
        const int from_call = GetParam().from_call[host.index()];
        if (from_call == 0) forbid_attach();
        if (from_call > 0) before_attach(from_call, forbid_attach);
    }
};

TEST_P(Denied, LargeMessagesStillArrive) {
    run_hosts(2, [](Host& host) {
        Node node(host);
        deny(host);
        const std::uint64_t denials = GetParam().from_call[host.index()] == never_denied ? 0 : 1;
        // Most messages may go through the buffers, so it can take many to make enough attach calls.
        for (bool is_done = false; !is_done;) {
            for (int round = 0; round < 8; ++round) {
                const int other = 1 - host.index();
                round % 2 == other ? node.receive_pattern(large, round)
                                   : node.send_pattern(other, large, round);
            }
            is_done =
                std::ranges::count(host.exchange<int>(counter(node, "attach_denied") >= denials), 1) == 2;
        }
        EXPECT_EQ(counter(node, "attach_denied"), denials);
        host.barrier();
    });
}

TEST_P(Denied, LargeWritesAndReadsStillArrive) {
    run_hosts(2, [](Host& host) {
        Node node(host);
        Buffer memory(large);
        const MemoryRegion region(node.domain, memory, {.remote_read = true, .remote_write = true, .key = 1});
        deny(host);
        host.barrier();
        const PeerId other = peer(1 - host.index());
        for (int round = 0; round < 3; ++round) {
            const Buffer source = pattern(large, round);
            Buffer sink(large);
            node.post(
                [&] { return node.endpoint.write(other, source, {.key = 1}, {.level = Level::delivery}); });
            node.complete();
            node.post([&] { return node.endpoint.read(other, sink, {.key = 1}); });
            node.complete();
            EXPECT_TRUE(has_pattern(sink, round));
        }
        host.barrier();
        node.domain.poll();
        EXPECT_TRUE(has_pattern(memory, 2));
    });
}

INSTANTIATE_TEST_SUITE_P(Attach, Denied,
                         testing::Values(Denial{"ToNeither", {never_denied, never_denied}},
                                         Denial{"ToBoth", {0, 0}}, Denial{"ToOne", {never_denied, 0}},
                                         Denial{"ToBothMidway", {3, 3}},
                                         Denial{"ToOneMidway", {never_denied, 3}}),
                         [](const auto& test) { return test.param.name; });

// Host 0 sends a large message to host 1. `victim` runs `mishap` with a chunk claimed, and the other host
// holds its own first chunk until then, so that it cannot finish alone.
class Accident {
public:
    Accident(Node& node, int victim, const std::function<void()>& mishap)
        : buffer(node.host.index() == 0 ? pattern(large, 1) : Buffer(large)) {
        greet(node);
        auto* struck = reinterpret_cast<std::atomic<bool>*>(shared().data());
        *struck = false;
        before_attach(1, [=, is_victim = node.host.index() == victim] {
            if (is_victim) *struck = true;
            if (is_victim) mishap();
            while (!*struck) std::this_thread::sleep_for(1ms);
        });
        node.host.barrier();
        node.host.index() == 0 ? node.post_send(1, buffer) : node.post_receive(buffer, {.from = peer(0)});
    }

    /// Call it before the hosts are forked.
    static const Mapping& shared() {
        static const Mapping page(1, Mapping::Sharing::across_fork);
        return page;
    }

    Buffer buffer;
};

class InMidCopy : public testing::TestWithParam<int> {
protected:
    InMidCopy() { Accident::shared(); }
    static int victim() { return GetParam(); }
};

TEST_P(InMidCopy, AKilledPeerGivesAnErrorAndOthersCarryOn) {
    run_hosts(2, [](Host& host) {
        Node node(host);
        const Accident accident(node, victim(), [&] { host.kill(victim()); });
        EXPECT_EQ(node.next().status, Status::peer_died);
        node.until([&] { return counter(node, "rings_in") + counter(node, "rings_out") == 0; });
        node.until([&] { return segment_mappings().size() == 1; });
        node.send_pattern(host.index(), 100, 2);
        node.receive_pattern(100, 2);
    });
}

TEST_P(InMidCopy, APeerStoppedPastTheTimeoutWritesIntoNoReturnedBuffer) {
    run_hosts(2, [](Host& host) {
        const auto timeout = scaled(400ms);
        Node node(host, {}, domain_on("shm", host.index() == victim() ? 30s : timeout));
        Accident accident(node, victim(), [] { raise(SIGSTOP); });
        if (host.index() == victim()) {
            EXPECT_EQ(node.next().status, Status::peer_reset);
            host.barrier();
            return;
        }
        node.until([&] { return is_stopped(host.pid(victim())); });
        if (victim() == 0) {
            // The sender is about to write into this buffer, so the receive cannot end.
            EXPECT_EQ(node.queue.wait(3 * timeout), Status::timed_out);
            host.resume(victim());
        }
        EXPECT_EQ(node.next().status, Status::peer_timed_out);
        std::ranges::fill(accident.buffer, std::byte{});
        host.resume(victim());
        host.barrier();
        EXPECT_TRUE(is_zero(accident.buffer));
    });
}

INSTANTIATE_TEST_SUITE_P(Shm, InMidCopy, testing::Values(0, 1),
                         [](const auto& test) { return test.param == 0 ? "Sender" : "Receiver"; });

TEST(Scribbled, ChannelsGiveBothEndsAnErrorAndAreReplaced) {
    run_hosts(2, [](Host& host) {
        Node node(host);
        const int other = 1 - host.index();
        greet(node);
        Buffer buffer(8);
        node.post_receive(buffer, {.from = peer(other)});
        host.barrier();
        if (host.index() == 0) {
            host.stop(1);
            node.send_pattern(1, 8, 1, {.tag = 1});
            // Through /proc, as the progress thread may be reading the same memory.
            Buffer noise(64 << 10);
            scribble(noise, 1);
            std::ofstream memory("/proc/self/mem", std::ios::binary);
            for (const Bytes segment : segment_mappings()) {
                memory.seekp(reinterpret_cast<std::intptr_t>(segment.data()));
                memory.write(reinterpret_cast<const char*>(noise.data()), noise.size()).flush();
            }
            host.resume(1);
        }
        EXPECT_EQ(node.next().status, Status::protocol_error);
        host.barrier();
        greet(node);
    });
}

TEST(Killed, ProcessesLeaveNoFileBehind) {
    if (geteuid() != 0) GTEST_SKIP() << "needs root, for folders and sockets that no other test uses";
    run_hosts(1, [&](Host&) {
        const std::vector<const char*> folders = {"/dev/shm", "/tmp", "/var/tmp", "/run"};
        isolate(folders);
        ASSERT_EQ(chdir("/tmp"), 0);
        run_hosts(2, [](Host& host) {
            Node node(host);
            greet(node);
            host.index() == 0 ? node.send_pattern(1, large, 1) : node.receive_pattern(large, 1);
            EXPECT_GT(unix_sockets_named("braid"), 0U);
            host.barrier();
            host.kill(host.index());
        });
        for (const char* folder : folders) EXPECT_EQ(count_entries(folder), 0U) << folder;
        EXPECT_EQ(unix_sockets_named("braid"), 0U);
    });
}

TEST(Stranger, AnotherUsersProcessIsRefused) {
    if (geteuid() != 0) GTEST_SKIP() << "needs root, to become another user";
    // Host 1 changes user before it opens its domain, or after, when its address still names the old user.
    for (const bool changes_first : {true, false}) {
        run_hosts(2, [&](Host& host) {
            if (host.index() == 1 && changes_first) become_nobody();
            Domain domain = domain_on("shm");
            if (host.index() == 1 && !changes_first) become_nobody();
            Node node(host, {}, std::move(domain));
            const Buffer message(8);
            const Status posted = node.endpoint.send(peer(1 - host.index()), message);
            const Status status = posted == Status::ok ? node.next().status : posted;
            EXPECT_TRUE(status == Status::unreachable || status == Status::access_denied) << status;
            host.barrier();
            EXPECT_EQ(link_of(node).packets_received, 0U);
            EXPECT_EQ(segment_mappings().size(), 1U);
        });
    }
}

TEST(Choice, LocalPeersAndTheEndpointItselfUseShmBesideUdp) {
    run_hosts(2, [](Host& host) {
        Node node(host, {}, domain_on("udp:lo,shm"));
        greet(node);
        host.index() == 0 ? node.send_pattern(1, large, 1) : node.receive_pattern(large, 1);
        host.barrier();
        node.send_pattern(host.index(), 100, 2);
        node.receive_pattern(100, 2);
        EXPECT_EQ(counter(node, "rings_out"), 2U);
        EXPECT_EQ(link_of(node, "udp").packets_sent, 0U);
        host.barrier();
    });
}

TEST(Choice, OneWaitAndOneReceiveServeBothLinks) {
    run_hosts(3, [](Host& host) {
        Node node(host, {}, domain_on(host.index() == 2 ? "udp:lo" : "udp:lo,shm"));
        for (int round = 0; round < 6; ++round) {
            const int sender = 1 + round % 2;
            if (host.index() == 0) {
                EXPECT_EQ(node.receive_pattern(100, round).peer, peer(sender));
            } else if (host.index() == sender) {
                std::this_thread::sleep_for(20ms);
                node.send_pattern(0, 100, round);
            }
            host.barrier();
        }
        EXPECT_EQ(link_of(node, "udp").packets_sent == 0, host.index() == 1);
    });
}

TEST(Atomics, AreCoherentBetweenShmAndNetworkInitiators) {
    constexpr std::uint64_t each = 1000;
    run_hosts(3, [](Host& host) {
        Node node(host, {}, domain_on(host.index() == 2 ? "udp:lo" : "udp:lo,shm"));
        std::uint64_t total = 0;
        const MemoryRegion region(node.domain, std::as_writable_bytes(std::span(&total, 1)),
                                  {.remote_read = true, .remote_write = true, .key = 1});
        host.barrier();
        const std::uint64_t one = 1;
        std::array<std::uint64_t, each> tickets{};
        for (std::size_t i = 0; i < each; ++i) {
            const Atomic add{.operand = std::as_bytes(std::span(&one, 1)),
                             .result = std::as_writable_bytes(std::span(&tickets[i], 1))};
            node.post([&] { return node.endpoint.atomic(peer(0), add, {.key = 1}); });
            if (i % 10 == 9) node.complete(10);
        }
        if (host.index() != 0) {
            EXPECT_EQ(link_of(node, "udp").packets_sent == 0, host.index() == 1);
            host.tell(0, tickets);
        } else {
            std::set<std::uint64_t> drawn(tickets.begin(), tickets.end());
            for (const int from : {1, 2}) {
                tickets = host.hear<decltype(tickets)>(from);
                drawn.insert(tickets.begin(), tickets.end());
            }
            node.domain.poll();
            EXPECT_EQ(drawn.size(), 3 * each);
            EXPECT_EQ(*drawn.rbegin(), 3 * each - 1);
            EXPECT_EQ(total, 3 * each);
        }
        host.barrier();
    });
}

}  // namespace
}  // namespace braid::test
