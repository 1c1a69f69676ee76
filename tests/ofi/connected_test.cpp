// FI_EP_MSG, and the shared receive contexts that its servers use.
#include <map>

#include "tests/ofi/station.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

struct Event {
    std::uint32_t kind = 0;
    int error = 0;
    fid* object = nullptr;
    Info info;
    std::string data;
};

void ask_for_connections(fi_info& hints) {
    if (std::getenv("RIG_NETNS_0") == nullptr)
        throw std::runtime_error("these tests listen on the best interface: run them under tests/rigs/netns");
    hints.ep_attr->type = FI_EP_MSG;
}

/// A station with an event queue. Its `ep` is the latest connection.
class Party : public Station {
public:
    Party() : Station({.caps = FI_MSG | FI_TAGGED | FI_RMA, .adjust_hints = ask_for_connections}) {
        fi_eq_attr attributes{.wait_obj = FI_WAIT_UNSPEC};
        must(fi_eq_open(fabric, &attributes, &eq, nullptr));
        adopt(&eq->fid);
    }

    /// Returns its address.
    std::string listen(int backlog = 0) {
        must(fi_passive_ep(fabric, info.get(), &listener, nullptr));
        adopt(&listener->fid);
        must(fi_pep_bind(listener, &eq->fid, 0));
        if (backlog != 0) must(fi_control(&listener->fid, FI_BACKLOG, &backlog));
        must(fi_listen(listener));
        return name_of(reinterpret_cast<fid_ep*>(listener));
    }

