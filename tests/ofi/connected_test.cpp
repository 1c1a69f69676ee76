// FI_EP_MSG: connecting, transfers and shutdown.
#include "tests/ofi/party.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

/// Host 0 has accepted host 1.
void run_connected(const PartyBody& server, const PartyBody& client) {
    run_hosts(2, [&](Host& host) {
        Party party;
        if (host.index() == 0) {
            host.tell(1, party.listen());
            party.accept();
            server(host, party);
        } else {
            party.connect(host.hear<std::string>(0));
            client(host, party);
        }
    });
}

TEST(Connected, PrivateDataGoesWithRequestAcceptAndReject) {
    const std::string longest(256, 'x');
    run_hosts({[&](Host& host) {
                   Party party;
                   const std::string address = party.listen();
                   host.tell(1, address);
                   const Event refused = party.expect(FI_CONNREQ);
                   EXPECT_EQ(refused.object, &party.listener->fid);
                   EXPECT_EQ(refused.data, "may I?");
                   must(fi_reject(party.listener, refused.info->handle, "no", 2));
                   EXPECT_EQ(fi_reject(party.listener, refused.info->handle, nullptr, 0), -FI_EINVAL);

                   const Event request = party.expect(FI_CONNREQ);
                   EXPECT_EQ(request.data, longest);
                   party.open(request.info.get());
                   party.close(&party.listener->fid);  // A request outlives its listener.
                   must(fi_accept(party.ep, longest.data(), longest.size()));
                   EXPECT_EQ(party.expect(FI_CONNECTED).data, "");
                   EXPECT_EQ(name_of(party.ep), address);
                   party.receive_pattern(100, 1);
               },
               [&](Host& host) {
                   Party party;
                   const auto address = host.hear<std::string>(0);
                   party.dial(address, "may I?");
                   const Event refusal = party.event();
                   EXPECT_EQ(refusal.error, FI_ECONNREFUSED);
                   EXPECT_EQ(refusal.object, &party.ep->fid);
                   EXPECT_EQ(refusal.data, "no");
                   EXPECT_EQ(fi_inject(party.ep, nullptr, 0, 0), -FI_ENOTCONN);

                   party.dial(address, longest + "cut off");
                   EXPECT_EQ(party.expect(FI_CONNECTED).data, longest);
                   std::string peer(address.size(), '\0');
                   std::size_t length = peer.size();
                   must(fi_getpeer(party.ep, peer.data(), &length));
                   EXPECT_EQ(peer, address);
                   party.send_pattern(FI_ADDR_UNSPEC, 100, 1);
               }});
}

TEST(Connected, AServerIsConnectedBeforeItsClientAsksAgain) {
    constexpr int more = 20;
    run_connected(
        [](Host& host, Party& party) {
            for (int index = 0; index < more; ++index) party.accept();
            host.barrier();
        },
        [](Host& host, Party& party) {
            std::string listener = name_of(party.ep);
            std::size_t length = listener.size();
            must(fi_getpeer(party.ep, listener.data(), &length));
            for (int index = 0; index < more; ++index) party.connect(listener);
            host.barrier();
        });
}

TEST(Connected, CarriesMessagesAndRmaBothWays) {
    constexpr std::size_t large = 1 << 20;
    run_connected(
        [](Host& host, Party& party) {
            Buffer memory(large);
            party.expose(memory, 7);
            party.send_pattern(12345, large, 1);
            party.receive_pattern(8, 2);
            EXPECT_TRUE(has_pattern(memory, 3));
            host.barrier();
        },
        [](Host& host, Party& party) {
            party.receive_pattern(large, 1);
            const Buffer source = pattern(large, 3);
            must(fi_write(party.ep, source.data(), large, nullptr, FI_ADDR_UNSPEC, 0, 7, nullptr));
            party.complete();
            party.send_pattern(0, 8, 2);
            host.barrier();
        });
}

TEST(Connected, ASenderThatClosesAndExitsLosesNothing) {
    constexpr int count = 500;
    run_connected(
        [](Host& host, Party& party) {
            EXPECT_EQ(party.expect(FI_SHUTDOWN).object, &party.ep->fid);
            host.await_exit(1);
            for (int index = 0; index < count; ++index) party.receive_pattern(60, index);
        },
        [](Host&, Party& party) {
            for (int index = 0; index < count; ++index)
                party.post([&] { return fi_tinject(party.ep, pattern(60, index).data(), 60, 0, index); });
        });
}

