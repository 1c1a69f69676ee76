// Messages of every size and shape arrive whole, and their completions say what happened.
#include <algorithm>
#include <numeric>

#include "tests/endpoint/scattered.hpp"
#include "tests/endpoint/scene.hpp"

namespace braid::test {
namespace {

/// Sizes on both sides of every boundary that a link or a protocol is likely to have.
std::vector<std::size_t> boundary_sizes(std::size_t mtu) {
    constexpr std::size_t room_for_headers = 128;
    std::vector<std::size_t> sizes(300);
    std::iota(sizes.begin(), sizes.end(), 0);
    for (std::size_t power = 512; power <= mib; power *= 2) {
        sizes.insert(sizes.end(), {power - 1, power, power + 1});
    }
    for (const std::size_t packet : {kib, mtu}) {
        for (std::size_t size = packet - room_for_headers; size <= packet + 1; ++size) sizes.push_back(size);
    }
    for (std::size_t size = 2 * (mtu - room_for_headers); size <= 2 * mtu; size += 8) sizes.push_back(size);
    return sizes;
}

void move_boundary_sizes(std::optional<std::uint64_t> tag, bool receives_first) {
    const auto agree_on_sizes = [](Node& node) {
        return boundary_sizes(std::ranges::min(node.host.exchange(list_devices().at(0).mtu)));
    };
    const auto sender = [&](Node& node) {
        std::vector<Buffer> messages;
        for (const std::size_t size : agree_on_sizes(node))
            messages.push_back(pattern(size, messages.size()));
        if (receives_first) node.host.await(1);
        for (const Buffer& message : messages) node.post_send(1, message, {.tag = tag});
        node.complete(messages.size());
    };
    const auto receiver = [&](Node& node) {
        const std::vector<std::size_t> sizes = agree_on_sizes(node);
        std::vector<Buffer> buffers;
        if (!receives_first) await_unexpected(node, sizes.size());
        for (std::size_t i = 0; i < sizes.size(); ++i) {
            node.post_receive(buffers.emplace_back(sizes[i] + 1), {.tag = tag, .context = context(i)});
        }
        if (receives_first) node.host.notify(0);
        const std::vector<Completion> done = collect(node, sizes.size());
        for (std::size_t i = 0; i < sizes.size(); ++i) {
            ASSERT_EQ(done[i].status, Status::ok) << sizes[i];
            ASSERT_EQ(done[i].length, sizes[i]);
            ASSERT_TRUE(has_pattern(Bytes(buffers[i]).first(sizes[i]), i));
            ASSERT_EQ(buffers[i].back(), std::byte{0}) << sizes[i];
        }
    };
    run_nodes({sender, receiver});
}

TEST(Messages, EverySizeIntoAPostedReceive) {
    move_boundary_sizes(std::nullopt, true);
}

TEST(Messages, EverySizeBeforeItsReceive) {
    move_boundary_sizes(std::nullopt, false);
}

TEST(Messages, EverySizeTagged) {
    move_boundary_sizes(UINT64_MAX, true);
}

TEST(Messages, CompletionsDescribeTheMessage) {
    static constexpr std::uint64_t tag = 0xfedcba9876543210;
    const auto sender = [](Node& node) {
        for (const std::size_t size : assorted_sizes) {
            const Completion sent =
                node.send_pattern(1, size, 1, {.tag = tag, .data = ~size, .context = context(7)});
            EXPECT_EQ(sent.context, context(7));
            EXPECT_EQ(sent.peer, peer(1));
            EXPECT_TRUE(sent.tagged);
            EXPECT_FALSE(node.send_pattern(1, size, 2).tagged);
        }
    };
    const auto receiver = [](Node& node) {
        for (const std::size_t size : assorted_sizes) {
            Buffer buffer(size);
            node.post_receive(buffer, {.tag = 0, .ignore = UINT64_MAX, .context = context(8)});
            const Completion tagged = node.complete();
            EXPECT_EQ(tagged.operation, Operation::receive);
            EXPECT_EQ(tagged.context, context(8));
            EXPECT_EQ(tagged.buffer, buffer.data());
            EXPECT_EQ(tagged.length, size);
            EXPECT_EQ(tagged.cut_off, 0U);
            EXPECT_EQ(tagged.peer, peer(0));
            EXPECT_EQ(tagged.tag, tag);
            EXPECT_EQ(tagged.data, ~size);
            EXPECT_TRUE(tagged.tagged && tagged.has_data && !tagged.released);
            const Completion plain = node.receive_pattern(size, 2);
            EXPECT_FALSE(plain.tagged || plain.has_data);
        }
    };
    run_nodes({sender, receiver});
}

TEST(Messages, AnEmptyMessageCarriesRemoteDataOfZero) {
    const auto sender = [](Node& node) { node.send_pattern(1, 0, 0, {.data = 0}); };
    const auto receiver = [](Node& node) {
        node.post_receive({});
        const Completion completion = node.complete();
        EXPECT_TRUE(completion.has_data);
        EXPECT_EQ(completion.data, 0U);
    };
    run_nodes({sender, receiver});
}

TEST(Messages, GatherAndScatterCutAnywhere) {
    constexpr std::size_t rounds = 4;
    const auto sender = [](Node& node) {
        for (std::size_t round = 0; round < rounds; ++round) {
            for (const std::size_t size : assorted_sizes) {
                Scattered message(size, round);
                message.fill(round);
                node.post([&] { return node.endpoint.send(peer(1), message.sources()); });
                node.complete();
            }
        }
    };
    const auto receiver = [](Node& node) {
        for (std::size_t round = 0; round < rounds; ++round) {
            for (const std::size_t size : assorted_sizes) {
                Scattered buffer(size, rounds + round);
                if (round % 2 == 0) await_unexpected(node, 1);
                node.post([&] { return node.endpoint.receive(buffer.sinks()); });
                EXPECT_EQ(node.complete().length, size);
                EXPECT_TRUE(buffer.holds(round));
            }
        }
    };
    run_nodes({sender, receiver});
}

TEST(Messages, ACopiedBufferIsFreeAtOnce) {
    constexpr std::size_t count = 300;
    const auto size_of_message = [](std::size_t i) { return max_inject_size - i * 13; };
    const auto sender = [&](Node& node) {
        Buffer buffer(max_inject_size);
        for (std::size_t i = 0; i < count; ++i) {
            const Bytes message = Bytes(buffer).first(size_of_message(i));
            fill_pattern(message, i);
            node.post_send(1, message, {.copy = true, .quiet = i % 2 == 0});
        }
        fill_pattern(buffer, count);
        node.complete(count / 2);
    };
    const auto receiver = [&](Node& node) {
        for (std::size_t i = 0; i < count; ++i) node.receive_pattern(size_of_message(i), i);
    };
    run_nodes({sender, receiver});
}

TEST(Messages, APromiseOfMoreThatIsNotKeptStrandsNothing) {
    const auto sender = [](Node& node) {
        for (std::size_t i = 0; i < 3; ++i) node.send_pattern(1, small, i, {.more = true});
    };
    const auto receiver = [](Node& node) {
        for (std::size_t i = 0; i < 3; ++i) node.receive_pattern(small, i);
    };
    run_nodes({sender, receiver}, {.progress = Progress::manual});
}

TEST(Messages, ASendToAPeerThatIsNotPollingIsAccepted) {
    constexpr std::size_t count = 500;
    const auto sender = [](Node& node) {
        for (std::size_t i = 0; i < count; ++i) {
            ASSERT_EQ(node.endpoint.send(peer(1), pattern(small, i), {.copy = true}), Status::ok) << i;
        }
        node.queue.wait(30ms);
        node.host.notify(1);
        node.complete(count);
    };
    const auto receiver = [](Node& node) {
        node.host.await(0);
        for (std::size_t i = 0; i < count; ++i) node.receive_pattern(small, i);
    };
    run_nodes({sender, receiver}, {.progress = Progress::manual});
}

/// Every node sends to every node, itself included, and all open their connections at the same time.
void all_to_all(Node& node) {
    const int hosts = node.host.count();
    const int self = node.host.index();
    node.host.barrier();
    for (const std::size_t size : assorted_sizes) {
        std::vector<Buffer> outgoing;
        std::vector<Buffer> incoming(hosts, Buffer(size));
        for (int other = 0; other < hosts; ++other) {
            node.post_send(other, outgoing.emplace_back(pattern(size, self * hosts + other)));
            node.post_receive(incoming[other], {.from = peer(other)});
        }
        node.complete(2 * hosts);
        for (int other = 0; other < hosts; ++other) {
            EXPECT_TRUE(has_pattern(incoming[other], other * hosts + self)) << "from " << other;
        }
    }
}

TEST(Messages, ToSelf) {
    run_nodes(1, all_to_all);
}

TEST(Messages, AllToAll) {
    run_nodes(4, all_to_all);
}

TEST(Messages, StatisticsCountWhatWasCarried) {
    const auto total = [](const Node& node, std::uint64_t LinkStatistics::* field) {
        std::uint64_t sum = 0;
        for (const LinkStatistics& link : node.endpoint.statistics().links) sum += link.*field;
        return sum;
    };
    const auto sender = [&](Node& node) {
        EXPECT_EQ(node.endpoint.statistics().peers, 0U);
        node.send_pattern(1, small, 1);
        EXPECT_EQ(node.endpoint.statistics().peers, 1U);
        EXPECT_GE(total(node, &LinkStatistics::packets_sent), 1U);
        EXPECT_GE(total(node, &LinkStatistics::bytes_sent), small);
    };
    const auto receiver = [&](Node& node) {
        node.receive_pattern(small, 1);
        EXPECT_GE(total(node, &LinkStatistics::bytes_received), small);
        EXPECT_EQ(total(node, &LinkStatistics::dropped_malformed), 0U);
    };
    run_nodes({sender, receiver});
}

TEST(Messages, FullAboveFourGibibytes) {
    // Only a few ranges hold data, to save the sender's memory. No two are 4 GiB apart.
    static constexpr std::size_t island = 64 * kib;
    static constexpr std::size_t stride = 100 * mib + 1;
    static constexpr std::size_t size = 41 * stride + island;
    static_assert(size > 4 * gib + island);
    const auto sender = [](Node& node) {
        const Mapping message(size);
        for (std::size_t start = 0; start < size; start += stride) {
            fill_pattern(message.bytes().subspan(start, island), start);
        }
        node.post_send(1, message);
        EXPECT_EQ(node.queue.next(forever).status, Status::ok);
    };
    const auto receiver = [](Node& node) {
        const Mapping buffer(size);
        node.post_receive(buffer);
        const Completion completion = node.queue.next(forever);
        ASSERT_EQ(completion.status, Status::ok);
        EXPECT_EQ(completion.length, size);
        for (std::size_t start = 0; start < size; start += stride) {
            const Bytes stretch = buffer.bytes().subspan(start, std::min(stride, size - start));
            ASSERT_TRUE(has_pattern(stretch.first(island), start)) << "at " << start;
            ASSERT_TRUE(is_zero(stretch.subspan(island))) << "at " << start;
        }
    };
    run_nodes({sender, receiver}, {.hosts = {.limit = 900s}});
}

}  // namespace
}  // namespace braid::test
