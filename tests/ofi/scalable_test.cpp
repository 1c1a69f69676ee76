// Scalable endpoints.
#include <sys/mman.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <thread>

#include "tests/ofi/station.hpp"

namespace braid::test {
namespace {

constexpr int contexts = 3;
constexpr int context_bits = 2;

/// A station with a scalable endpoint. Its address is known before any context is open, as in Open MPI.
class Scalable : public Station {
public:
    explicit Scalable(Host& host, bool shares_queue = false, int opened = contexts)
        : Station(
              {.caps = Plan().caps | FI_NAMED_RX_CTX,
               .adjust_hints =
                   [](fi_info& hints) { hints.ep_attr->tx_ctx_cnt = hints.ep_attr->rx_ctx_cnt = contexts; }}),
          host_(host) {
        fi_av_attr attributes{.rx_ctx_bits = context_bits};
        must(fi_av_open(domain, &attributes, &av, nullptr));
        adopt(&av->fid);
        must(fi_scalable_ep(domain, info.get(), &whole, nullptr));
        adopt(&whole->fid);
        must(fi_scalable_ep_bind(whole, &av->fid, 0));
        must(fi_enable(whole));

        // The removal leaves a gap, which each context's copy of the vector must have too.
        const std::vector<std::string> names = host.exchange(name_of(whole));
        fi_addr_t gap = insert(names[host.index()]);
        peer = insert(names[1 - host.index()]);
        must(fi_av_remove(av, &gap, 1, 0));

        expose(early_region, 1);
        for (int index = 0; index < opened; ++index) open_pair(index, shares_queue);
        expose(late_region, 2);
        host.barrier();
    }

    ~Scalable() {
        if (waits_for_peer && std::uncaught_exceptions() == 0) host_.barrier();
    }

    fi_addr_t peers_context(int index) const { return fi_rx_addr(peer, index, context_bits); }

    /// Station's helpers then use that context.
    void select(fid_ep* context, int index) {
        ep = context;
        cq = queues[index];
    }

    fid_ep* whole = nullptr;
    fi_addr_t peer = 0;
    std::array<fid_ep*, contexts> transmitters{};
    std::array<fid_ep*, contexts> receivers{};
    std::array<fid_cq*, contexts> queues{};
    Buffer early_region = Buffer(64);
    Buffer late_region = Buffer(64);
    bool waits_for_peer = true;

