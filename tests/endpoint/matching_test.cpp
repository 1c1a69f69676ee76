// Which receive a message goes to, and what cancel, peek and claim do to that.
#include <algorithm>
#include <random>
#include <thread>

#include "tests/endpoint/scattered.hpp"
#include "tests/endpoint/scene.hpp"

namespace braid::test {
namespace {

/// Mostly small messages, so that they would overtake the large ones among them if they could.
std::size_t mixed_size(std::size_t i) {
    return i % 50 == 0 ? 200'000 : i % 7 == 0 ? 9000 : 8 + i % 100;
}

constexpr std::size_t mixed_count = 600;

void send_mixed(Node& node) {
    std::vector<Buffer> messages;
    for (std::size_t i = 0; i < mixed_count; ++i) {
        node.post_send(1, messages.emplace_back(pattern(mixed_size(i), i)), {.data = i});
    }
    node.complete(mixed_count);
}

TEST(Matching, MessagesMatchInTheOrderSent) {
    const auto receiver = [](Node& node) {
        for (std::size_t i = 0; i < mixed_count; ++i)
            ASSERT_EQ(node.receive_pattern(mixed_size(i), i).data, i);
    };
    run_nodes({send_mixed, receiver});
}

TEST(Matching, UnorderedMessagesEachArriveOnce) {
    const auto receiver = [](Node& node) {
        std::vector<bool> seen(mixed_count);
        Buffer buffer(mixed_size(0));
        for (std::size_t i = 0; i < mixed_count; ++i) {
            node.post_receive(buffer);
            const Completion completion = node.complete();
            ASSERT_FALSE(seen.at(completion.data));
            seen[completion.data] = true;
            ASSERT_EQ(completion.length, mixed_size(completion.data));
            ASSERT_TRUE(has_pattern(Bytes(buffer).first(completion.length), completion.data));
        }
    };
    run_nodes({send_mixed, receiver}, {.endpoint = {.ordered = false}});
}

TEST(Matching, TaggedAndUntaggedNeverMeet) {
    const auto sender = [](Node& node) {
        node.send_pattern(1, small, 1, {.tag = 0});
        node.send_pattern(1, small, 2);
        node.send_pattern(1, small, 3);
        node.send_pattern(1, small, 4, {.tag = 0});
    };
    const auto receiver = [](Node& node) {
        node.receive_pattern(small, 2);
        node.receive_pattern(small, 1, {.tag = 0, .ignore = UINT64_MAX});
        node.receive_pattern(small, 4, {.tag = 0, .ignore = UINT64_MAX});
        node.receive_pattern(small, 3);
    };
    run_nodes({sender, receiver});
}

// Exact, masked, directed and wildcard receives live in different structures, yet must behave as one list.
struct Script {
    struct Message {
        int from;
        std::uint64_t tag;
    };
    static constexpr std::size_t count = 400;

    /// Host 1 sends the first half of the messages and host 2 the rest. Receives that take anything come
    /// last.
    Script() {
        std::minstd_rand random(5);
        const auto any_tag = [&] { return (random() % 4) << 62 | random() % 4; };
        constexpr std::uint64_t masks[] = {0, 0, 0, 3, 3ULL << 62, UINT64_MAX};
        for (std::size_t i = 0; i < count; ++i) {
            messages.push_back({.from = i < count / 2 ? 1 : 2, .tag = any_tag()});
            const int from = static_cast<int>(random() % 3);
            receives.push_back({.tag = any_tag(),
                                .ignore = masks[random() % std::size(masks)],
                                .from = from == 0 ? any_peer : peer(from),
                                .context = context(i)});
        }
        for (std::size_t i = count; i < 2 * count; ++i) {
            receives.push_back({.tag = 0, .ignore = UINT64_MAX, .context = context(i)});
        }
    }

    /// The message for each receive. It is the same whether the receives or the messages come first.
    std::vector<std::optional<std::size_t>> reference() const {
        std::vector<std::optional<std::size_t>> matched(receives.size());
        for (std::size_t m = 0; m < count; ++m) {
            std::size_t r = 0;
            while (matched[r] || ((*receives[r].tag ^ messages[m].tag) & ~receives[r].ignore) != 0 ||
                   (receives[r].from != any_peer && receives[r].from != peer(messages[m].from))) {
                ++r;
            }
            matched[r] = m;
        }
        return matched;
    }

