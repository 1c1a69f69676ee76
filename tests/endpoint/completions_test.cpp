// Queues and counters report each operation once.
#include <array>

#include "tests/endpoint/scene.hpp"

namespace braid::test {
namespace {

using Value = Counter::Value;

TEST(Completions, AQueueThatIsNotReadCannotOverrun) {
    constexpr std::size_t count = 20'000;
    const auto expect_all_in_order = [](Node& node) {
        std::array<Completion, 100> batch;
        for (std::size_t next = 0; next < count;) {
            ASSERT_EQ(node.queue.poll(batch), batch.size());
            for (const Completion& completion : batch) ASSERT_EQ(number_of(completion), next++);
        }
    };
    const auto sender = [&](Node& node) {
        for (std::size_t i = 0; i < count; ++i) node.post_send(1, {}, {.context = context(i)});
        ASSERT_EQ(node.endpoint.flush(patience()), Status::ok);
        for (const Completion& sent : collect(node, count)) ASSERT_EQ(sent.status, Status::ok);
    };
    const auto receiver = [&](Node& node) {
        for (std::size_t i = 0; i < count; ++i) node.post_receive({}, {.context = context(i)});
        node.until([&] { return node.endpoint.statistics().pending_operations == 0; });
        expect_all_in_order(node);
    };
    run_nodes({sender, receiver});
}

TEST(Completions, FailuresCanBeTakenApartWithoutLosingTheirPlace) {
    run_nodes(1, [](Node& node) {
        ASSERT_EQ(node.queue.push({.context = context(0)}), Status::ok);
        node.post_receive({}, {.context = context(1)});
        ASSERT_EQ(node.endpoint.cancel(context(1)), Status::ok);
        ASSERT_EQ(node.queue.push({.context = context(2)}), Status::ok);

        std::array<Completion, 8> batch;
        EXPECT_EQ(node.queue.poll_until_failure(batch).count, 1U);
        EXPECT_EQ(number_of(batch[0]), 0U);
        const CompletionQueue::Batch stopped = node.queue.poll_until_failure(batch);
        EXPECT_EQ(stopped.count, 0U);
        EXPECT_TRUE(stopped.failure_is_next);
        EXPECT_EQ(number_of(node.queue.take_failure().value().completion), 1U);
        EXPECT_EQ(node.queue.poll({}), 0U);
        EXPECT_EQ(node.queue.poll(batch), 1U);
        EXPECT_EQ(number_of(batch[0]), 2U);
    });
}

TEST(Completions, ReceivesCanHaveAQueueOfTheirOwn) {
    run_hosts(2, [](Host& host) {
        const int other = 1 - host.index();
        Domain domain;
        CompletionQueue receives(domain);
        Node node(host, {.receive_queue = &receives}, std::move(domain));
        Buffer memory(small);
        const MemoryRegion region = expose(node.domain, memory);
        node.post_receive({});
        host.barrier();
        node.send_pattern(other, 0, 0);
        EXPECT_EQ(receives.next(patience()).operation, Operation::receive);
        host.barrier();
        node.post([&] { return node.endpoint.write(peer(other), ConstBytes(), at(0), {.data = 1}); });
        EXPECT_EQ(node.complete().operation, Operation::write);
        EXPECT_EQ(receives.next(patience()).operation, Operation::remote_write);
        node.expect_silence();
        host.barrier();
    });
}

struct Counters {
    explicit Counters(Domain& domain)
        : send(domain),
          receive(domain),
          write(domain),
          read(domain),
          remote_write(domain),
          remote_read(domain) {}

    EndpointOptions options() {
        return {.counters = {&send, &receive, &write, &read, &remote_write, &remote_read}};
    }

    std::vector<std::uint64_t> successes() {
        std::vector<std::uint64_t> counts;
        for (Counter* counter : {&send, &receive, &write, &read, &remote_write, &remote_read}) {
            counts.push_back(counter->read().successes);
        }
        return counts;
    }

