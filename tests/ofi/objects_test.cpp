// The control calls: what may be opened, bound and closed when, and event queues.
#include <poll.h>

#include "tests/ofi/station.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

TEST(Objects, NothingClosesWhileItIsInUse) {
    run_alone([] {
        Station station({.wait = FI_WAIT_SET, .counted = FI_SEND});
        station.open_endpoint();
        for (fid* object : {&station.fabric->fid, &station.domain->fid, &station.av->fid, &station.cq->fid,
                            &station.counter->fid, &station.wait_set->fid}) {
            EXPECT_EQ(fi_close(object), -FI_EBUSY) << "class " << object->fclass;
        }
    });
}

TEST(Objects, EndpointSaysWhatItLacks) {
    run_alone([] {
        Station station;
        const Station stranger;
        fid_ep* ep = nullptr;
        must(fi_endpoint(station.domain, station.info.get(), &ep, nullptr));
        log_of([&] {
            EXPECT_EQ(fi_send(ep, nullptr, 0, nullptr, 0, nullptr), -FI_EOPBADSTATE);
            EXPECT_EQ(fi_enable(ep), -FI_ENOAV);
            EXPECT_EQ(fi_ep_bind(ep, &stranger.av->fid, 0), -FI_EDOMAIN);
            EXPECT_EQ(fi_ep_bind(ep, &station.av->fid, 0), 0);
            EXPECT_EQ(fi_ep_bind(ep, &station.cq->fid, FI_TRANSMIT), 0);
            EXPECT_EQ(fi_enable(ep), -FI_ENOCQ);
            EXPECT_EQ(fi_ep_bind(ep, &station.cq->fid, FI_TRANSMIT), -FI_EINVAL);
            EXPECT_EQ(fi_ep_bind(ep, &station.cq->fid, FI_RECV), 0);
            EXPECT_EQ(fi_enable(ep), 0);
            EXPECT_EQ(fi_ep_bind(ep, &station.av->fid, 0), -FI_EOPBADSTATE);
        });
        EXPECT_LE(name_of(ep).size(), 56);
        EXPECT_EQ(fi_send(ep, nullptr, 0, nullptr, 0, nullptr), -FI_EINVAL);
        EXPECT_EQ(fi_listen(reinterpret_cast<fid_pep*>(ep)), -FI_ENOSYS);

        std::size_t value = 0;
        std::size_t length = sizeof value;
        EXPECT_EQ(fi_getopt(&ep->fid, FI_OPT_ENDPOINT, 12345, &value, &length), -FI_ENOPROTOOPT);
        EXPECT_EQ(fi_getopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, nullptr, &length), -FI_EINVAL);
        EXPECT_EQ(fi_getopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, nullptr), -FI_EINVAL);
        EXPECT_EQ(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, 12345, &value, length), -FI_ENOPROTOOPT);
        EXPECT_EQ(fi_close(&ep->fid), 0);
    });
}

TEST(Objects, EventQueueHoldsWhatIsWrittenAndSignalsItsDescriptor) {
    run_alone([] {
        const Station station;
        fid_eq* eq = nullptr;
        fi_eq_attr attributes{.flags = FI_WRITE, .wait_obj = FI_WAIT_FD};
        must(fi_eq_open(station.fabric, &attributes, &eq, nullptr));
        pollfd ready{.events = POLLIN};
        must(fi_control(&eq->fid, FI_GETWAIT, &ready.fd));
        fid* waited = &eq->fid;
        EXPECT_EQ(fi_trywait(station.fabric, &waited, 1), 0);
        EXPECT_EQ(poll(&ready, 1, 0), 0);

        fi_eq_entry entry{.data = 7};
        EXPECT_EQ(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof entry, 0), sizeof entry);
        EXPECT_EQ(poll(&ready, 1, 0), 1);
        EXPECT_EQ(fi_trywait(station.fabric, &waited, 1), -FI_EAGAIN);
        std::uint32_t kind = 99;
        for (const std::uint64_t flags : {FI_PEEK, 0ULL}) {
            entry = {};
            EXPECT_EQ(fi_eq_sread(eq, &kind, &entry, sizeof entry, -1, flags), sizeof entry);
            EXPECT_EQ(kind, FI_NOTIFY);
            EXPECT_EQ(entry.data, 7);
        }

        const Clock::time_point start = Clock::now();
        EXPECT_EQ(fi_eq_sread(eq, &kind, &entry, sizeof entry, 30, 0), -FI_EAGAIN);
        EXPECT_GE(Clock::now() - start, 30ms);
        EXPECT_EQ(fi_close(&eq->fid), 0);
    });
}