    void open(fi_info* description) {
        must(fi_endpoint(domain, description, &ep, nullptr));
        adopt(&ep->fid);
        must(fi_ep_bind(ep, &eq->fid, 0));
        must(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
        if (shared != nullptr) must(fi_ep_bind(ep, &shared->fid, 0));
        must(fi_enable(ep));
    }

    void dial(const std::string& address, const std::string& data = {}) {
        open(info.get());
        must(fi_connect(ep, address.data(), data.data(), data.size()));
    }

    /// Only the event queue is read, as programs do while they connect.
    Event event() {
        alignas(fi_eq_cm_entry) char space[1024];
        Event event;
        const auto wait = static_cast<int>(patience().count());
        const ssize_t size = fi_eq_sread(eq, &event.kind, space, sizeof space, wait, 0);
        if (size == -FI_EAVAIL) {
            fi_eq_err_entry failure{};
            must(fi_eq_readerr(eq, &failure, 0) - ssize_t{sizeof failure});
            return {.error = failure.err,
                    .object = failure.fid,
                    .data = std::string(static_cast<char*>(failure.err_data), failure.err_data_size)};
        }
        must(std::min<ssize_t>(size, 0));
        const auto& entry = *reinterpret_cast<fi_eq_cm_entry*>(space);
        event.object = entry.fid;
        event.info.reset(entry.info);
        event.data.assign(space + sizeof entry, space + size);
        return event;
    }

    Event expect(std::uint32_t kind, Where where = Where::current()) {
        Event next = event();
        must(-next.error, where);
        EXPECT_EQ(next.kind, kind) << "line " << where.line();
        return next;
    }

    void accept() {
        open(expect(FI_CONNREQ).info.get());
        must(fi_accept(ep, nullptr, 0));
        EXPECT_EQ(expect(FI_CONNECTED).object, &ep->fid);
    }

    void connect(const std::string& address) {
        dial(address);
        EXPECT_EQ(expect(FI_CONNECTED).object, &ep->fid);
    }

    void share_receives() {
        must(fi_srx_context(domain, info->rx_attr, &shared, nullptr));
        adopt(&shared->fid);
    }

    bool has_no_event() {
        std::uint32_t kind = 0;
        fi_eq_cm_entry entry{};
        return fi_eq_read(eq, &kind, &entry, sizeof entry, 0) == -FI_EAGAIN;
    }

    fid_eq* eq = nullptr;
    fid_pep* listener = nullptr;
    fid_ep* shared = nullptr;
};

using Body = std::function<void(Host&, Party&)>;

/// Host 0 has accepted host 1.
void run_connected(const Body& server, const Body& client) {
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
    setenv("BRAID_PEER_TIMEOUT_MS", std::to_string(scaled(1000ms).count()).c_str(), 1);
    run_hosts({[](Host& host) {
                   Party party;
                   host.tell(1, party.listen());
                   party.accept();
                   host.await(1);
                   host.kill(0);
               },
               [](Host& host) {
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
    setenv("BRAID_PEER_TIMEOUT_MS", std::to_string(scaled(1000ms).count()).c_str(), 1);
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

/// Host 0 has a shared receive context, and three connections from host 1.
void run_shared(const Body& server,
                const std::function<void(Host&, Party&, const std::vector<fid_ep*>&)>& client) {
    run_hosts(2, [&](Host& host) {
        Party party;
        if (host.index() == 0) {
            party.share_receives();
            host.tell(1, party.listen());
            for (int index = 0; index < 3; ++index) party.accept();
            server(host, party);
        } else {
            const auto address = host.hear<std::string>(0);
            std::vector<fid_ep*> connections;
            for (int index = 0; index < 3; ++index) {
                party.connect(address);
                connections.push_back(party.ep);
            }
            client(host, party, connections);
        }
        host.barrier();
        EXPECT_TRUE(party.queue_is_empty());
    });
}

TEST(SharedReceives, TakeMessagesOfEveryConnectionWhicheverComesFirst) {
    constexpr std::array<std::size_t, 3> sizes{8, 20'000, 300'000};
    run_shared(
        [&](Host& host, Party& party) {
            party.ep = party.shared;
            std::vector<Buffer> buffers(3, Buffer(sizes[2]));
            for (std::size_t tag = 0; tag < 3; ++tag)
                must(fi_trecv(party.shared, buffers[tag].data(), sizes[tag], nullptr, FI_ADDR_UNSPEC, tag, 0,
                              nullptr));
            host.notify(1);
            party.complete(3);
            for (std::size_t tag = 0; tag < 3; ++tag)
                EXPECT_TRUE(has_pattern(std::span(buffers[tag]).first(sizes[tag]), tag));

            // These wait at their endpoints.
            for (std::size_t tag = 3; tag-- > 0;) {
                const fi_msg_tagged look{.addr = FI_ADDR_UNSPEC, .tag = 10 + tag};
                party.until(
                    [&] { return must(fi_trecvmsg(party.shared, &look, FI_PEEK)), party.next().err == 0; });
                party.receive_pattern(sizes[tag], 10 + tag);
            }
            fi_context claim{};
            const fi_msg_tagged absent{.addr = FI_ADDR_UNSPEC, .tag = 99, .context = &claim};
            must(fi_trecvmsg(party.shared, &absent, FI_PEEK | FI_CLAIM));
            EXPECT_EQ(party.next().err, FI_ENOMSG);
            EXPECT_EQ(fi_trecvmsg(party.shared, &absent, FI_CLAIM), -FI_EINVAL);

            must(fi_recv(party.shared, nullptr, 0, nullptr, FI_ADDR_UNSPEC, context(9)));
            must(fi_cancel(&party.shared->fid, context(9)));
            EXPECT_EQ(party.next().err, FI_ECANCELED);
        },
        [&](Host& host, Party& party, const std::vector<fid_ep*>& connections) {
            host.await(0);
            for (const std::size_t first_tag : {0, 10}) {
                for (std::size_t index = 0; index < 3; ++index) {
                    party.ep = connections[index];
                    party.send_pattern(0, sizes[index], first_tag + index);
                }
            }
        });
}

TEST(SharedReceives, OneThatHasMatchedCompletesThoughItsEndpointCloses) {
    constexpr std::size_t size = 1 << 20;
    run_shared(
        [&](Host&, Party& party) {
            const fi_msg_tagged look{.addr = FI_ADDR_UNSPEC};
            party.until(
                [&] { return must(fi_trecvmsg(party.shared, &look, FI_PEEK)), party.next().err == 0; });
            Buffer buffer(size);
            must(fi_trecv(party.shared, buffer.data(), size, nullptr, FI_ADDR_UNSPEC, 0, 0, context(4)));
            party.close(&party.ep->fid);
            EXPECT_EQ(party.complete().op_context, context(4));
            EXPECT_TRUE(has_pattern(buffer, 0));
        },
        [&](Host&, Party& party, const std::vector<fid_ep*>&) { party.send_pattern(0, size, 0); });
}

TEST(SharedReceives, AMultiReceiveBufferIsReleasedOnceAfterItsLastMessage) {
    constexpr std::size_t size = 100'000;
    run_shared(
        [&](Host& host, Party& party) {
            // The first is filled exactly. The second is given back when its next message does not fit.
            std::array buffers{Buffer(3 * size), Buffer(2 * size + size / 2), Buffer(size)};
            for (Buffer& buffer : buffers) {
                const iovec whole{buffer.data(), buffer.size()};
                const fi_msg message{
                    .msg_iov = &whole, .iov_count = 1, .addr = FI_ADDR_UNSPEC, .context = &buffer};
                must(fi_recvmsg(party.shared, &message, FI_MULTI_RECV));
            }
            host.notify(1);
            std::map<void*, int> messages;
            std::map<void*, int> messages_at_release;
            while (messages_at_release.size() < buffers.size()) {
                const Entry entry = party.complete();
                if ((entry.flags & FI_RECV) != 0) {
                    EXPECT_TRUE(has_pattern({static_cast<std::byte*>(entry.buf), entry.len}, 4));
                    ++messages[entry.op_context];
                }
                if ((entry.flags & FI_MULTI_RECV) != 0) {
                    EXPECT_TRUE(
                        messages_at_release.emplace(entry.op_context, messages[entry.op_context]).second);
                }
            }
            EXPECT_EQ(messages_at_release,
                      (std::map<void*, int>{{&buffers[0], 3}, {&buffers[1], 2}, {&buffers[2], 1}}));
        },
        [&](Host& host, Party& party, const std::vector<fid_ep*>& connections) {
            const Buffer message = pattern(size, 4);
            host.await(0);
            for (std::size_t index = 0; index < 6; ++index)
                must(fi_send(connections[index % 3], message.data(), size, nullptr, 0, nullptr));
            party.complete(6);
        });
}

}  // namespace
}  // namespace braid::test
