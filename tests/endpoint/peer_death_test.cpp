// A peer's end is an error, never a hang.
#include <algorithm>
#include <random>
#include <thread>

#include "tests/endpoint/scene.hpp"
#include "tests/support/endpoints.hpp"

namespace braid::test {
namespace {

const Scene impatient{.peer_timeout = short_timeout()};

enum class Protocol : std::uint8_t {
    small_send,
    large_send,
    small_receive,
    large_receive,
    write,
    read,
    atomic
};
const std::vector<Protocol> all_protocols{
    Protocol::small_send, Protocol::large_send, Protocol::small_receive, Protocol::large_receive,
    Protocol::write,      Protocol::read,       Protocol::atomic};
constexpr std::size_t bulk = 600'000;
constexpr int survivor = 0;
constexpr int victim = 1;
constexpr int bystander = 2;

/// Posts one operation of the protocol. Messages are tagged with their size.
Status start(Node& node, Protocol protocol, int other, Bytes buffer, void* id) {
    const PeerId to = peer(other);
    const PostOptions options{.context = id, .level = Level::delivery};
    const auto send = [&](std::size_t size) {
        return node.endpoint.send(to, buffer.first(size),
                                  {.tag = size, .context = id, .level = Level::delivery});
    };
    const auto receive = [&](std::size_t size) {
        return node.endpoint.receive(buffer, {.tag = size, .from = to, .context = id});
    };
    switch (protocol) {
    case Protocol::small_send: return send(small);
    case Protocol::large_send: return send(bulk);
    case Protocol::small_receive: return receive(small);
    case Protocol::large_receive: return receive(bulk);
    case Protocol::write: return node.endpoint.write(to, buffer, at(0), options);
    case Protocol::read: return node.endpoint.read(to, buffer, at(0), options);
    case Protocol::atomic:
        return node.endpoint.atomic(to, {.operand = buffer.first(8), .result = buffer.last(8)}, at(0),
                                    options);
    }
    return Status::invalid_argument;
}

/// Keeps one operation of each protocol going, until it fails.
class Traffic {
public:
    Traffic(Node& node, int other, std::vector<Protocol> protocols)
        : node_(node),
          other_(other),
          protocols_(std::move(protocols)),
          buffers_(protocols_.size(), Buffer(bulk)) {
        for (std::size_t lane = 0; lane < protocols_.size(); ++lane) restart(lane);
    }

    void handle(const Completion& completion) {
        const std::size_t lane = number_of(completion);
        ASSERT_TRUE(running_.at(lane)) << "an operation ended twice";
        running_[lane] = false;
        if (completion.status == Status::ok) return restart(lane);
        EXPECT_TRUE(is_peer_failure(completion.status)) << "protocol " << static_cast<int>(protocols_[lane]);
        EXPECT_EQ(completion.peer, peer(other_));
    }

    bool running() const { return std::ranges::count(running_, true) > 0; }

private:
    void restart(std::size_t lane) {
        const Status status = start(node_, protocols_[lane], other_, buffers_[lane], context(lane));
        running_[lane] = status == Status::ok;
        EXPECT_TRUE(running_[lane] || is_peer_failure(status)) << status;
    }