    Counter send, receive, write, read, remote_write, remote_read;
};

TEST(Completions, QuietOperationsAreCountedByKind) {
    const auto initiator = [](Host& host) {
        Domain domain;
        Counters counters(domain);
        Node node(host, counters.options(), std::move(domain));
        Buffer source(large);
        Buffer sink(large);
        const std::uint64_t one = 1;
        std::uint64_t old = 0;
        const Atomic add{.operand = bytes_of(one)};
        const Atomic fetch_add{.operand = bytes_of(one), .result = bytes_of(old)};
        const PostOptions quiet{.quiet = true};
        host.barrier();
        for (const std::size_t size : {small, large}) {
            node.post_send(1, Bytes(source).first(size), quiet);
            node.post([&] { return node.endpoint.write(peer(1), Bytes(source).first(size), at(0), quiet); });
            node.post([&] { return node.endpoint.read(peer(1), Bytes(sink).first(size), at(0), quiet); });
            node.post([&] { return node.endpoint.atomic(peer(1), add, at(0), quiet); });
            ASSERT_EQ(node.endpoint.flush(patience()), Status::ok);
        }
        node.post([&] { return node.endpoint.atomic(peer(1), fetch_add, at(0), quiet); });
        EXPECT_EQ(counters.read.wait(3, patience()), Status::ok);
        EXPECT_EQ(counters.successes(), (std::vector<std::uint64_t>{2, 0, 4, 3, 0, 0}));
        node.expect_silence();
        host.barrier();
    };
    const auto target = [](Host& host) {
        Domain domain;
        Counters counters(domain);
        Counter region_writes(domain);
        Node node(host, counters.options(), std::move(domain));
        Buffer memory(large);
        std::vector<Buffer> buffers(2, Buffer(large));
        MemoryRegion region = expose(node.domain, memory);
        region.count_writes(region_writes);
        for (Buffer& buffer : buffers) node.post_receive(buffer, {.quiet = true});
        host.barrier();
        EXPECT_EQ(counters.remote_read.wait(3, patience()), Status::ok);
        host.barrier();
        EXPECT_EQ(counters.successes(), (std::vector<std::uint64_t>{0, 2, 0, 0, 4, 3}));
        EXPECT_EQ(region_writes.read(), (Value{5, 0}));
        node.expect_silence();
    };
    run_hosts({initiator, target});
}

TEST(Completions, AQuietOperationThatFailsIsReportedAndEndsACounterWait) {
    run_hosts(2, [](Host& host) {
        Domain domain;
        Counter writes(domain);
        Node node(host, {.counters = {.write = &writes}}, std::move(domain));
        const Buffer source(small);
        const PostOptions quiet{.context = context(3), .quiet = true};
        node.post([&] { return node.endpoint.write(peer(1 - host.index()), source, at(0), quiet); });
        EXPECT_EQ(writes.wait(1, patience()), Status::operation_failed);
        EXPECT_EQ(writes.wait(1, 1ms), Status::timed_out);
        EXPECT_EQ(writes.read(), (Value{0, 1}));
        const Completion completion = node.next();
        EXPECT_EQ(completion.status, Status::bad_key);
        EXPECT_EQ(completion.context, context(3));
        host.barrier();
    });
}

TEST(Completions, ACounterCanBeSetAndAddedTo) {
    run_nodes(1, [](Node& node) {
        Counter counter(node.domain);
        EXPECT_EQ(counter.wait(0, 0s), Status::ok);
        counter.add({.successes = 5, .failures = 2});
        EXPECT_EQ(counter.read(), (Value{5, 2}));
        EXPECT_EQ(counter.wait(5, 0s), Status::ok);
        EXPECT_EQ(counter.wait(6, 0s), Status::timed_out);
        counter.set_successes(1);
        counter.set_failures(0);
        EXPECT_EQ(counter.read(), (Value{1, 0}));
    });
}

}  // namespace
}  // namespace braid::test
