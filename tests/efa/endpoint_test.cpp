// Whole endpoints on the model: what they ask of the NIC.

#include <deque>

#include "tests/efa/model.hpp"
#include "tests/support/node.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;
using driver::efa::Growth;
using driver::efa::ModelSetting;

TEST(EfaEndpoint, ATaggedMessageOfEightBytesFitsThirtyTwoInlineBytes) {
    constexpr std::uint64_t count = 200;
    const ModelSetting device("CAPS", "no-wide-wqe");
    run_hosts(2, [](Host& host) {
        Node node(host);
        const auto transfer = [&](std::uint64_t seed) {
            const std::uint64_t tag = UINT64_MAX - seed;
            if (host.index() == 0) node.send_pattern(1, 8, seed, {.tag = tag});
            if (host.index() == 1) node.receive_pattern(8, seed, {.tag = tag});
        };
        transfer(0);
        host.barrier();
        const Growth inline_sends("inline_sends");
        host.barrier();
        for (std::uint64_t seed = 1; seed <= count; ++seed) transfer(seed);
        host.barrier();
        // Acks and pings are larger than 32 bytes, so only the messages count.
        node.until([&] { return *inline_sends >= count; });
    });
}

// The receiver's NIC goes on accepting packets after the receiver has given up on the connection.
TEST(EfaEndpoint, NoSendOfAStoppedSenderSucceedsAndIsLost) {
    constexpr std::size_t count = 300;
    const auto domain = [] { return Domain(Settings{.peer_timeout = scaled(500ms)}); };
    const auto sender = [&](Host& host) {
        Node node(host, {}, domain());
        for (std::size_t i = 0; i < 50; ++i) node.send_pattern(1, 8, i);
        host.notify(1);
        host.await(1);
        const Buffer message = pattern(8, 1);
        std::size_t accepted = 0;
        while (accepted < count && node.endpoint.send(peer(1), message) == Status::ok) ++accepted;
        std::size_t succeeded = 0;
        for (std::size_t i = 0; i < accepted; ++i) succeeded += node.next().status == Status::ok;
        host.tell(1, succeeded);
        host.barrier();
    };
    const auto receiver = [&](Host& host) {
        Node node(host, {}, domain());
        for (std::size_t i = 0; i < 50; ++i) node.receive_pattern(8, i);
        host.await(0);
        host.stop(0);
        const Buffer unanswered = pattern(8, 2);
        node.post_send(0, unanswered, {.level = Level::delivery});
        ASSERT_EQ(node.next().status, Status::peer_timed_out);
        host.notify(0);
        host.resume(0);
        for (auto succeeded = host.hear<std::size_t>(0); succeeded > 0; --succeeded)
            node.receive_pattern(8, 1);
        host.barrier();
    };
    run_hosts({sender, receiver});
}

/// One more endpoint in a Node's domain.
struct Sibling {
    explicit Sibling(Node& node) : queue(node.domain), endpoint(node.table, queue) {}

    CompletionQueue queue;
    Endpoint endpoint;
};

TEST(EfaEndpoint, TheEndpointsOfADomainShareOneQueuePairAndOneRegistration) {
    constexpr std::size_t siblings = 8;
    static constexpr std::size_t size = 200'000;
    const ModelSetting limits("LIMITS", "qp=1");
    const auto sender = [](Host& host) {
        Node node(host);
        Buffer message = pattern(size, 1);
        const MemoryRegion region(node.domain, message, {.pinned = true});
        std::deque<Sibling> all;
        host.await(1);
        const Growth registrations("registrations");
        while (all.size() < siblings) {
            Sibling& sibling = all.emplace_back(node);
            const PeerId to = node.table.insert(host.hear<Address>(1));
            node.post([&] { return sibling.endpoint.send(to, message); });
            ASSERT_EQ(sibling.queue.next(patience()).status, Status::ok);
        }
        EXPECT_EQ(*registrations, 2U) << "one at each end";
        host.barrier();
    };
    const auto receiver = [](Host& host) {
        Node node(host);
        Buffer buffer(size);
        const MemoryRegion region(node.domain, buffer, {.pinned = true});
        std::deque<Sibling> all;
        while (all.size() < siblings) all.emplace_back(node);
        host.notify(0);
        for (Sibling& sibling : all) {
            std::ranges::fill(buffer, std::byte{0});
            node.post([&] { return sibling.endpoint.receive(buffer); });
            host.tell(0, sibling.endpoint.address());
            ASSERT_EQ(sibling.queue.next(patience()).status, Status::ok);
            EXPECT_TRUE(has_pattern(buffer, 1));
            EXPECT_EQ(sibling.endpoint.statistics().links.at(0).rdma_bytes_read, size);
        }
        host.barrier();
    };
    run_hosts({sender, receiver});
}

}  // namespace
}  // namespace braid::test