    std::vector<Message> messages;
    std::vector<ReceiveOptions> receives;
};

void follow_script(bool receives_first) {
    const Script script;
    const auto sender = [&](Node& node) {
        node.host.await(node.host.index() - 1);
        for (std::size_t m = 0; m < Script::count; ++m) {
            if (script.messages[m].from != node.host.index()) continue;
            node.post_send(0, {}, {.tag = script.messages[m].tag, .data = m, .level = Level::delivery});
        }
        node.complete(Script::count / 2);
        node.host.notify((node.host.index() + 1) % 3);
    };
    const auto receiver = [&](Node& node) {
        const auto post_all = [&] {
            for (const ReceiveOptions& options : script.receives) node.post_receive({}, options);
        };
        if (receives_first) post_all();
        node.host.notify(1);
        node.host.await(2);
        if (!receives_first) post_all();
        const auto expected = script.reference();
        for (std::size_t r = 0; r < expected.size(); ++r) {
            ASSERT_EQ(node.endpoint.cancel(context(r)), expected[r] ? Status::no_message : Status::ok) << r;
        }
        const std::vector<Completion> done = collect(node, expected.size());
        for (std::size_t r = 0; r < expected.size(); ++r) {
            ASSERT_EQ(done[r].status, expected[r] ? Status::ok : Status::cancelled) << r;
            if (expected[r]) {
                ASSERT_EQ(done[r].data, *expected[r]) << r;
            }
        }
    };
    run_nodes({receiver, sender, sender});
}

TEST(Matching, PostedReceivesAgreeWithASimpleList) {
    follow_script(true);
}

TEST(Matching, WaitingMessagesAgreeWithASimpleList) {
    follow_script(false);
}

constexpr std::uint64_t many_tags = 100'000;

TEST(Matching, AHundredThousandPostedTags) {
    const auto sender = [](Node& node) {
        node.host.await(1);
        for (std::uint64_t tag = many_tags; tag-- > 0;) {
            node.post_send(1, {}, {.tag = tag << 32, .quiet = true, .more = tag > 0});
        }
        EXPECT_EQ(node.endpoint.flush(patience()), Status::ok);
    };
    const auto receiver = [](Node& node) {
        for (std::uint64_t tag = 0; tag < many_tags; ++tag) {
            node.post_receive({}, {.tag = tag << 32, .context = context(tag)});
        }
        node.host.notify(0);
        for (std::uint64_t tag = many_tags; tag-- > 0;) ASSERT_EQ(number_of(node.complete()), tag);
    };
    run_nodes({sender, receiver});
}

TEST(Matching, AHundredThousandWaitingTagsAreFoundWithoutASearch) {
    const auto sender = [](Node& node) {
        for (std::uint64_t tag = 0; tag < many_tags; ++tag) {
            node.post_send(1, {}, {.tag = tag, .data = tag, .quiet = true, .more = tag + 1 < many_tags});
        }
        EXPECT_EQ(node.endpoint.flush(patience()), Status::ok);
    };
    const auto receiver = [](Node& node) {
        const auto cost_of_finding = [&](std::uint64_t tag) {
            const auto start = cpu_time(CLOCK_THREAD_CPUTIME_ID);
            for (int i = 0; i < 500; ++i) EXPECT_TRUE(node.endpoint.peek({.tag = tag}));
            return cpu_time(CLOCK_THREAD_CPUTIME_ID) - start;
        };
        await_unexpected(node, many_tags);
        const auto [cheap, dear] = std::minmax({cost_of_finding(0), cost_of_finding(many_tags - 1)});
        EXPECT_LT(dear, 10 * cheap + scaled(20ms));
        for (std::uint64_t tag = many_tags; tag-- > 0;) {
            node.post_receive({}, {.tag = tag, .from = tag % 2 == 0 ? any_peer : peer(0)});
            ASSERT_EQ(node.complete().data, tag);
        }
    };
    run_nodes({sender, receiver});
}

TEST(Matching, ATruncatedMessageFillsTheBufferAndNoMore) {
    const auto rooms = [](std::size_t size) { return std::vector<std::size_t>{0, size / 3, size - 1}; };
    const auto sender = [&](Node& node) {
        for (const std::size_t size : assorted_sizes) {
            for (std::size_t i = 0; i < 2 * rooms(size).size(); ++i) {
                node.host.await(1);
                node.send_pattern(1, size, size, {.tag = 9});
            }
        }
    };
    const auto receive_into = [](Node& node, std::size_t size, std::size_t room, bool receive_first) {
        Buffer buffer(size);
        if (receive_first) node.post_receive(Bytes(buffer).first(room), {.tag = 9});
        node.host.notify(0);
        if (!receive_first) {
            await_unexpected(node, 1);
            node.post_receive(Bytes(buffer).first(room), {.tag = 9});
        }
        const Completion completion = node.next();
        EXPECT_EQ(completion.status, Status::truncated);
        EXPECT_EQ(completion.length, room);
        EXPECT_EQ(completion.cut_off, size - room);
        EXPECT_EQ(completion.tag, 9U);
        EXPECT_TRUE(has_pattern(Bytes(buffer).first(room), size));
        EXPECT_TRUE(is_zero(Bytes(buffer).subspan(room)));
    };
    const auto receiver = [&](Node& node) {
        for (const std::size_t size : assorted_sizes) {
            for (const std::size_t room : rooms(size)) {
                receive_into(node, size, room, true);
                receive_into(node, size, room, false);
            }
        }
    };
    run_nodes({sender, receiver});
}

TEST(Matching, ACancelledReceiveEndsOnceAndMatchesNothing) {
    const auto sender = [](Node& node) {
        node.host.await(1);
        node.send_pattern(1, small, 1, {.tag = 4});
    };
    const auto receiver = [](Node& node) {
        Buffer first(small);
        Buffer second(small);
        node.post_receive(first, {.tag = 4, .context = context(0), .quiet = true});
        node.post_receive(second, {.tag = 4, .context = context(1)});
        EXPECT_EQ(node.endpoint.cancel(context(2)), Status::no_message);
        EXPECT_EQ(node.endpoint.cancel(context(0)), Status::ok);
        EXPECT_EQ(node.endpoint.cancel(context(0)), Status::no_message);
        node.host.notify(0);
        const std::vector<Completion> done = collect(node, 2);
        EXPECT_EQ(done[0].status, Status::cancelled);
        EXPECT_EQ(done[0].operation, Operation::receive);
        EXPECT_TRUE(is_zero(first));
        EXPECT_TRUE(has_pattern(second, 1));
    };
    run_nodes({sender, receiver});
}

TEST(Matching, ACancelThatRacesWithArrivalLosesNothing) {
    constexpr std::size_t count = 60;
    const auto size_of_message = [](std::size_t i) { return assorted_sizes[i % 5]; };
    const auto sender = [&](Node& node) {
        for (std::size_t i = 0; i < count; ++i) node.send_pattern(1, size_of_message(i), i);
    };
    const auto receiver = [&](Node& node) {
        for (std::size_t i = 0; i < count;) {
            Buffer buffer(size_of_message(i));
            node.post_receive(buffer, {.context = context(i)});
            node.queue.wait(20us);
            const bool cancelled = node.endpoint.cancel(context(i)) == Status::ok;
            ASSERT_EQ(node.next().status, cancelled ? Status::cancelled : Status::ok);
            ASSERT_TRUE(cancelled ? is_zero(buffer) : has_pattern(buffer, i));
            if (!cancelled) ++i;
        }
    };
    run_nodes({sender, receiver});
}

Arrival await_claim(Node& node, const ReceiveOptions& options) {
    std::optional<Arrival> arrival;
    node.until([&] { return (arrival = node.endpoint.claim(options)).has_value(); });
    return *arrival;
}

TEST(Matching, PeekDescribesAMessageAndLeavesIt) {
    const auto sender = [](Node& node) {
        for (const std::size_t size : assorted_sizes)
            node.send_pattern(1, size, 1, {.tag = size, .data = 77});
    };
    const auto receiver = [](Node& node) {
        for (const std::size_t size : assorted_sizes) {
            // Nothing but peek() itself makes progress here.
            while (!node.endpoint.peek({.tag = size})) std::this_thread::sleep_for(100us);
            EXPECT_FALSE(node.endpoint.peek({.tag = 0}));
            EXPECT_FALSE(node.endpoint.peek({.tag = size, .from = peer(1)}));
            EXPECT_FALSE(node.endpoint.peek({}));
            const Arrival arrival = node.endpoint.peek({.tag = 0, .ignore = UINT64_MAX}).value();
            EXPECT_EQ(arrival.length, size);
            EXPECT_EQ(arrival.tag, size);
            EXPECT_EQ(arrival.data, 77U);
            EXPECT_EQ(arrival.peer, peer(0));
            node.receive_pattern(size, 1, {.tag = size});
        }
    };
    run_nodes({sender, receiver}, {.progress = Progress::manual});
}

TEST(Matching, AClaimedMessageGoesOnlyToItsClaimant) {
    const auto sender = [](Node& node) {
        for (const std::size_t size : assorted_sizes) {
            const Buffer first = pattern(size, 1);
            const Buffer second = pattern(size, 2);
            node.post_send(1, first, {.tag = 3});
            node.post_send(1, second, {.tag = 3});
            node.complete(2);
        }
    };
    const auto receiver = [](Node& node) {
        for (const std::size_t size : assorted_sizes) {
            const Arrival arrival = await_claim(node, {.tag = 3});
            ASSERT_EQ(arrival.length, size);
            node.receive_pattern(size, 2, {.tag = 3});
            Scattered buffer(size, 0);
            ASSERT_EQ(node.endpoint.receive(arrival.claim, buffer.sinks(), {.context = context(5)}),
                      Status::ok);
            const Completion completion = node.complete();
            EXPECT_EQ(completion.context, context(5));
            EXPECT_EQ(completion.tag, 3U);
            EXPECT_TRUE(completion.tagged);
            EXPECT_TRUE(buffer.holds(1));
        }
    };
    run_nodes({sender, receiver});
}

TEST(Matching, ADiscardedMessageSucceedsAtItsSender) {
    const auto sender = [](Node& node) {
        for (const std::size_t size : assorted_sizes) node.send_pattern(1, size, 1);
        node.send_pattern(1, small, 2);
    };
    const auto receiver = [](Node& node) {
        for (const std::size_t size : assorted_sizes) {
            const Arrival arrival = await_claim(node, {});
            EXPECT_EQ(arrival.length, size);
            EXPECT_EQ(node.endpoint.discard(arrival.claim), Status::ok);
        }
        node.receive_pattern(small, 2);
    };
    run_nodes({sender, receiver});
}

}  // namespace
}  // namespace braid::test
