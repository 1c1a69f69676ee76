// What programs do late: bind counters, name their peers, and close while others still listen.
#include <thread>

#include "tests/ofi/station.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

TEST(Closing, APeersCleanCloseLeavesDirectedReceivesPosted) {
    run_pair(
        {},
        [](Host& host, Station& station) {
            station.receive_pattern(8, 1);
            must(fi_trecv(station.ep, nullptr, 0, nullptr, 1, 77, 0, context(1)));
            host.notify(1);
            host.await(1);
            // A send fails with FI_ESHUTDOWN once this end knows of the close.
            log_of([&] {
                station.until([&] {
                    must(fi_tsend(station.ep, nullptr, 0, nullptr, 1, 0, context(3)));
                    const Entry entry = station.next();
                    EXPECT_EQ(entry.op_context, context(3));
                    return entry.err == FI_ESHUTDOWN;
                });
            });
            must(fi_trecv(station.ep, nullptr, 0, nullptr, 1, 77, 0, context(2)));
            EXPECT_TRUE(station.queue_is_empty());
            for (const int receive : {1, 2}) {
                must(fi_cancel(&station.ep->fid, context(receive)));
                EXPECT_EQ(station.next().err, FI_ECANCELED);
            }
        },
        [](Host& host, Station& station) {
            station.send_pattern(0, 8, 1);
            host.await(0);
            station.close(&station.ep->fid);
            host.notify(0);
        });
}

TEST(Closing, WaitsForALargeSendToBeMatched) {
    constexpr std::size_t size = 200'000;
    run_pair(
        {},
        [](Host& host, Station& station) {
            const Buffer message = pattern(size, 1);
            must(fi_tsend(station.ep, message.data(), size, nullptr, 1, 1, nullptr));
            host.notify(1);
            station.close(&station.ep->fid);
        },
        [](Host& host, Station& station) {
            host.await(0);
            std::this_thread::sleep_for(100ms);
            station.receive_pattern(size, 1);
        });
}

TEST(LateCounters, CountOperationsThatWereUnderWayAndEveryLaterWrite) {
    constexpr std::size_t size = 100'000;
    constexpr int writes = 5;
    const auto write = [](Station& station) {
        const Buffer bytes = pattern(size, 2);
        for (int index = 0; index < writes; ++index) {
            must(fi_write(station.ep, bytes.data(), size, nullptr, 1, 0, 7, nullptr));
            station.complete();
        }
    };
    // With FI_MR_ALLOCATED the region is one-sided, and binding a counter must turn that off.
    run_pair(
        {.adjust_hints = [](fi_info& hints) { hints.domain_attr->mr_mode = FI_MR_ALLOCATED; }},
        [&](Host& host, Station& station) {
            host.await(1);
            write(station);
            must(fi_ep_bind(station.ep, &station.counter->fid, FI_WRITE | FI_SEND));
            host.notify(1);
            host.await(1);
            write(station);
            station.send_pattern(1, 8, 1);
            EXPECT_EQ(fi_cntr_read(station.counter), writes + 1);
        },
        [](Host& host, Station& station) {
            Buffer memory(size + 8);
            fid_mr* region = station.expose(memory, 7);
            must(fi_trecv(station.ep, &memory[size], 8, nullptr, 0, 1, 0, nullptr));
            host.notify(0);
            host.await(0);
            must(fi_ep_bind(station.ep, &station.counter->fid, FI_REMOTE_WRITE | FI_RECV));
            host.notify(0);
            station.complete();
            EXPECT_EQ(fi_cntr_read(station.counter), writes + 1);
            station.close(&region->fid);
        });
}

/// fi_av_set_user_id, which the headers of libfabric 1.17 lack. It is the third call after av_set.
int set_user_id(fid_av* av, fi_addr_t handle, fi_addr_t id) {
    using Call = int (*)(fid_av*, fi_addr_t, fi_addr_t, std::uint64_t);
    constexpr std::size_t offset = offsetof(fi_ops_av, av_set) + 3 * sizeof(Call);
    EXPECT_GT(av->ops->size, offset);
    return (*reinterpret_cast<Call*>(reinterpret_cast<std::byte*>(av->ops) + offset))(av, handle, id, 0);
}

fi_addr_t source_of_a_message_to_self(Station& station, fi_addr_t self) {
    must(fi_recv(station.ep, nullptr, 0, nullptr, self, nullptr));
    must(fi_inject(station.ep, nullptr, 0, self));
    return station.complete().source;
}

TEST(UserIds, GivenAtInsertionAreReportedUntilRemoval) {
    run_alone([] {
        Station station({.caps = Plan().caps | FI_AV_USER_ID});
        station.ep = station.open_endpoint();
        const std::string name = name_of(station.ep);
        fi_addr_t handle = 0xfeed'0000'0001;
        must(fi_av_insert(station.av, name.data(), 1, &handle, FI_AV_USER_ID, nullptr) - 1);
        EXPECT_EQ(source_of_a_message_to_self(station, handle), 0xfeed'0000'0001);

        must(fi_av_remove(station.av, &handle, 1, 0));
        EXPECT_EQ(station.insert(name), handle);
        EXPECT_EQ(source_of_a_message_to_self(station, handle), handle);
    });
}

TEST(UserIds, OfAVectorOpenedForThemAreUnknownUntilSet) {
    run_alone([] {
        Station station({.caps = Plan().caps | FI_AV_USER_ID});
        fid_av* const plain = station.av;
        fi_av_attr attributes{.flags = FI_AV_USER_ID};
        must(fi_av_open(station.domain, &attributes, &station.av, nullptr));
        station.adopt(&station.av->fid);
        station.ep = station.open_endpoint();
        const fi_addr_t self = station.insert(name_of(station.ep));
        EXPECT_EQ(source_of_a_message_to_self(station, self), FI_ADDR_NOTAVAIL);
        must(set_user_id(station.av, self, 42));
        EXPECT_EQ(source_of_a_message_to_self(station, self), 42);
        EXPECT_EQ(set_user_id(station.av, self + 1, 43), -FI_EINVAL);

        // Its queue could not tell the peers of two vectors apart.
        station.av = plain;
        EXPECT_NE(log_of([&] { EXPECT_ANY_THROW(station.open_endpoint()); }).find("FI_AV_USER_ID"),
                  std::string::npos);
    });
}

}  // namespace
}  // namespace braid::test
