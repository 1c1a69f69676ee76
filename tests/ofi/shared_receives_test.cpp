// Shared receive contexts, as the servers of FI_EP_MSG use them.
#include <map>

#include "tests/ofi/party.hpp"

namespace braid::test {
namespace {

/// Host 0 has a shared receive context, and three connections from host 1.
void run_shared(const PartyBody& server,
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
