#include <algorithm>

#include <braid/rpc.hpp>

#include "tests/endpoint/scene.hpp"

namespace braid::test {
namespace {

enum : rpc::Method { echo, hold, release, drop, unknown };

using Client = std::function<void(Host&, rpc::Node&, PeerId server)>;

/// `hold` is answered by `release`, in reverse order.
void run_against_server(const Client& client, const rpc::Options& options = {}) {
    const auto call = [&](Host& host) {
        Domain domain = Scene{.peer_timeout = 4 * short_timeout()}.domain();
        rpc::Node node(domain, options);
        client(host, node, node.peers().insert(host.hear<Address>(1)));
    };
    const auto serve = [&](Host& host) {
        std::vector<rpc::Request> held;  // These requests outlive the node.
        Domain domain = Scene{}.domain();
        rpc::Node node(domain, options);
        node.handle(echo, [](rpc::Request request) {
            EXPECT_EQ(request.reply(request.bytes()), Status::ok);
            EXPECT_EQ(request.reply(), Status::invalid_argument);
        });
        node.handle(hold, [&](rpc::Request request) { held.push_back(std::move(request)); });
        node.handle(release, [&](rpc::Request request) {
            for (; !held.empty(); held.pop_back())
                EXPECT_EQ(held.back().reply(held.back().bytes()), Status::ok);
            request.reply(Buffer(request.bytes().empty() ? 0 : large));
        });
        node.handle(drop, [](rpc::Request /*request*/) {});
        EXPECT_EQ(error_of([&] { node.handle(drop, [](rpc::Request /*request*/) {}); }).status(),
                  Status::invalid_argument);
        host.tell(0, node.address());
        while (!host.has_news(0)) node.wait(2ms);
    };
    run_hosts({call, serve});
}

void expect_echo(const rpc::Reply& reply, std::size_t size, std::uint64_t seed) {
    EXPECT_EQ(std::pair(reply.status, reply.bytes().size()), std::pair(Status::ok, size));
    EXPECT_TRUE(has_pattern(reply.bytes(), seed));
}

void expect_failure(const rpc::Reply& reply, Status status, bool may_have_run) {
    EXPECT_EQ(std::pair(reply.status, reply.may_have_run), std::pair(status, may_have_run));
    EXPECT_TRUE(reply.bytes().empty());
}

/// One round trip, so that the connection is open and earlier calls have arrived.
void await_server(rpc::Node& node, PeerId server) {
    ASSERT_EQ(node.call(server, echo, {}, patience()).get().status, Status::ok);
}

rpc::Task echo_all_sizes(rpc::Node& node, PeerId server, bool& is_done) {
    const std::vector<std::size_t> sizes{0, 32, max_inject_size, max_inject_size + 1, 60'000, 3 * mib};
    for (const std::size_t size : sizes) {
        const Buffer request = pattern(size, size);
        expect_echo(co_await node.call(server, echo, request, patience()), size, size);
    }
    expect_failure(co_await node.call(PeerId{9}, echo, {}, patience()), Status::unknown_peer, false);
    is_done = true;
}

TEST(Rpc, ACoroutineCallsWithEverySize) {
    run_against_server([](Host& host, rpc::Node& node, PeerId server) {
        bool is_done = false;
        echo_all_sizes(node, server, is_done);
        while (!is_done) ASSERT_EQ(node.wait(patience()), Status::ok);
        host.notify(1);
    });
}

TEST(Rpc, ABlockingCallTakesAValueAndLeavesAnInterruptForTheNextWait) {
    run_against_server([](Host& host, rpc::Node& node, PeerId server) {
        node.queue().interrupt();
        const std::uint64_t value = 42;
        EXPECT_TRUE(
            std::ranges::equal(node.call(server, echo, value, patience()).get().bytes(), bytes_of(value)));
        while (node.poll()) {
        }
        EXPECT_EQ(node.wait(patience()), Status::interrupted);
        EXPECT_EQ(node.wait(Deadline::Time::min()), Status::timed_out);
        host.notify(1);
    });
}

TEST(Rpc, ManyCallsAreAnsweredLaterAndInAnotherOrder) {
    run_against_server([](Host& host, rpc::Node& node, PeerId server) {
        constexpr std::size_t calls = 200;  // More than the server has receives for.
        std::size_t answered = 0;
        for (std::size_t i = 0; i < calls; ++i) {
            const auto on_reply = [&answered, i](const rpc::Reply& reply) {
                expect_echo(reply, i, i);
                ++answered;
            };
            ASSERT_EQ(node.call(server, hold, pattern(i, i), patience(), on_reply), Status::ok);
        }
        await_server(node, server);
        EXPECT_EQ(answered, 0U);
        while (answered < calls)
            ASSERT_EQ(node.call(server, release, {}, patience()).get().status, Status::ok);
        host.notify(1);
    });
}

TEST(Rpc, ALateReplyIsDroppedAndLeavesNothing) {
    run_against_server([](Host& host, rpc::Node& node, PeerId server) {
        await_server(node, server);
        expect_failure(node.call(server, hold, {}, 0s).get(), Status::expired, false);
        for (const std::size_t size : {small, 20 * kib})
            expect_failure(node.call(server, hold, pattern(size, 1), scaled(50ms)).get(), Status::expired,
                           true);
        expect_echo(node.call(server, release, {}, patience()).get(), 0, 0);
        expect_echo(node.call(server, echo, pattern(small, 2), patience()).get(), small, 2);
        while (node.poll()) {
        }
        EXPECT_EQ(node.statistics().unexpected_messages, 0U);
        host.notify(1);
    });
}

TEST(Rpc, AReplyCountsThatCameJustBeforeItsServerClosed) {
    constexpr std::size_t size = max_inject_size + 1;
    const auto client = [](Host& host) {
        Domain domain = Scene{}.domain();
        rpc::Node node(domain);
        std::optional<rpc::Reply> reply;
        const auto keep = [&](rpc::Reply got) { reply = std::move(got); };
        ASSERT_EQ(node.call(node.peers().insert(host.hear<Address>(1)), echo, {}, {}, keep), Status::ok);
        host.while_waiting([&] { domain.poll(); });
        host.await_exit(1);
        while (!reply) ASSERT_EQ(node.wait(patience()), Status::ok);
        expect_echo(*reply, size, 1);
    };
    const auto server = [](Host& host) {
        Domain domain = Scene{}.domain();
        rpc::Node node(domain);
        bool has_replied = false;
        node.handle(
            echo, [&](rpc::Request request) { has_replied = request.reply(pattern(size, 1)) == Status::ok; });
        host.tell(0, node.address());
        while (!has_replied) ASSERT_EQ(node.wait(patience()), Status::ok);
    };
    run_hosts({client, server});
}

TEST(Rpc, AReplyDoesNotFollowAnIndexToAnotherPeer) {
    run_hosts(1, [](Host& /*host*/) {
        Domain domain = Scene{}.domain();
        rpc::Node server(domain);
        rpc::Node client(domain);
        std::optional<rpc::Request> held;
        std::vector<PeerId> left;
        server.handle(hold, [&](rpc::Request request) { held = std::move(request); });
        server.on_peer_left([&](PeerId peer, Status /*cause*/) { left.push_back(peer); });
        const PeerId index = server.peers().insert(client.address());
        const PeerId to = client.peers().insert(server.address());
        Status ended = Status::ok;
        ASSERT_EQ(client.call(to, hold, {}, {}, [&](const rpc::Reply& reply) { ended = reply.status; }),
                  Status::ok);
        while (!held) ASSERT_EQ(server.wait(patience()), Status::ok);

        ASSERT_EQ(server.peers().remove(index), Status::ok);
        server.poll();
        EXPECT_EQ(left, std::vector{index});
        ASSERT_EQ(server.peers().insert(server.address()), index);
        EXPECT_EQ(held->reply(), Status::unknown_peer);
        EXPECT_TRUE(server.peers().find(client.address()).has_value()) << "it has joined again";

        EXPECT_EQ(client.abort(to), Status::ok);
        while (ended == Status::ok) ASSERT_EQ(client.wait(patience()), Status::ok);
        EXPECT_EQ(ended, Status::cancelled);
    });
}

TEST(Rpc, FullClientsThatTakeNoRepliesLeaveRoomForOthers) {
    constexpr std::size_t calls = 40'000;  // Two clients' replies overflow the server's send queue.
    const auto server = [](Host& host) {
        Domain domain = Scene{.peer_timeout = 0ms}.domain();
        rpc::Node node(domain);
        std::vector<rpc::Request> held;
        node.handle(hold, [&](rpc::Request request) { held.push_back(std::move(request)); });
        node.handle(echo, [](rpc::Request request) { EXPECT_EQ(request.reply(), Status::ok); });
        for (const int client : {1, 2, 3}) host.tell(client, node.address());
        while (held.size() < 2 * calls) ASSERT_EQ(node.wait(patience()), Status::ok);
        for (const int client : {1, 2}) host.stop(client);
        for (rpc::Request& request : held) EXPECT_NE(request.reply(), Status::again);
        host.notify(3);
        while (!host.has_news(3)) node.wait(2ms);
        for (const int client : {1, 2}) host.kill(client);
    };
    const auto client = [](Host& host) {
        Domain domain = Scene{}.domain();
        rpc::Node node(domain);
        const PeerId to = node.peers().insert(host.hear<Address>(0));
        for (std::size_t i = 0; i < calls && host.index() != 3; ++i)
            ASSERT_EQ(node.call(to, hold, {}, {}, [](const rpc::Reply& /*reply*/) {}), Status::ok);
        host.await(0);
        await_server(node, to);
        host.notify(0);
    };
    run_hosts({server, client, client, client});
}

TEST(Rpc, ARefusalNamesItsCause) {
    const auto client = [](Host& host, rpc::Node& node, PeerId server) {
        const auto call = [&](rpc::Method method, std::size_t size) {
            return node.call(server, method, Buffer(size), patience()).get();
        };
        for (const std::size_t size : {small, 100 * kib}) {
            expect_failure(call(unknown, size), Status::unsupported, false);
            expect_failure(call(drop, size), Status::peer_cancelled, true);
        }
        expect_failure(call(echo, large), Status::too_large, false);
        expect_failure(call(release, 1), Status::too_large, true);
        host.notify(1);
    };
    run_against_server(client, {.max_size = 100 * kib});
}

TEST(Rpc, ACallFailsWithItsServerAndWithAClose) {
    run_against_server([](Host& host, rpc::Node& node, PeerId server) {
        std::vector<Status> ended;
        const auto note = [&](const rpc::Reply& reply) { ended.push_back(reply.status); };
        const PeerId self = node.peers().insert(node.address());
        std::optional<rpc::Request> held;
        node.handle(hold, [&](rpc::Request request) { held = std::move(request); });
        for (const PeerId to : {server, self}) ASSERT_EQ(node.call(to, hold, {}, {}, note), Status::ok);
        await_server(node, server);

        host.kill(1);
        while (ended.empty() || !held) ASSERT_EQ(node.wait(patience()), Status::ok);
        EXPECT_TRUE(is_peer_failure(ended[0]));
        node.close();
        EXPECT_EQ(ended, (std::vector{ended[0], Status::cancelled}));
        EXPECT_EQ(node.wait(), Status::closed);
        EXPECT_EQ(held->reply(), Status::closed);
        EXPECT_EQ(node.call(self, hold, {}, {}, note), Status::closed);
    });
}

}  // namespace
}  // namespace braid::test
