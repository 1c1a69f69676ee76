// No event, error entry or message is lost while the process has no memory.
#include <atomic>

#include "tests/ofi/party.hpp"

namespace {

std::atomic<bool> is_out_of_memory = false;

}  // namespace

// The provider has a C++ library of its own, so replacing operator new would not reach it.
extern "C" void* __libc_malloc(std::size_t size);
extern "C" void* malloc(std::size_t size) {
    return is_out_of_memory ? nullptr : __libc_malloc(size);
}

namespace braid::test {
namespace {

/// Returns the result of the call, during which malloc fails in every thread.
ssize_t starved(const std::function<ssize_t()>& call) {
    is_out_of_memory = true;
    const ssize_t result = call();
    is_out_of_memory = false;
    return result;
}

TEST(Shortage, TheEndOfAConnectionIsReported) {
    run_hosts({accept_and_die, [](Host& host) {
                   Party party;
                   party.connect(host.hear<std::string>(0));
                   std::uint32_t kind = 0;
                   alignas(fi_eq_cm_entry) char entry[sizeof(fi_eq_cm_entry)];
                   const ssize_t size = starved([&] {
                       host.notify(0);
                       return fi_eq_sread(party.eq, &kind, entry, sizeof entry, patience().count(), 0);
                   });
                   EXPECT_EQ(size, ssize_t{sizeof entry});
                   EXPECT_EQ(kind, FI_SHUTDOWN);
               }});
}

TEST(Shortage, AListenerWithAnUnreadRequestCloses) {
    run_alone([] {
        Party server;
        Party client;
        client.dial(server.listen());
        std::uint32_t kind = 0;
        fi_eq_cm_entry entry{};
        ASSERT_GT(fi_eq_sread(server.eq, &kind, &entry, sizeof entry, patience().count(), FI_PEEK), 0);
        starved([&] {
            server.close(&server.listener->fid);
            return 0;
        });
        EXPECT_TRUE(server.has_no_event());
        EXPECT_NE(client.event().error, 0);
    });
}

TEST(Shortage, AnErrorEntryIsRead) {
    run_hosts(1, [](Host& host) {
        Station station(host);
        must(fi_read(station.ep, nullptr, 0, nullptr, 0, 0, 99, context(1)));
        station.until([&] { return fi_cq_read(station.cq, nullptr, 0) == -FI_EAVAIL; });
        Entry entry{};
        ASSERT_EQ(starved([&] { return fi_cq_readerr(station.cq, &entry, 0); }), 1);
        EXPECT_EQ(entry.op_context, context(1));
        EXPECT_STRNE(fi_cq_strerror(station.cq, entry.prov_errno, entry.err_data, nullptr, 0), "");
    });
}

TEST(Shortage, ADiscardThatFailsLeavesTheMessage) {
    run_hosts(1, [](Host& host) {
        Station station(host);
        station.send_pattern(0, 8, 1);
        const fi_msg_tagged message{.addr = FI_ADDR_UNSPEC, .tag = 1};
        station.until(
            [&] { return fi_trecvmsg(station.ep, &message, FI_PEEK) == 0 && station.next().err == 0; });

        // Peeks fill the queue, until it would have to grow.
        int peeks = 0;
        const ssize_t result = starved([&] {
            while (fi_trecvmsg(station.ep, &message, FI_PEEK) == 0) ++peeks;
            return fi_trecvmsg(station.ep, &message, FI_PEEK | FI_DISCARD);
        });
        EXPECT_EQ(result, -FI_ENOMEM);
        station.complete(peeks);
        station.receive_pattern(8, 1);
    });
}

}  // namespace
}  // namespace braid::test