    void open_pair(int index, bool shares_queue) {
        queues[index] = cq;
        if (!shares_queue) {
            fi_cq_attr attributes{.format = FI_CQ_FORMAT_TAGGED};
            must(fi_cq_open(domain, &attributes, &queues[index], nullptr));
            adopt(&queues[index]->fid);
        }
        must(fi_tx_context(whole, index, nullptr, &transmitters[index], nullptr));
        adopt(&transmitters[index]->fid);
        must(fi_ep_bind(transmitters[index], &queues[index]->fid, FI_TRANSMIT));
        must(fi_enable(transmitters[index]));
        must(fi_rx_context(whole, index, nullptr, &receivers[index], nullptr));
        adopt(&receivers[index]->fid);
        must(fi_ep_bind(receivers[index], &queues[index]->fid, FI_RECV));
        must(fi_enable(receivers[index]));
    }

private:
    Host& host_;
};

TEST(Scalable, EveryContextReachesEveryOtherAsOnePeer) {
    for (const bool shares_queue : {false, true}) {
        run_hosts(2, [&](Host& host) {
            Scalable station(host, shares_queue);
            for (int pair = 0; pair < contexts * contexts; ++pair) {
                const int from = pair / contexts;
                const int to = pair % contexts;
                const std::size_t size = pair % 2 == 0 ? 8 : 200'000;
                if (host.index() == 0) {
                    station.select(station.transmitters[from], from);
                    station.send_pattern(station.peers_context(to), size, pair);
                    continue;
                }
                Buffer buffer(size);
                station.select(station.receivers[to], to);
                must(fi_trecv(station.ep, buffer.data(), size, nullptr, station.peers_context(to), pair, 0,
                              nullptr));
                EXPECT_EQ(station.complete().source, station.peer) << from << " to " << to;
                EXPECT_TRUE(has_pattern(buffer, pair));
            }
        });
    }
}

TEST(Scalable, RegionsAreReachedThroughEveryContext) {
    run_hosts(2, [](Host& host) {
        Scalable station(host);
        station.select(station.transmitters[1], 1);
        for (int index = 0; index < contexts; ++index) {
            for (const std::uint64_t key : {1, 2}) {
                const Buffer bytes = pattern(8, index);
                station.post([&] {
                    return fi_write(station.ep, bytes.data(), 8, nullptr, station.peers_context(index),
                                    8 * index, key, nullptr);
                });
                station.complete();
            }
        }
        host.barrier();
        for (int index = 0; index < contexts; ++index) {
            EXPECT_TRUE(has_pattern(std::span(station.early_region).subspan(8 * index, 8), index));
            EXPECT_TRUE(has_pattern(std::span(station.late_region).subspan(8 * index, 8), index));
        }

        must(fi_inject(station.ep, nullptr, 0, station.peers_context(contexts)));
        log_of([&] { EXPECT_EQ(station.next().err, FI_EHOSTUNREACH); });
    });
}

TEST(Scalable, ASendWaitsForItsContextToOpenAndOutlastsItsSender) {
    run_hosts(2, [](Host& host) {
        Scalable station(host, false, 2);
        if (host.index() == 0) {
            must(fi_tinject(station.transmitters[1], pattern(8, 1).data(), 8, station.peers_context(2), 1));
            station.waits_for_peer = false;
            host.notify(1);
            return;
        }
        host.await(0);
        station.open_pair(2, false);
        station.select(station.receivers[2], 2);
        station.receive_pattern(8, 1);
    });
}

TEST(Scalable, ClosingAContextWithdrawsItsUnmatchedSend) {
    constexpr std::size_t size = 1 << 20;
    run_hosts(2, [](Host& host) {
        Scalable station(host);
        if (host.index() == 0) {
            const Mapping message(size);
            must(fi_tsend(station.transmitters[1], message.data(), size, nullptr, station.peer, 1, nullptr));
            station.close(&station.transmitters[1]->fid);
            host.notify(1);
            station.select(station.transmitters[0], 0);
            station.send_pattern(station.peer, 8, 2);
            return;
        }
        host.await(0);
        station.select(station.receivers[0], 0);
        station.receive_pattern(8, 2);
        const fi_msg_tagged look{.addr = FI_ADDR_UNSPEC, .tag = 1};
        station.until(
            [&] { return must(fi_trecvmsg(station.ep, &look, FI_PEEK)), station.next().err == FI_ENOMSG; });
    });
}

TEST(Scalable, ADirectedReceiveFailsIfItsPeerDiesThatSpokeThroughAFurtherContext) {
    set_peer_timeout(std::chrono::seconds(1));
    run_hosts(2, [](Host& host) {
        Scalable station(host);
        if (host.index() == 0) {
            station.select(station.transmitters[1], 1);
            station.send_pattern(station.peer, 8, 1);
            host.kill(0);
        }
        station.select(station.receivers[0], 0);
        station.receive_pattern(8, 1);
        must(fi_recv(station.ep, nullptr, 0, nullptr, station.peer, nullptr));
        log_of([&] { EXPECT_NE(station.next().err, 0); });
    });
    unsetenv("BRAID_PEER_TIMEOUT_MS");
}

TEST(Scalable, WideAtomicsThroughSeveralContextsLoseNoUpdate) {
    constexpr int each = 2000;
    run_hosts(2, [](Host& host) {
        Scalable station(host);
        std::atomic<bool> is_over = false;
        const auto work = [&](int index) {
            const long double one = 1;
            fi_cq_tagged_entry entry{};
            for (int sent = 0, done = 0; host.index() == 0 ? done < each : !is_over;) {
                const bool may_post = host.index() == 0 && sent < each;
                if (may_post &&
                    fi_atomic(station.transmitters[index], &one, 1, nullptr, station.peers_context(index), 0,
                              1, FI_LONG_DOUBLE, FI_SUM, nullptr) == 0) {
                    ++sent;
                }
                if (fi_cq_read(station.queues[index], &entry, 1) == 1) ++done;
            }
        };
        std::array threads{std::thread(work, 1), std::thread(work, 2)};
        if (host.index() == 1) host.await(0);
        is_over = true;
        for (std::thread& thread : threads) thread.join();
        if (host.index() == 0) return host.notify(1);
        long double sum = 0;
        std::memcpy(&sum, station.early_region.data(), sizeof sum);
        EXPECT_EQ(sum, 2 * each);
    });
}

/// A thread that touches this page stands still until release(), inside whatever lock it holds.
class Trap {
public:
    Trap() {
        mprotect(page.data(), page.size(), PROT_NONE);
        std::signal(SIGSEGV, [](int) {
            is_sprung = true;
            while (!is_released) sched_yield();
        });
    }
    void release() {
        mprotect(page.data(), page.size(), PROT_READ);
        is_released = true;
    }

    Mapping page{4096};
    static inline std::atomic<bool> is_sprung = false;
    static inline std::atomic<bool> is_released = false;
};

TEST(Scalable, AThreadThatIsStuckInOneContextHoldsUpNoOther) {
    run_hosts(2, [](Host& host) {
        Scalable station(host);
        const auto exchange = [&](int index) {
            station.select(host.index() == 0 ? station.transmitters[index] : station.receivers[index], index);
            if (host.index() == 0) return station.send_pattern(station.peers_context(index), 100, index);
            station.receive_pattern(100, index);
        };
        for (int index = 0; index < contexts; ++index) exchange(index);

        Trap trap;
        std::thread stuck([&] {
            if (host.index() == 0)
                must(fi_inject(station.transmitters[1], trap.page.data(), 8, station.peers_context(1)));
        });
        while (host.index() == 0 && !Trap::is_sprung) sched_yield();
        exchange(0);
        exchange(2);
        trap.release();
        stuck.join();
    });
}

}  // namespace
}  // namespace braid::test