TEST(Connected, ShutdownCancelsLocalReceivesAndEachEndHearsOfItOnce) {
    const auto side = [](Host& host, Party& party) {
        must(fi_recv(party.ep, nullptr, 0, nullptr, 0, context(5)));
        host.barrier();
        if (host.index() == 1) must(fi_shutdown(party.ep, 0));
        party.expect(FI_SHUTDOWN);
        if (host.index() == 0) {
            EXPECT_TRUE(party.queue_is_empty());
            must(fi_shutdown(party.ep, 0));
        }
        const Entry entry = party.next();
        EXPECT_EQ(entry.err, FI_ECANCELED);
        EXPECT_EQ(entry.op_context, context(5));
        EXPECT_EQ(fi_inject(party.ep, nullptr, 0, 0), -FI_ENOTCONN);
        EXPECT_TRUE(party.has_no_event());
    };
    run_connected(side, side);
}

TEST(Connected, AnIdlePeersDeathFailsReceivesThatWerePostedBeforeConnecting) {
    set_peer_timeout(1000ms);
    run_hosts({accept_and_die, [](Host& host) {
                   Party party;
                   party.open(party.info.get());
                   must(fi_recv(party.ep, nullptr, 0, nullptr, 0, context(5)));
                   must(fi_connect(party.ep, host.hear<std::string>(0).data(), nullptr, 0));
                   party.expect(FI_CONNECTED);
                   const std::string log = log_of([&] {
                       host.notify(0);
                       EXPECT_NE(party.next().err, 0);
                   });
                   EXPECT_NE(log.find("warn"), std::string::npos);
                   party.expect(FI_SHUTDOWN);
                   must(fi_recv(party.ep, nullptr, 0, nullptr, 0, nullptr));
                   EXPECT_NE(party.next().err, 0);
               }});
    unsetenv("BRAID_PEER_TIMEOUT_MS");
}

TEST(Connected, ARequestThatNobodyWillAcceptIsRefused) {
    run_alone([] {
        Party server;
        Party client;
        const std::string address = server.listen(1);
        client.dial(address);
        fid_ep* const first = client.ep;
        const Event request = server.expect(FI_CONNREQ);

        client.dial(address);  // Past the backlog.
        Event refusal = client.event();
        EXPECT_EQ(refusal.error, FI_ECONNREFUSED);
        EXPECT_EQ(refusal.object, &client.ep->fid);

        server.open(request.info.get());
        server.close(&server.ep->fid);
        refusal = client.event();
        EXPECT_EQ(refusal.error, FI_ECONNREFUSED);
        EXPECT_EQ(refusal.object, &first->fid);

        client.dial(address);  // Unread when its listener closes.
        alignas(fi_eq_cm_entry) char space[sizeof(fi_eq_cm_entry)];
        std::uint32_t kind = 0;
        must(fi_eq_sread(server.eq, &kind, space, sizeof space, patience().count(), FI_PEEK) -
             std::ssize(space));
        server.close(&server.listener->fid);
        EXPECT_EQ(client.event().error, FI_ECONNREFUSED);
        EXPECT_TRUE(server.has_no_event());
    });
}

TEST(Connected, ARequestThatIsForgottenEndsWithItsFabric) {
    run_alone([] {
        Party client;
        {
            Party server;
            client.dial(server.listen());
            server.expect(FI_CONNREQ);
        }
        EXPECT_EQ(client.event().error, FI_ECONNREFUSED);
    });
}

TEST(Connected, AcceptFailsIfTheClientHasGone) {
    set_peer_timeout(1000ms);
    run_alone([] {
        Party server;
        Party client;
        client.dial(server.listen());
        server.open(server.expect(FI_CONNREQ).info.get());
        client.close(&client.ep->fid);
        log_of([&] {
            must(fi_accept(server.ep, nullptr, 0));
            EXPECT_NE(server.event().error, 0);
        });
    });
    unsetenv("BRAID_PEER_TIMEOUT_MS");
}

}  // namespace
}  // namespace braid::test
