// Whole endpoints on RC, in the Soft-RoCE guest.

#include <sys/resource.h>
#include <unistd.h>

#include "tests/support/endpoints.hpp"
#include "tests/support/shell.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t bulk = 1 << 20;

Domain domain_with(const std::string& options, std::chrono::milliseconds peer_timeout = patience(),
                   Progress progress = Progress::automatic) {
    return Domain(
        {.devices = Settings{}.devices + options, .peer_timeout = peer_timeout, .progress = progress});
}

/// Far less than one transfer went through packets, and no registration is left open.
void expect_no_copies(Node& node) {
    EXPECT_LT(link_of(node).bytes_sent + link_of(node).bytes_received, bulk / 2);
    EXPECT_EQ(counter(node, "rc_copies_failed"), 0U);
    node.until([&] { return counter(node, "windows_open") == 0; });
}

std::uint64_t rc_bytes_of_all(Node& node) {
    node.host.barrier();
    std::uint64_t total = 0;
    const std::uint64_t own = counter(node, "rc_bytes_read") + counter(node, "rc_bytes_written");
    for (const std::uint64_t bytes : node.host.exchange(own)) total += bytes;
    return total;
}

TEST(VerbsEndpoint, ALargeMessageIsNotCopied) {
    run_hosts(2, [](Host& host) {
        Node node(host);
        if (host.index() == 0) node.send_pattern(1, 4 * bulk, 1);
        if (host.index() == 1) node.receive_pattern(4 * bulk, 1);
        EXPECT_GT(rc_bytes_of_all(node), 4 * bulk - bulk / 8);
        expect_no_copies(node);
    });
}

TEST(VerbsEndpoint, RmaIsNotCopiedAndPinnedMemoryIsRegisteredOnce) {
    constexpr int rounds = 3;
    run_hosts(2, [](Host& host) {
        Node node(host);
        Buffer memory(2 * bulk);
        const MemoryRegion region(node.domain, memory,
                                  {.remote_read = true, .remote_write = true, .key = 1, .pinned = true});
        host.barrier();
        for (int round = 0; round < rounds && host.index() == 0; ++round) {
            const Bytes out = Bytes(memory).first(bulk);
            const Bytes back = Bytes(memory).last(bulk);
            fill_pattern(out, round);
            node.post(
                [&] { return node.endpoint.write(peer(1), out, {1, 100}, {.level = Level::delivery}); });
            node.complete();
            node.post([&] { return node.endpoint.read(peer(1), back, {1, 100}); });
            node.complete();
            EXPECT_TRUE(has_pattern(back, round));
        }
        EXPECT_GT(rc_bytes_of_all(node), 2 * rounds * bulk - bulk / 8);
        expect_no_copies(node);
        EXPECT_EQ(counter(node, "registrations_single"), 0U);
        EXPECT_LE(counter(node, "registrations_pinned"), 3U);
    });
}

TEST(VerbsEndpoint, WithRcOffBulkDataGoesAsPacketsAndSomeAreResent) {
    run_hosts(2, [](Host& host) {
        // Off at one end is enough.
        Node node(host, {}, domain_with(host.index() == 0 ? "+rc=0" : ""));
        if (host.index() == 0) {
            node.send_pattern(1, 4 * bulk, 1);
            node.receive_pattern(4 * bulk, 2);
        } else {
            node.receive_pattern(4 * bulk, 1);
            node.send_pattern(0, 4 * bulk, 2);
        }
        EXPECT_EQ(rc_bytes_of_all(node), 0U);
        EXPECT_GT(link_of(node).bytes_sent, 4 * bulk);
        const auto resent = host.exchange(link_of(node).packets_resent);
        EXPECT_GT(resent[0] + resent[1], 0U);
    });
}

constexpr int spokes = 4;
const HostOptions star{.places = {0, 1, 1, 1, 1}};

TEST(VerbsEndpoint, MorePeersThanTheCapTakeTurns) {
    constexpr int rounds = 2;
    constexpr std::size_t size = bulk / 2;
    const auto body = [](Host& host) {
        Node node(host, {}, domain_with("+rc=2"));
        for (int round = 0; round < rounds; ++round) {
            for (int spoke = 1; spoke <= spokes && host.index() == 0; ++spoke) {
                node.send_pattern(spoke, size, spoke);
                node.receive_pattern(size, round);
            }
            if (host.index() == 0) continue;
            node.receive_pattern(size, host.index());
            node.send_pattern(0, size, round);
        }
        EXPECT_GT(rc_bytes_of_all(node), (2 * rounds * spokes - 1) * size);
        expect_no_copies(node);
        if (host.index() != 0) return;
        EXPECT_LE(counter(node, "rc_outbound_open"), 2U);
        EXPECT_LE(counter(node, "rc_inbound_open"), 2U);
        EXPECT_GE(counter(node, "rc_outbound_evicted") + counter(node, "rc_inbound_evicted"), 2U * spokes);
    };
    run_hosts(1 + spokes, body, star);
}

