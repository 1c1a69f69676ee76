#include <algorithm>
#include <array>

#include "tests/ofi/options.hpp"
#include "tests/ofi/station.hpp"

namespace braid::test {
namespace {

constexpr std::size_t sizes[] = {0, 1, 1400, 4096, 4097, 70'000, 1'500'000};
/// Where a message's bytes are known to stay with the sender until it is matched, and where they do not.
constexpr std::size_t small_and_large[] = {100, 1'000'000};

/// fi_trecvmsg with one buffer or none.
ssize_t receive_with(Station& station, std::uint64_t flags, std::uint64_t tag, void* context,
                     std::span<std::byte> buffer = {}) {
    const iovec part{buffer.data(), buffer.size()};
    const fi_msg_tagged message{&part, nullptr, buffer.empty() ? 0U : 1U, FI_ADDR_UNSPEC, tag, 0, context, 0};
    return fi_trecvmsg(station.ep, &message, flags);
}

/// Makes progress by peeking alone, until there is a match.
Entry peek_until_found(Station& station, std::uint64_t flags, std::uint64_t tag, void* context) {
    Entry entry{};
    station.until([&] {
        must(receive_with(station, FI_PEEK | flags, tag, context));
        entry = station.next();
        EXPECT_EQ(entry.op_context, context);
        return entry.err != FI_ENOMSG;
    });
    EXPECT_EQ(entry.err, 0);
    return entry;
}

TEST(Messages, OfEverySizeArriveWithTheirFlagsAndData) {
    run_pair(
        {},
        [](Host&, Station& station) {
            for (const std::size_t size : sizes) {
                const Buffer message = pattern(size, size);
                must(fi_senddata(station.ep, message.data(), size, nullptr, ~size, 1, context(1)));
                EXPECT_EQ(station.complete().flags, FI_SEND | FI_MSG);
                must(fi_tsend(station.ep, message.data(), size, nullptr, 1, ~0ULL, context(2)));
                const Entry sent = station.complete();
                EXPECT_EQ(sent.flags, FI_SEND | FI_TAGGED);
                EXPECT_EQ(sent.op_context, context(2));
            }
        },
        [](Host&, Station& station) {
            for (const std::size_t size : sizes) {
                Buffer plain(size);
                must(fi_recv(station.ep, plain.data(), size, nullptr, FI_ADDR_UNSPEC, context(3)));
                const Entry first = station.complete();
                EXPECT_EQ(first.flags, FI_RECV | FI_MSG | FI_REMOTE_CQ_DATA);
                EXPECT_EQ(first.data, ~size);
                EXPECT_EQ(first.len, size);
                EXPECT_EQ(first.source, 0);
                EXPECT_TRUE(has_pattern(plain, size));

                Buffer tagged(size);
                must(fi_trecv(station.ep, tagged.data(), size, nullptr, 0, 0, ~0ULL, context(4)));
                const Entry second = station.complete();
                EXPECT_EQ(second.flags, FI_RECV | FI_TAGGED);
                EXPECT_EQ(second.tag, ~0ULL);
                EXPECT_TRUE(has_pattern(tagged, size));
            }
        });
}

TEST(Messages, ReachTheSendersOwnEndpoint) {
    run_hosts(1, [](Host& host) {
        Station station(host);
        for (const std::size_t size : small_and_large) {
            const Buffer message = pattern(size, 1);
            Buffer buffer(size);
            must(fi_send(station.ep, message.data(), size, nullptr, 0, nullptr));
            must(fi_recv(station.ep, buffer.data(), size, nullptr, 0, nullptr));
            station.complete(2);
            EXPECT_TRUE(has_pattern(buffer, 1));
        }
    });
}

TEST(Messages, AreGatheredAndScattered) {
    run_pair(
        {},
        [](Host&, Station& station) {
            Buffer message = pattern(90'000, 1);
            const std::array<iovec, 9> parts{{{message.data(), 10}, {nullptr, 0}, {&message[10], 89'990}}};
            EXPECT_EQ(fi_sendv(station.ep, parts.data(), nullptr, 9, 1, nullptr), -FI_EINVAL);
            must(fi_sendv(station.ep, parts.data(), nullptr, 3, 1, nullptr));
            station.complete();
        },
        [](Host&, Station& station) {
            Buffer head(50'000);
            Buffer tail(40'000);
            const iovec parts[] = {{head.data(), head.size()}, {tail.data(), tail.size()}};
            must(fi_recvv(station.ep, parts, nullptr, 2, FI_ADDR_UNSPEC, nullptr));
            station.complete();
            EXPECT_TRUE(has_pattern(head, 1));
            EXPECT_TRUE(has_pattern(tail, 1, head.size()));
        });
}

TEST(Messages, MatchInPostingOrderWithIgnoreBitsMaskingBothTags) {
    run_pair(
        {},
        [](Host& host, Station& station) {
            host.await(1);
            for (const std::uint64_t tag : {0x15, 0x15, 0x25}) {
                must(fi_tinject(station.ep, nullptr, 0, 1, tag));
                host.await(1);
            }
        },
        [](Host& host, Station& station) {
            must(fi_trecv(station.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, 0x25, 0, context(3)));
            must(fi_trecv(station.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, 0x1a, 0x0f, context(1)));
            must(fi_trecv(station.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, 0x15, 0, context(2)));
            host.notify(0);
            for (const std::uintptr_t expected : {1, 2, 3}) {
                EXPECT_EQ(station.complete().op_context, context(expected));
                host.notify(0);
            }
        });
}

TEST(Messages, SourceIsIgnoredWithoutDirectedReceive) {
    run_pair(
        {.caps = FI_MSG}, [](Host&, Station& station) { must(fi_inject(station.ep, nullptr, 0, 1)); },
        [](Host&, Station& station) {
            must(fi_recv(station.ep, nullptr, 0, nullptr, 1, context(1)));
            EXPECT_EQ(station.complete().op_context, context(1));
        });
}

TEST(Messages, TruncationReportsTheBytesCutOff) {
    run_pair(
        {},
        [](Host&, Station& station) {
            for (const std::size_t size : small_and_large) station.send_pattern(1, size, 9);
        },
        [](Host&, Station& station) {
            for (const std::size_t size : small_and_large) {
                Buffer buffer(60);
                must(fi_trecv(station.ep, buffer.data(), 40, nullptr, FI_ADDR_UNSPEC, 9, 0, context(7)));
                const Entry entry = station.next();
                EXPECT_EQ(entry.err, FI_ETRUNC);
                EXPECT_EQ(entry.op_context, context(7));
                EXPECT_EQ(entry.flags, FI_RECV | FI_TAGGED);
                EXPECT_EQ(entry.tag, 9);
                EXPECT_EQ(entry.len, 40);
                EXPECT_EQ(entry.olen, size - 40);
                EXPECT_TRUE(has_pattern(std::span(buffer).first(40), 9));
                EXPECT_TRUE(is_zero(std::span(buffer).subspan(40)));
            }
        });
}

TEST(Messages, CanBePeekedClaimedAndDiscarded) {
    run_pair(
        {},
        [](Host& host, Station& station) {
            for (const std::size_t size : small_and_large) {
                for (const std::uint64_t tag : {1, 2, 3}) station.send_pattern(1, size, tag);
                host.await(1);  // Or the next round's message would match the peek that is to miss.
            }
        },
        [](Host& host, Station& station) {
            fi_context claim{};
            for (const std::size_t size : small_and_large) {
                const Entry seen = peek_until_found(station, 0, 1, context(1));
                EXPECT_EQ(seen.len, size);
                EXPECT_EQ(seen.source, 0);
                EXPECT_EQ(peek_until_found(station, FI_CLAIM, 1, &claim).len, size);
                must(receive_with(station, FI_PEEK, 1, context(1)));
                EXPECT_EQ(station.next().err, FI_ENOMSG);
                Buffer buffer(size);
                must(receive_with(station, FI_CLAIM, 1, &claim, buffer));
                EXPECT_EQ(station.complete().op_context, &claim);
                EXPECT_TRUE(has_pattern(buffer, 1));

                peek_until_found(station, FI_DISCARD, 2, context(2));
                peek_until_found(station, FI_CLAIM, 3, &claim);
                must(receive_with(station, FI_CLAIM | FI_DISCARD, 3, &claim));
                EXPECT_EQ(station.complete().op_context, &claim);
                host.notify(0);
            }
        });
}

TEST(Messages, CancelTouchesOneReceiveAtMost) {
    run_hosts(1, [](Host& host) {
        Station station(host);
        for (int index = 0; index < 2; ++index)
            must(fi_recv(station.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, context(1)));
        EXPECT_EQ(fi_cancel(&station.ep->fid, context(2)), 0);
        EXPECT_TRUE(station.queue_is_empty());
        EXPECT_EQ(fi_cancel(&station.ep->fid, context(1)), 0);
        const Entry entry = station.next();
        EXPECT_EQ(entry.err, FI_ECANCELED);
        EXPECT_EQ(entry.op_context, context(1));
        EXPECT_TRUE(station.queue_is_empty());
    });
}

TEST(Messages, CancelTakesBackASendThatWaitsForItsReceive) {
    const auto send = [](Host&, Station& station) {
        const Buffer message(1 << 20);
        must(fi_send(station.ep, message.data(), message.size(), nullptr, 1, context(1)));
        EXPECT_EQ(fi_cancel(&station.ep->fid, context(1)), 0);
        const Entry entry = station.next();
        EXPECT_EQ(entry.err, FI_ECANCELED);
        EXPECT_EQ(entry.op_context, context(1));
        station.send_pattern(1, 10, 1);
    };
    run_pair({}, send, [](Host&, Station& station) {
        station.receive_pattern(10, 1);
        EXPECT_TRUE(station.queue_is_empty());
    });
}

void post_multi_receive(Station& station, Buffer& buffer, std::size_t min_free) {
    must(fi_setopt(&station.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &min_free, sizeof min_free));
    const iovec part{buffer.data(), buffer.size()};
    const fi_msg message{&part, nullptr, 1, FI_ADDR_UNSPEC, &buffer, 0};
    must(fi_recvmsg(station.ep, &message, FI_MULTI_RECV));
}

TEST(Messages, MultiReceiveBufferIsReleasedExactlyOnce) {
    for (const bool selective : {false, true}) {
        const auto send = [](Host&, Station& station) {
            for (std::uint64_t seed = 0; seed < 3; ++seed)
                must(fi_inject(station.ep, pattern(256, seed).data(), 256, 1));
        };
        run_pair({.selective = selective}, send, [&](Host&, Station& station) {
            Buffer buffer(900);
            post_multi_receive(station, buffer, 200);
            std::vector<void*> places;
            for (bool released = false; !released;) {
                const Entry entry = station.complete();
                EXPECT_EQ(entry.op_context, &buffer);
                if ((entry.flags & FI_RECV) != 0) places.push_back(entry.buf);
                released = (entry.flags & FI_MULTI_RECV) != 0;
            }
            for (std::uint64_t seed = 0; seed < 3; ++seed) {
                EXPECT_TRUE(has_pattern(std::span(buffer).subspan(256 * seed, 256), seed));
                EXPECT_TRUE(selective || std::ranges::count(places, &buffer[256 * seed]) == 1);
            }
            EXPECT_TRUE(!selective || places.size() <= 1);
            EXPECT_TRUE(station.queue_is_empty());

            post_multi_receive(station, buffer, 200);
            must(fi_cancel(&station.ep->fid, &buffer));
            const Entry cancelled = station.next();
            EXPECT_EQ(cancelled.err, FI_ECANCELED);
            EXPECT_NE(cancelled.flags & FI_MULTI_RECV, 0);
        });
    }
}

TEST(Messages, FailedPostSendsWhatMoreHeldBack) {
    run_hosts(2, [](Host& host) {
        setenv("BRAID_PROGRESS", "manual", 1);
        Station station(host);
        if (host.index() == 1) {
            station.receive_pattern(10, 1);
            station.receive_pattern(0, 2);
            host.notify(0);
            return;
        }
        station.send_pattern(1, 10, 1);
        const fi_msg_tagged message{.addr = 1, .tag = 2};
        must(fi_tsendmsg(station.ep, &message, FI_MORE));
        EXPECT_EQ(fi_tsendmsg(station.ep, &message, FI_MATCH_COMPLETE), -FI_EBADFLAGS);
        // Only failing posts from here on: on a lossy wire, one may not be enough.
        host.while_waiting([&] { fi_tsendmsg(station.ep, &message, FI_MATCH_COMPLETE); });
        host.await(1);
        host.while_waiting([&] { fi_cq_read(station.cq, nullptr, 0); });
        station.complete();
    });
}

TEST(Messages, SendLimitBindsNeitherReceivesNorRma) {
    constexpr std::size_t limit = 1000;
    const Plan plan{.caps = FI_MSG | FI_RMA,
                    .before_enable = [&](fid_ep* ep) { must(set(ep, max_msg_size, limit)); }};
    run_pair(
        plan,
        [](Host& host, Station& station) {
            const Buffer data = pattern(500'000, 1);
            EXPECT_EQ(fi_send(station.ep, data.data(), limit + 1, nullptr, 1, nullptr), -FI_EMSGSIZE);
            must(fi_send(station.ep, data.data(), limit, nullptr, 1, nullptr));
            host.await(1);
            must(fi_writedata(station.ep, data.data(), data.size(), nullptr, 0, 1, 0, 1, nullptr));
            station.complete(2);
        },
        [&](Host& host, Station& station) {
            const Mapping huge(5ULL << 30);
            must(fi_recv(station.ep, huge.data(), huge.size(), nullptr, FI_ADDR_UNSPEC, nullptr));
            EXPECT_EQ(station.complete().len, limit);
            fid_mr* region = station.expose(huge.bytes().first(500'000), 1);
            host.notify(0);
            station.complete();
            EXPECT_TRUE(has_pattern(huge.bytes().first(500'000), 1));
            station.close(&region->fid);
        });
}

}  // namespace
}  // namespace braid::test
