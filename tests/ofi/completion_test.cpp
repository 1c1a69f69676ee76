// Which operations write an entry or count, and how entries are read.
#include <array>
#include <cstring>
#include <thread>

#include "tests/ofi/station.hpp"

namespace braid::test {
namespace {

ssize_t send_with(fid_ep* ep, std::uint64_t flags, Buffer& bytes, void* context) {
    const iovec part{bytes.data(), bytes.size()};
    const fi_msg_tagged message{&part, nullptr, 1, 1, 1, 0, context, 0};
    return fi_tsendmsg(ep, &message, flags);
}

TEST(Completions, EveryFormatWritesItsOwnSizeAndNoMore) {
    const std::pair<fi_cq_format, std::size_t> formats[] = {
        {FI_CQ_FORMAT_UNSPEC, 1}, {FI_CQ_FORMAT_CONTEXT, 1}, {FI_CQ_FORMAT_MSG, 3},
        {FI_CQ_FORMAT_DATA, 5},   {FI_CQ_FORMAT_TAGGED, 6},
    };
    run_hosts(1, [&](Host& host) {
        for (const auto& format : formats) {
            Station station(host, {.format = format.first, .counted = FI_RECV});
            const std::size_t words = format.second;
            char buffers[2][8];
            for (char* buffer : buffers) {
                must(fi_trecv(station.ep, buffer, 8, nullptr, 0, 77, 0, context(5)));
                must(fi_tinjectdata(station.ep, "abc", 3, 66, 0, 77));
            }
            station.until([&] { return fi_cntr_read(station.counter) == 2; });

            std::array<std::uint64_t, 13> got{};
            got.fill(~0ULL);
            ASSERT_EQ(fi_cq_read(station.cq, got.data(), 2), 2);
            const std::uint64_t expected[] = {5, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA, 3, 0, 66, 77};
            for (std::size_t index = 0; index < 2 * words; ++index) {
                const bool is_buffer = index % words == 3;
                EXPECT_TRUE(is_buffer || got[index] == expected[index % words]) << "word " << index;
            }
            EXPECT_EQ(got[2 * words], ~0ULL);
        }
    });
}

TEST(Completions, InjectCountsButWritesNoEntryWhileTheFlagAloneDoes) {
    run_pair(
        {.counted = FI_SEND},
        [](Host&, Station& station) {
            const std::size_t size = station.info->tx_attr->inject_size;
            Buffer message = pattern(size + 1, 1);
            EXPECT_EQ(fi_tinject(station.ep, message.data(), size + 1, 1, 1), -FI_EMSGSIZE);
            must(fi_tinject(station.ep, message.data(), size, 1, 1));
            message.pop_back();
            must(send_with(station.ep, FI_INJECT, message, context(1)));
            fill_pattern(message, 99);
            EXPECT_EQ(station.complete().op_context, context(1));
            station.until([&] { return fi_cntr_read(station.counter) == 2; });
        },
        [](Host&, Station& station) {
            for (int index = 0; index < 2; ++index)
                station.receive_pattern(station.info->tx_attr->inject_size, 1);
        });
}

TEST(Completions, SelectiveOnesFollowTheFlagOrTheDefaultOfTheHandle) {
    run_pair(
        {.selective = true, .counted = FI_SEND | FI_RECV},
        [](Host&, Station& station) {
            Buffer message(8);
            fid_ep* loud = nullptr;
            must(fi_ep_alias(station.ep, &loud, FI_TRANSMIT | FI_COMPLETION));
            must(fi_tsend(station.ep, nullptr, 0, nullptr, 1, 1, context(1)));
            must(send_with(station.ep, 0, message, context(2)));
            must(send_with(station.ep, FI_COMPLETION, message, context(3)));
            EXPECT_EQ(station.complete().op_context, context(3));
            must(fi_tsend(loud, nullptr, 0, nullptr, 1, 1, context(4)));
            EXPECT_EQ(station.complete().op_context, context(4));
            EXPECT_EQ(fi_close(&station.ep->fid), -FI_EBUSY);
            must(fi_close(&loud->fid));

            std::uint64_t flags = FI_TRANSMIT | FI_COMPLETION;
            must(fi_control(&station.ep->fid, FI_SETOPSFLAG, &flags));
            must(fi_tsend(station.ep, nullptr, 0, nullptr, 1, 1, context(5)));
            EXPECT_EQ(station.complete().op_context, context(5));
            station.until([&] { return fi_cntr_read(station.counter) == 5; });
        },
        [](Host&, Station& station) {
            char buffer[8];
            for (int index = 0; index < 5; ++index)
                must(fi_trecv(station.ep, buffer, 8, nullptr, 0, 1, 0, nullptr));
            station.until([&] { return fi_cntr_read(station.counter) == 5; });
        });
}

TEST(Completions, ErrorBlocksReadsUntilItIsTaken) {
    run_hosts(1, [](Host& host) {
        Station station(host, {.selective = true, .counted = FI_RECV});
        Entry entry{};
        EXPECT_EQ(fi_cq_readerr(station.cq, &entry, 0), -FI_EAGAIN);
        must(fi_recv(station.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, context(1)));
        must(fi_cancel(&station.ep->fid, context(1)));
        for (const std::size_t count : {1, 1, 0})
            EXPECT_EQ(fi_cq_read(station.cq, &entry, count), -FI_EAVAIL);
        EXPECT_EQ(fi_cntr_readerr(station.counter), 1);

        // Garbage, as in an entry that the program never initialised.
        entry.err_data = context(8);
        entry.err_data_size = 100;
        entry.error_source = 1234;
        EXPECT_EQ(fi_cq_readerr(station.cq, &entry, 0), 1);
        EXPECT_EQ(entry.err_data_size, 0);
        EXPECT_STRNE(fi_cq_strerror(station.cq, entry.prov_errno, entry.err_data, nullptr, 0), "");
        EXPECT_EQ(entry.error_source, fi_version() >= FI_VERSION(1, 20) ? FI_ADDR_NOTAVAIL : 1234);
        EXPECT_TRUE(station.queue_is_empty());
    });
}

TEST(Completions, ErrorDataFitsTheCallersBuffer) {
    run_hosts(1, [](Host& host) {
        Station station(host);
        must(fi_write(station.ep, "x", 1, nullptr, 0, 0, 404, nullptr));
        char small[8] = "???????";
        Entry entry{};
        entry.err_data = small;
        entry.err_data_size = 4;
        station.until([&] { return fi_cq_readerr(station.cq, &entry, 0) == 1; });
        EXPECT_EQ(entry.err_data_size, 4);
        EXPECT_EQ(std::strlen(small), 3);
        EXPECT_STREQ(small + 4, "???");
    });
}

TEST(Completions, PeersDeathNamesTheCauseAndThePeer) {
    run_hosts(2, [](Host& host) {
        set_peer_timeout(std::chrono::seconds(2));
        Station station(host);
        if (host.index() == 1) {
            station.receive_pattern(10, 1);
            host.await(0);
            host.kill(1);
        }
        station.send_pattern(1, 10, 1);
        host.notify(1);
        host.await_exit(1);

        const Buffer message(1'000'000);
        must(fi_send(station.ep, message.data(), message.size(), nullptr, 1, context(1)));
        const Entry entry = station.next();
        EXPECT_GT(entry.err, 0);
        EXPECT_EQ(entry.op_context, context(1));
        char text[600];
        const std::string cause =
            fi_cq_strerror(station.cq, entry.prov_errno, entry.err_data, text, sizeof text);
        EXPECT_NE(cause.find("(peer "), std::string::npos) << cause;
        EXPECT_TRUE(cause.starts_with(fi_cq_strerror(station.cq, entry.prov_errno, nullptr, nullptr, 0)));
    });
}

TEST(Completions, InjectedMessagesSurviveCloseAndExit) {
    constexpr std::uint64_t messages = 200;
    run_hosts(2, [&](Host& host) {
        Station station(host);
        for (std::uint64_t tag = 0; tag < messages; ++tag) {
            if (host.index() == 1) {
                station.receive_pattern(500, tag);
            } else {
                station.post([&] { return fi_tinject(station.ep, pattern(500, tag).data(), 500, 1, tag); });
            }
        }
        if (host.index() == 1) return;
        station.close(&station.ep->fid);
        EXPECT_TRUE(station.queue_is_empty());
        Host::exit();
    });
}

TEST(Completions, ThreadsShareAnEndpointAndItsQueue) {
    constexpr std::uint64_t threads = 4;
    constexpr std::uint64_t messages = 200;
    const auto shallow = [](fi_info& hints) { hints.tx_attr->size = 8; };
    run_hosts(2, [&](Host& host) {
        Station station(host, {.adjust_hints = shallow});
        std::vector<std::uint64_t> received(threads * messages, ~0ULL);
        const auto work = [&](std::uint64_t first) {
            for (std::uint64_t tag = first; tag < first + messages; ++tag) {
                must(fi_trecv(station.ep, &received[tag], 8, nullptr, FI_ADDR_UNSPEC, tag, 0, nullptr));
                station.post([&] { return fi_tinject(station.ep, &tag, 8, 1 - host.index(), tag); });
            }
            // Each takes its share of the entries, whoever posted them.
            station.complete(messages);
        };
        std::vector<std::jthread> workers;
        workers.reserve(threads);
        for (std::uint64_t thread = 0; thread < threads; ++thread)
            workers.emplace_back(work, thread * messages);
        workers.clear();
        for (std::uint64_t tag = 0; tag < received.size(); ++tag) ASSERT_EQ(received[tag], tag);
        EXPECT_TRUE(station.queue_is_empty());
    });
}

}  // namespace
}  // namespace braid::test