TEST(VerbsEndpoint, MorePeersThanTheCapAllAtOnce) {
    const auto body = [](Host& host) {
        Node node(host, {}, domain_with("+rc=1"));
        std::vector<int> others = {1, 2, 3, 4};
        if (host.index() != 0) others = {0};
        const Buffer out = pattern(bulk, host.index());
        std::vector<Buffer> in(1 + spokes, Buffer(bulk));
        for (const int other : others) node.post_receive(in[other], {.from = peer(other)});
        for (const int other : others) node.post_send(other, out);
        node.complete(2 * others.size());
        for (const int other : others) EXPECT_TRUE(has_pattern(in[other], other));
        EXPECT_GT(rc_bytes_of_all(node), spokes * bulk);
        EXPECT_LE(counter(node, "rc_outbound_open"), 1U);
        EXPECT_LE(counter(node, "rc_inbound_open"), 1U);
    };
    run_hosts(1 + spokes, body, star);
}

enum class Victim : std::uint8_t { owner, reader };

/// Host 0 survives a peer that is killed once the NIC has moved a part of a message, and then uses RC to
/// another.
void kill_during_a_read(Victim victim) {
    constexpr std::size_t size = 8 * bulk;
    const int sender = victim == Victim::owner ? 1 : 0;
    const auto peer_timeout = scaled(500ms);
    const auto body = [&](Host& host) {
        // With no progress thread the reader stops where it is, in the middle of the message.
        const bool is_reader = host.index() == 1 - sender;
        Node node(host, {},
                  domain_with("", peer_timeout, is_reader ? Progress::manual : Progress::automatic));
        if (host.index() == 2) {
            host.await(0);
            node.send_pattern(0, bulk, 2);
            return;
        }
        const Mapping buffer(size);
        if (host.index() == sender) {
            node.post_send(1 - sender, buffer);
        } else {
            node.post_receive(buffer);
            node.until([&] { return counter(node, "rc_bytes_read") > 0; });
            host.kill(1);
        }
        host.await_exit(1);

        const auto killed = Clock::now();
        const Status status = node.next().status;
        EXPECT_TRUE(status == Status::peer_timed_out || status == Status::peer_died) << status;
        EXPECT_LT(Clock::now() - killed, peer_timeout + scaled(1s));
        EXPECT_EQ(counter(node, "windows_open") + counter(node, "rc_inbound_open"), 0U);

        const std::uint64_t before = counter(node, "rc_bytes_read");
        host.notify(2);
        node.receive_pattern(bulk, 2);
        EXPECT_GT(counter(node, "rc_bytes_read"), before);
        node.expect_silence();
    };
    run_hosts(3, body, {.places = {0, 1, 1}});
}

TEST(VerbsEndpoint, APeerKilledWhileItsMemoryIsRead) {
    kill_during_a_read(Victim::owner);
}

TEST(VerbsEndpoint, APeerKilledWhileItReads) {
    kill_during_a_read(Victim::reader);
}

TEST(VerbsEndpoint, ARailCutInMidTransferLosesNothingAndIsUsedAgain) {
    constexpr std::size_t size = 8 * bulk;
    const auto body = [](Host& host) {
        // With no progress thread the reader stays in the middle of the message while the rail is cut.
        const bool is_reader = host.index() == 1;
        const std::string second_rail = ",verbs:rxe" + std::to_string(2 + host.index());
        Node node(host, {},
                  domain_with(second_rail, patience(), is_reader ? Progress::manual : Progress::automatic));
        node.poll_while_waiting();
        const auto on_second_rail = [&](const char* name) { return link_of(node, 1).driver.at(name); };
        const auto until_it_reads = [&] {
            const std::uint64_t before = on_second_rail("rc_bytes_read");
            for (int round = 0; round < 200; ++round) {
                if (!is_reader) node.send_pattern(1, bulk, round);
                if (is_reader) node.receive_pattern(bulk, round);
                if (host.exchange(on_second_rail("rc_bytes_read") > before)[1]) return true;
            }
            return false;
        };
        ASSERT_TRUE(until_it_reads());

        if (is_reader) {
            Buffer buffer(size);
            const std::uint64_t before = on_second_rail("rc_bytes_read");
            node.post_receive(buffer);
            node.until([&] { return on_second_rail("rc_bytes_read") > before; });
            control("rail 1 cut");
            node.complete();
            EXPECT_TRUE(has_pattern(buffer, 1));
            EXPECT_GT(on_second_rail("rc_copies_failed"), 0U);
            control("rail 1 heal");
        } else {
            node.send_pattern(1, size, 1);
        }
        EXPECT_TRUE(until_it_reads());
    };
    control("rail 1 add");
    run_hosts(2, body, {.limit = 200s});
    control("rail 1 remove");
}

TEST(VerbsEndpoint, MemoryAboveTheMemlockLimitIsCopied) {
    run_hosts(2, [](Host& host) {
        if (host.index() == 0) {
            const rlimit packets_and_little_more{6 << 20, 6 << 20};
            ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &packets_and_little_more), 0);
            ASSERT_EQ(setuid(65'534), 0);
        }
        Node node(host);
        if (host.index() == 0) {
            node.send_pattern(1, bulk, 1);
            EXPECT_GT(counter(node, "registrations_refused"), 0U);
        } else {
            node.receive_pattern(bulk, 1);
            EXPECT_GT(link_of(node).bytes_received, bulk / 2);
        }
    });
}

}  // namespace
}  // namespace braid::test
