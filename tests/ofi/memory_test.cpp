// Regions, RMA and atomics.
#include <array>
#include <thread>

#include "tests/ofi/station.hpp"

namespace braid::test {
namespace {

constexpr std::uint64_t key = 0xfeed'0000'0000'0001;

/// Host 1 exposes `memory` under `key` for as long as host 0 runs `initiator`, then checks it.
void run_on_region(const Plan& plan, std::span<std::byte> memory,
                   const std::function<void(Station&)>& initiator,
                   const std::function<void(Station&)>& check) {
    run_pair(
        plan,
        [&](Host& host, Station& station) {
            host.await(1);
            initiator(station);
            host.notify(1);
        },
        [&](Host& host, Station& station) {
            station.expose(memory, key);
            host.notify(0);
            host.await(0);
            check(station);
        });
}

const auto deliver = [](fi_info& hints) { hints.tx_attr->op_flags = FI_DELIVERY_COMPLETE; };

TEST(Rma, WritesAndReadsByOffsetAndTheCallersKey) {
    Buffer memory(2'000'100);
    const auto initiator = [](Station& station) {
        must(fi_write(station.ep, nullptr, 0, nullptr, 1, 0, key, nullptr));
        station.complete();
        for (const std::size_t size : {1, 5000, 2'000'000}) {
            Buffer data = pattern(size, size);
            must(fi_write(station.ep, data.data(), size, nullptr, 1, 100, key, nullptr));
            EXPECT_EQ(station.complete().flags, FI_RMA | FI_WRITE);
            Buffer back(size);
            const iovec halves[] = {{back.data(), size / 2}, {&back[size / 2], size - size / 2}};
            must(fi_readv(station.ep, halves, nullptr, 2, 1, 100, key, nullptr));
            EXPECT_EQ(station.complete().flags, FI_RMA | FI_READ);
            EXPECT_TRUE(has_pattern(back, size));
        }
    };
    run_on_region({.counted = FI_REMOTE_READ, .adjust_hints = deliver}, memory, initiator,
                  [&](Station& station) {
                      EXPECT_TRUE(is_zero(std::span(memory).first(100)));
                      EXPECT_TRUE(has_pattern(std::span(memory).subspan(100), 2'000'000));
                      station.until([&] { return fi_cntr_read(station.counter) == 3; });
                  });
}

TEST(Rma, UsesAddressesAndItsOwnKeysUnderBasicRegistration) {
    Buffer memory(300'000);
    const Plan plan{.adjust_hints = [](fi_info& hints) { hints.domain_attr->mr_mode = FI_MR_BASIC; }};
    run_pair(
        plan,
        [&](Host& host, Station& station) {
            const auto target = host.hear<fi_rma_iov>(1);
            Buffer data = pattern(target.len, 1);
            const iovec part{data.data(), data.size()};
            const fi_msg_rma message{&part, nullptr, 1, 1, &target, 1, nullptr, 42};
            must(fi_writemsg(station.ep, &message, FI_REMOTE_CQ_DATA));
            station.complete();
        },
        [&](Host& host, Station& station) {
            fid_mr* region = station.expose(memory, key);
            EXPECT_NE(fi_mr_key(region), fi_mr_key(station.expose(memory, key)));
            must(fi_mr_bind(region, &station.counter->fid, FI_REMOTE_WRITE));
            must(fi_mr_enable(region));
            host.tell(0, fi_rma_iov{reinterpret_cast<std::uintptr_t>(memory.data()), memory.size(),
                                    fi_mr_key(region)});
            const Entry entry = station.complete();
            EXPECT_EQ(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
            EXPECT_EQ(entry.op_context, nullptr);
            EXPECT_EQ(entry.data, 42);
            EXPECT_EQ(entry.len, memory.size());
            EXPECT_TRUE(has_pattern(memory, 1));
            EXPECT_EQ(fi_cntr_read(station.counter), 1);
        });
}

// Open MPI 5 does this.
TEST(Rma, EndpointMayBringItsOwnModesToADomainOpenedForMessages) {
    run_alone([] {
        std::uint64_t word = 0;
        Station station({.caps = FI_TAGGED});
        const Info hints = braid_hints();
        hints->caps = FI_RMA;
        hints->domain_attr->mr_mode = FI_MR_BASIC;
        station.info = get_info(hints.get());
        fid_ep* ep = station.open_endpoint();
        fid_mr* region = station.expose(std::as_writable_bytes(std::span(&word, 1)), key);
        const auto address = reinterpret_cast<std::uintptr_t>(&word);
        must(
            fi_write(ep, &key, 8, nullptr, station.insert(name_of(ep)), address, fi_mr_key(region), nullptr));
        station.complete();
        station.until([&] { return word == key; });
    });
}

TEST(Rma, BadAccessFailsAtTheInitiatorAlone) {
    constexpr std::uint64_t read_only = 2;
    constexpr std::uint64_t closed = 3;
    Buffer memory(1000);
    run_pair(
        {.counted = FI_WRITE},
        [](Host& host, Station& station) {
            const Buffer data = pattern(100, 1);
            const struct {
                std::uint64_t key;
                std::uint64_t offset;
                int error;
            } cases[] = {{key + 1, 0, FI_EKEYREJECTED},
                         {closed, 0, FI_EKEYREJECTED},
                         {key, 901, FI_EACCES},
                         {key, ~0ULL - 10, FI_EACCES},
                         {read_only, 0, FI_EACCES}};
            host.await(1);
            for (const auto& bad : cases) {
                must(fi_write(station.ep, data.data(), 100, nullptr, 1, bad.offset, bad.key, context(1)));
                const Entry entry = station.next();
                EXPECT_EQ(entry.err, bad.error);
                EXPECT_EQ(entry.op_context, context(1));
            }
            must(fi_inject_write(station.ep, data.data(), 100, 1, 0, closed));
            EXPECT_EQ(station.next().err, FI_EKEYREJECTED);
            EXPECT_EQ(fi_cntr_readerr(station.counter), std::size(cases) + 1);
            station.send_pattern(1, 10, 1);
        },
        [&](Host& host, Station& station) {
            station.expose(memory, key);
            station.expose(memory, read_only, FI_REMOTE_READ);
            station.close(&station.expose(memory, closed)->fid);
            fid_mr* twin = nullptr;
            EXPECT_EQ(fi_mr_reg(station.domain, memory.data(), 1, FI_REMOTE_READ, 0, key, 0, &twin, nullptr),
                      -FI_ENOKEY);
            station.expose(memory, key, FI_SEND);
            host.notify(0);
            station.receive_pattern(10, 1);
            EXPECT_TRUE(is_zero(memory));
        });
}

TEST(Rma, FencedSendFollowsTheWrite) {
    Buffer memory(1'000'000);
    run_pair(
        {},
        [&](Host& host, Station& station) {
            host.await(1);
            const Buffer data = pattern(memory.size(), 1);
            must(fi_write(station.ep, data.data(), data.size(), nullptr, 1, 0, key, nullptr));
            const fi_msg_tagged message{.addr = 1, .tag = 1};
            must(fi_tsendmsg(station.ep, &message, FI_FENCE));
            station.complete(2);
        },
        [&](Host& host, Station& station) {
            station.expose(memory, key);
            host.notify(0);
            station.receive_pattern(0, 1);
            EXPECT_TRUE(has_pattern(memory, 1));
        });
}

// Open MPI asks for FI_THREAD_DOMAIN, and registers from other threads all the same.
TEST(Rma, RegistrationIsThreadSafeUnderThreadDomain) {
    Buffer memory(64);
    const auto initiator = [&](Station& station) {
        const std::jthread registrar([&](const std::stop_token& stop) {
            while (!stop.stop_requested()) {
                fid_mr* region = nullptr;
                must(fi_mr_reg(station.domain, memory.data(), 64, FI_REMOTE_READ, 0, 5, 0, &region, nullptr));
                must(fi_close(&region->fid));
                std::this_thread::yield();
            }
        });
        station.expose(memory, key);
        for (std::uint64_t round = 0; round < 200; ++round) {
            must(fi_write(station.ep, &round, 8, nullptr, 0, 0, key, nullptr));
            station.complete();
        }
        std::uint64_t last = 0;
        must(fi_read(station.ep, &last, 8, nullptr, 0, 0, key, nullptr));
        station.complete();
        EXPECT_EQ(last, 199U);
    };
    run_hosts(1, [&](Host& host) {
        Station station(
            host, {.adjust_hints = [](fi_info& hints) { hints.domain_attr->threading = FI_THREAD_DOMAIN; }});
        initiator(station);
    });
}

TEST(Atomics, ValidQueriesFollowTheFamilyOfCall) {
    run_hosts(1, [](Host& host) {
        const Station station(host);
        std::size_t count = 0;
        EXPECT_EQ(fi_atomicvalid(station.ep, FI_DOUBLE, FI_SUM, &count), 0);
        EXPECT_EQ(count, 512);
        EXPECT_EQ(fi_atomicvalid(station.ep, FI_DOUBLE, FI_BOR, &count), -FI_EOPNOTSUPP);
        EXPECT_EQ(fi_atomicvalid(station.ep, FI_INT32, FI_ATOMIC_READ, &count), -FI_EOPNOTSUPP);
        EXPECT_EQ(fi_fetch_atomicvalid(station.ep, FI_INT32, FI_ATOMIC_READ, &count), 0);
        EXPECT_EQ(fi_fetch_atomicvalid(station.ep, FI_INT32, FI_CSWAP, &count), -FI_EOPNOTSUPP);
        EXPECT_EQ(fi_compare_atomicvalid(station.ep, FI_INT32, FI_SUM, &count), -FI_EOPNOTSUPP);
        EXPECT_EQ(fi_compare_atomicvalid(station.ep, FI_VOID, FI_CSWAP, &count), -FI_EOPNOTSUPP);
        fi_atomic_attr attributes{};
        EXPECT_EQ(fi_query_atomic(station.domain, FI_UINT128, FI_MSWAP, &attributes, FI_COMPARE_ATOMIC), 0);
        EXPECT_EQ(attributes.size, 16);

        const std::vector<double> values(513);
        EXPECT_EQ(fi_atomic(station.ep, values.data(), 513, nullptr, 0, 0, key, FI_DOUBLE, FI_SUM, nullptr),
                  -FI_EMSGSIZE);
        EXPECT_EQ(
            fi_atomic(station.ep, values.data(), 1ULL << 61, nullptr, 0, 0, key, FI_DOUBLE, FI_SUM, nullptr),
            -FI_EMSGSIZE);
    });
}

using Words = std::array<std::uint32_t, 4>;

TEST(Atomics, ApplyOnceAndInOrderThroughEveryCall) {
    Words memory{};
    const auto initiator = [](Station& station) {
        Words values{1, 2, 3, 4};
        for (int index = 0; index < 100; ++index) {
            station.post(
                [&] { return fi_inject_atomic(station.ep, values.data(), 4, 1, 0, key, FI_UINT32, FI_SUM); });
        }
        const fi_ioc reordered[] = {{&values[2], 2}, {values.data(), 2}};
        must(fi_atomicv(station.ep, reordered, nullptr, 2, 1, 0, key, FI_UINT32, FI_PROD, nullptr));
        EXPECT_EQ(station.complete().flags, FI_ATOMIC | FI_WRITE);

        Words old{};
        must(fi_fetch_atomic(station.ep, nullptr, 4, nullptr, old.data(), nullptr, 1, 0, key, FI_UINT32,
                             FI_ATOMIC_READ, nullptr));
        EXPECT_EQ(station.complete().flags, FI_ATOMIC | FI_READ);
        EXPECT_EQ(old, (Words{300, 800, 300, 800}));

        Words expected{300, 0, 0, 800};
        const fi_ioc whole{values.data(), 4};
        const fi_ioc compares[] = {{expected.data(), 1}, {&expected[1], 3}};
        fi_ioc results[] = {{&old[3], 1}, {old.data(), 3}};
        must(fi_compare_atomicv(station.ep, &whole, nullptr, 1, compares, nullptr, 2, results, nullptr, 2, 1,
                                0, key, FI_UINT32, FI_CSWAP, nullptr));
        station.complete();
        EXPECT_EQ(old, (Words{800, 300, 800, 300}));

        const fi_rma_ioc target{0, 4, key};
        const fi_msg_atomic message{&whole, nullptr, 1, 1, &target, 1, FI_UINT32, FI_SUM, nullptr, 9};
        must(fi_atomicmsg(station.ep, &message, FI_REMOTE_CQ_DATA));
        station.complete();
    };
    run_on_region({}, std::as_writable_bytes(std::span(memory)), initiator, [&](Station& station) {
        const Entry entry = station.complete();
        EXPECT_EQ(entry.flags, FI_ATOMIC | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
        EXPECT_EQ(entry.data, 9);
        EXPECT_EQ(memory, (Words{2, 802, 303, 8}));
    });
}

}  // namespace
}  // namespace braid::test
