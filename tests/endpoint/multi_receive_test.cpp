// Many messages into one buffer, which comes back exactly once.
#include <algorithm>

#include "tests/endpoint/scene.hpp"

namespace braid::test {
namespace {

/// Sends the messages once host 1 says so, each with its number as remote data and as seed.
Role sender_of(const std::vector<std::size_t>& sizes) {
    return [sizes](Node& node) {
        std::vector<Buffer> messages;
        node.host.await(1);
        for (std::size_t i = 0; i < sizes.size(); ++i) {
            node.post_send(1, messages.emplace_back(pattern(sizes[i], i)), {.data = i});
        }
        node.complete(sizes.size());
    };
}

/// Takes completions up to the one that releases the last of so many buffers.
std::vector<Completion> await_release(Node& node, int buffers) {
    std::vector<Completion> all;
    while (buffers > 0) buffers -= all.emplace_back(node.complete()).released ? 1 : 0;
    return all;
}

/// The numbers of the messages in the buffer, by those completions up to its release that are its own.
std::vector<std::size_t> numbers_in(Bytes buffer, const std::vector<Completion>& completions) {
    std::vector<Completion> messages;
    for (const Completion& completion : completions) {
        if (completion.context != buffer.data()) continue;
        if (completion.operation == Operation::receive) messages.push_back(completion);
        if (completion.released) break;
    }
    std::ranges::sort(messages, {}, &Completion::data);
    std::vector<std::size_t> numbers;
    const std::byte* free = buffer.data();
    for (const Completion& message : messages) {
        EXPECT_GE(message.buffer, free);
        free = message.buffer + message.length;
        EXPECT_LE(free, buffer.data() + buffer.size());
        EXPECT_TRUE(has_pattern({message.buffer, message.length}, message.data));
        numbers.push_back(message.data);
    }
    return numbers;
}

std::vector<std::size_t> drain(Node& node, Bytes buffer) {
    const std::vector<Completion> completions = await_release(node, 1);
    for (const Completion& completion : completions) EXPECT_EQ(completion.context, buffer.data());
    return numbers_in(buffer, completions);
}

void post_buffer(Node& node, Bytes buffer, std::size_t min_free) {
    ASSERT_EQ(node.endpoint.receive_many(buffer, min_free, {.context = buffer.data()}), Status::ok);
}

using Numbers = std::vector<std::size_t>;

TEST(MultiReceive, TheBufferComesBackWhenLittleIsLeft) {
    for (const bool receive_first : {true, false}) {
        const auto receiver = [&](Node& node) {
            Buffer buffer(1024);
            if (receive_first) post_buffer(node, buffer, 300);
            node.host.notify(0);
            if (!receive_first) {
                await_unexpected(node, 4);
                post_buffer(node, buffer, 300);
            }
            EXPECT_EQ(drain(node, buffer), (Numbers{0, 1, 2}));
            node.receive_pattern(8, 3);
        };
        run_nodes({sender_of({256, 256, 256, 8}), receiver});
    }
}

TEST(MultiReceive, AMessageThatDoesNotFitGoesToTheNextBuffer) {
    const auto receiver = [](Node& node) {
        Buffer first(1024);
        Buffer second(1024);
        post_buffer(node, first, 8);
        post_buffer(node, second, 8);
        node.host.notify(0);
        const std::vector<Completion> completions = await_release(node, 2);
        EXPECT_EQ(numbers_in(first, completions), (Numbers{0}));
        EXPECT_EQ(numbers_in(second, completions), (Numbers{1, 2}));
    };
    run_nodes({sender_of({512, 768, 256}), receiver});
}

TEST(MultiReceive, TheReleaseWaitsForALargeMessageStillUnderWay) {
    const auto receiver = [](Node& node) {
        Buffer buffer(2 * mib + 128);
        post_buffer(node, buffer, 1);
        node.host.notify(0);
        EXPECT_EQ(drain(node, buffer), (Numbers{0, 1, 2, 3}));
    };
    run_nodes({sender_of({mib, 64, mib, 64}), receiver});
}

TEST(MultiReceive, AStreamPassesThroughOneBufferAfterAnother) {
    Numbers sizes;
    for (std::size_t i = 0; i < 500; ++i) sizes.push_back(i * 37 % 3000);
    sizes.push_back(16 * kib);  // Fills the last buffer by itself.
    const auto receiver = [&](Node& node) {
        node.host.notify(0);
        Buffer buffer(16 * kib);
        for (std::size_t next = 0; next < sizes.size();) {
            post_buffer(node, buffer, 64);
            for (const std::size_t number : drain(node, buffer)) ASSERT_EQ(number, next++);
        }
    };
    run_nodes({sender_of(sizes), receiver});
}

TEST(MultiReceive, AMessageLargerThanTheWholeBufferIsTruncated) {
    const auto receiver = [](Node& node) {
        Buffer buffer(1024);
        post_buffer(node, buffer, 8);
        node.host.notify(0);
        const Completion completion = node.next();
        EXPECT_EQ(completion.status, Status::truncated);
        EXPECT_EQ(completion.cut_off, 3000 - buffer.size());
        EXPECT_TRUE(has_pattern(buffer, 0));
        EXPECT_TRUE(completion.released || node.complete().released);
    };
    run_nodes({sender_of({3000}), receiver});
}

TEST(MultiReceive, CancelReleasesABufferInUse) {
    const auto receiver = [](Node& node) {
        Buffer buffer(1024);
        post_buffer(node, buffer, 8);
        node.host.notify(0);
        EXPECT_FALSE(node.complete().released);
        EXPECT_EQ(node.endpoint.cancel(buffer.data()), Status::ok);
        const Completion completion = node.next();
        EXPECT_EQ(completion.status, Status::cancelled);
        EXPECT_TRUE(completion.released);
    };
    run_nodes({sender_of({64}), receiver});
}

}  // namespace
}  // namespace braid::test