TEST(Objects, AsynchronousInsertionReportsFailuresFirst) {
    run_alone([] {
        Station station;
        const std::string name = name_of(station.open_endpoint());
        const std::string names = name + std::string(name.size(), '\0');
        fid_eq* eq = nullptr;
        fi_eq_attr queue_attributes{};
        must(fi_eq_open(station.fabric, &queue_attributes, &eq, nullptr));
        fid_av* av = nullptr;
        fi_av_attr attributes{.flags = FI_EVENT};
        must(fi_av_open(station.domain, &attributes, &av, nullptr));

        fi_addr_t handles[2];
        EXPECT_EQ(fi_av_insert(av, names.data(), 2, handles, 0, context(5)), -FI_ENOEQ);
        must(fi_av_bind(av, &eq->fid, 0));
        log_of([&] { EXPECT_EQ(fi_av_insert(av, names.data(), 2, handles, 0, context(5)), 0); });

        std::uint32_t kind = 0;
        fi_eq_entry done{};
        fi_eq_err_entry failed{};
        EXPECT_EQ(fi_eq_read(eq, &kind, &done, sizeof done, 0), -FI_EAVAIL);
        EXPECT_EQ(fi_eq_readerr(eq, &failed, 0), sizeof failed);
        EXPECT_EQ(failed.data, 1);
        EXPECT_EQ(failed.err, FI_EADDRNOTAVAIL);
        EXPECT_EQ(fi_eq_read(eq, &kind, &done, sizeof done, 0), sizeof done);
        EXPECT_EQ(kind, FI_AV_COMPLETE);
        EXPECT_EQ(done.context, context(5));
        EXPECT_EQ(done.data, 1);
        EXPECT_EQ(handles[1], FI_ADDR_NOTAVAIL);
        must(fi_close(&av->fid));
        must(fi_close(&eq->fid));
    });
}

TEST(Objects, PollSetNamesWhatHasNews) {
    run_alone([] {
        Station station;
        fid_ep* ep = station.open_endpoint();
        fid_poll* set = nullptr;
        fi_poll_attr attributes{};
        must(fi_poll_open(station.domain, &attributes, &set));
        must(fi_poll_add(set, &station.cq->fid, 0));
        must(fi_poll_add(set, &station.counter->fid, 0));

        void* contexts[2];
        EXPECT_EQ(fi_poll(set, contexts, 2), 0);
        must(fi_cntr_add(station.counter, 1));
        EXPECT_EQ(fi_poll(set, contexts, 2), 1);
        EXPECT_EQ(contexts[0], &station.counter);
        must(fi_recv(ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, context(1)));
        must(fi_cancel(&ep->fid, context(1)));
        EXPECT_EQ(fi_poll(set, contexts, 2), 1);
        EXPECT_EQ(contexts[0], &station.cq);
        must(fi_poll_del(set, &station.cq->fid, 0));
        EXPECT_EQ(fi_poll(set, contexts, 2), 0);
        must(fi_close(&set->fid));
    });
}

TEST(Objects, EndpointsOnOneQueueCloseOneAtATime) {
    run_hosts(2, [](Host& host) {
        Station station(host);
        if (host.index() == 0) {
            fid_ep* first = std::exchange(station.ep, station.open_endpoint());
            host.tell(1, name_of(station.ep));
            must(fi_trecv(first, nullptr, 0, nullptr, FI_ADDR_UNSPEC, 1, 0, nullptr));
            station.close(&first->fid);
            station.receive_pattern(100'000, 1);
            EXPECT_TRUE(station.queue_is_empty());
        } else {
            station.send_pattern(station.insert(host.hear<std::string>(0)), 100'000, 1);
        }
    });
}

TEST(Objects, OnlyHoldersOfTheAuthKeyAreHeard) {
    run_hosts(3, [](Host& host) {
        set_peer_timeout(3s);
        Station station(host, {.adjust_hints = [&](fi_info& hints) {
                            hints.ep_attr->auth_key =
                                reinterpret_cast<std::uint8_t*>(strdup(host.index() == 2 ? "else" : "ours"));
                            hints.ep_attr->auth_key_size = 4;
                        }});
        if (host.index() == 2) {
            must(fi_tsend(station.ep, "intruder", 8, nullptr, 0, 1, nullptr));
            EXPECT_NE(station.next().err, 0);
        }
        host.barrier();
        if (host.index() == 1) station.send_pattern(0, 8, 1);
        if (host.index() == 0) station.receive_pattern(8, 1);
    });
}

}  // namespace
}  // namespace braid::test