    Node& node_;
    int other_;
    std::vector<Protocol> protocols_;
    std::vector<Buffer> buffers_;
    std::vector<bool> running_ = std::vector<bool>(protocols_.size());
};

std::vector<Protocol> counterparts(const std::vector<Protocol>& protocols) {
    std::vector<Protocol> result;
    for (const Protocol protocol : protocols) {
        if (protocol == Protocol::small_send) result.push_back(Protocol::small_receive);
        if (protocol == Protocol::large_send) result.push_back(Protocol::large_receive);
        if (protocol == Protocol::small_receive) result.push_back(Protocol::small_send);
        if (protocol == Protocol::large_receive) result.push_back(Protocol::large_send);
    }
    return result;
}

/// A third process kills the victim after `delay`, and exchanges messages with the survivor throughout.
void kill_during(const std::vector<Protocol>& protocols, std::chrono::microseconds delay) {
    SCOPED_TRACE(testing::Message() << "killed after " << delay.count() << " us");
    const auto survive = [&](Node& node) {
        Buffer memory(bulk);
        const MemoryRegion region = expose(node.domain, memory);
        greet(node, victim);
        node.host.barrier();
        Traffic traffic(node, victim, protocols);
        while (traffic.running()) traffic.handle(node.next());
        const Clock::time_point end = Clock::now();
        node.host.notify(bystander);
        EXPECT_LT(end - node.host.hear<Clock::time_point>(bystander), short_timeout() + scaled(1s));
    };
    const auto die = [&](Node& node) {
        Buffer memory(bulk);
        const MemoryRegion region = expose(node.domain, memory);
        greet(node, survivor);
        node.host.barrier();
        Traffic traffic(node, survivor, counterparts(protocols));
        while (true) traffic.handle(node.next());
    };
    const auto watch = [&](Node& node) {
        node.host.barrier();
        std::this_thread::sleep_for(delay);
        node.host.kill(victim);
        const Clock::time_point death = Clock::now();
        const auto write_and_read_back = [&](std::uint64_t seed) {
            const Buffer source = pattern(5000, seed);
            Buffer sink(source.size());
            node.post([&] { return node.endpoint.write(peer(survivor), source, at(0)); });
            node.post([&] { return node.endpoint.read(peer(survivor), sink, at(0), {.fence = true}); });
            node.complete(2);
            EXPECT_TRUE(has_pattern(sink, seed));
        };
        for (std::uint64_t round = 0; !node.host.has_news(survivor); ++round) {
            write_and_read_back(round);
            std::this_thread::sleep_for(5ms);
        }
        write_and_read_back(0);
        node.host.tell(survivor, death);
    };
    run_nodes({survive, die, watch}, impatient);
}

std::chrono::microseconds random_delay() {
    return std::chrono::microseconds(std::random_device()() % 20'000);
}

TEST(PeerDeath, AKillAmidAllProtocolsEndsEachOperationOnce) {
    for (int round = 0; round < 2; ++round) kill_during(all_protocols, random_delay());
}

TEST(PeerDeath, FullAKillAtManyPointsOfEachProtocol) {
    for (const Protocol protocol : all_protocols) {
        for (int round = 0; round < 8; ++round) kill_during({protocol}, random_delay());
    }
}

TEST(PeerDeath, WhatWaitedAtADeadSenderFailsAndWhatArrivedIsKept) {
    const auto receiver = [](Node& node) {
        await_unexpected(node, 3);
        const Arrival claimed = node.endpoint.claim({.tag = 1}).value();
        node.host.kill(1);
        node.post_receive({}, {.tag = 9, .from = peer(1)});
        EXPECT_TRUE(is_peer_failure(node.next().status));

        Buffer buffer(large);
        const Bytes parts[] = {buffer};
        EXPECT_TRUE(is_peer_failure(outcome(node.queue, node.endpoint.receive(claimed.claim, parts))));
        EXPECT_TRUE(
            is_peer_failure(outcome(node.queue, node.endpoint.receive(buffer, {.tag = 2, .from = peer(1)}))));
        node.receive_pattern(small, 3, {.tag = 3, .from = peer(1)});
    };
    const auto sender = [](Node& node) {
        const Buffer message(large);
        node.post_send(0, message, {.tag = 1});
        node.post_send(0, message, {.tag = 2});
        node.send_pattern(0, small, 3, {.tag = 3});
        node.host.await(0);
    };
    run_nodes({receiver, sender}, impatient);
}

TEST(PeerDeath, APeerThatDiedBeforeFirstContactFailsSendsAndTheirFlush) {
    const auto sender = [](Node& node) {
        node.host.await(1);
        node.host.kill(1);
        const Status posted = node.endpoint.inject(peer(1), ConstBytes());
        if (posted != Status::ok) {
            EXPECT_TRUE(is_peer_failure(posted));
            return;
        }
        EXPECT_TRUE(is_peer_failure(node.endpoint.flush(patience())));
        EXPECT_EQ(node.queue.take_failure().value().address, node.addresses[1]);
    };
    const auto be_victim = [](Node& node) {
        node.host.notify(0);
        node.host.await(0);
    };
    run_nodes({sender, be_victim}, impatient);
}

TEST(PeerDeath, AfterATimeoutALaterSendStartsANewConnection) {
    const auto waiter = [](Node& node) {
        greet(node, 1);
        node.host.await(1);
        node.host.stop(1);
        node.host.stop(2);
        node.post_receive({}, {.from = peer(1), .context = context(1)});
        node.post_receive({}, {.from = peer(2), .context = context(2)});
        const Completion silent = node.next();
        EXPECT_EQ(silent.status, Status::peer_timed_out);
        EXPECT_EQ(silent.context, context(1)) << "a receive from a peer never heard from does not time out";
        node.expect_silence();
        node.host.resume(1);
        node.host.resume(2);
        node.send_pattern(1, large, 1);
        node.receive_pattern(small, 2, {.from = peer(1)});
        node.host.notify(2);
        EXPECT_EQ(node.complete().context, context(2));
    };
    const auto known = [](Node& node) {
        greet(node, 0);
        node.host.notify(0);
        node.receive_pattern(large, 1);
        node.send_pattern(0, small, 2);
    };
    const auto unknown = [](Node& node) {
        node.host.await(0);
        node.send_pattern(0, 0, 0);
    };
    run_nodes({waiter, known, unknown}, impatient);
}

TEST(PeerDeath, ATimeoutOfZeroIsNever) {
    const auto initiator = [](Node& node, Bytes) {
        node.host.stop(1);
        node.post([&] { return node.endpoint.read(peer(1), Bytes(), at(0)); });
        EXPECT_EQ(node.queue.wait(100ms), Status::timed_out);
        node.host.resume(1);
        node.complete();
    };
    run_against_region(small, initiator, {.peer_timeout = 0ms});
}

TEST(PeerDeath, APeerRestartedOnTheSamePortIsReachableAndGetsNothingStale) {
    const auto client = [&](Host& host) {
        LoneEndpoint lone(Scene{.peer_timeout = 4 * short_timeout()}.domain(), {.listen = any_port()});
        const auto old_address = host.hear<Address>(1);
        const PeerId old_life = lone.table.insert(old_address);
        const PeerId port = lone.table.insert(bare(old_address));
        const auto send = [&](PeerId to, std::uint64_t data) {
            return lone.endpoint.send(to, ConstBytes(), {.data = data, .level = Level::delivery});
        };
        ASSERT_EQ(outcome(lone.queue, send(port, 1)), Status::ok);
        host.stop(1);
        const Status stale = send(port, 2);
        host.kill(1);
        host.tell(2, bare(old_address));
        const auto new_address = host.hear<Address>(2);
        EXPECT_NE(new_address, old_address);
        EXPECT_TRUE(is_peer_failure(outcome(lone.queue, stale)));
        EXPECT_TRUE(is_peer_failure(outcome(lone.queue, send(old_life, 3))));
        EXPECT_EQ(outcome(lone.queue, send(port, 4)), Status::ok);
        EXPECT_EQ(outcome(lone.queue, send(lone.table.insert(new_address), 5)), Status::ok);
        EXPECT_TRUE(is_peer_failure(outcome(lone.queue, send(old_life, 6))));
        EXPECT_EQ(outcome(lone.queue, send(port, 7)), Status::ok);
    };
    const auto first_life = [&](Host& host) {
        const LoneEndpoint lone(Domain(), {.listen = any_port()});
        host.tell(0, lone.endpoint.address());
        host.await(0);
    };
    const auto second_life = [&](Host& host) {
        const auto port = host.hear<Address>(0);
        LoneEndpoint lone(Domain(), {.listen = port});
        host.tell(0, lone.endpoint.address());
        for (const std::uint64_t data : {4, 5, 7}) {
            ASSERT_EQ(lone.endpoint.receive(Bytes()), Status::ok);
            EXPECT_EQ(lone.queue.next(patience()).data, data);
        }
    };
    run_hosts({client, first_life, second_life}, {.places = {0, 1, 1}});
}

}  // namespace
}  // namespace braid::test
