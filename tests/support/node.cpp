#include "tests/support/node.hpp"

#include <ostream>
#include <thread>

namespace braid {

std::ostream& operator<<(std::ostream& out, Status status) {
    return out << "status " << static_cast<int>(status) << " (" << describe(status) << ")";
}

std::ostream& operator<<(std::ostream& out, const Address& address) {
    return out << address.to_string();
}

}  // namespace braid

namespace braid::test {

using namespace std::chrono_literals;

Node::Node(Host& owner, const EndpointOptions& options, Domain its_domain, Where where)
    : host(owner),
      domain(std::move(its_domain)),
      table(domain),
      queue(domain),
      endpoint(table, queue, options),
      addresses(host.exchange(endpoint.address(), where)) {
    for (const Address& address : addresses) table.insert(address);
}

Node::~Node() {
    host.while_waiting(nullptr);
}

void Node::poll_while_waiting() {
    host.while_waiting([this] { domain.poll(); });
}

Completion Node::next(Where where) {
    host.mark(where);
    const Completion completion = queue.next(patience());
    if (completion.status == Status::timed_out) {
        GTEST_FAIL_AT(where.file_name(), where.line()) << "no completion came";
    }
    return completion;
}

Completion Node::complete(std::size_t count, Where where) {
    Completion completion;
    for (std::size_t taken = 0; taken < count; ++taken) {
        completion = next(where);
        if (completion.status != Status::ok) {
            GTEST_FAIL_AT(where.file_name(), where.line())
                << "completion " << taken + 1 << " of " << count << " has " << completion.status;
        }
    }
    return completion;
}

void Node::expect_silence(Where where) {
    host.mark(where);
    const Completion completion = queue.next(10ms);
    if (completion.status != Status::timed_out) {
        ADD_FAILURE_AT(where.file_name(), where.line())
            << "a completion that nobody expected: operation " << static_cast<int>(completion.operation)
            << ", context " << completion.context << ", " << completion.status;
    }
}

void Node::post(const std::function<Status()>& attempt, Where where) {
    Status status = attempt();
    if (status == Status::again) until([&] { return (status = attempt()) != Status::again; }, where);
    if (status != Status::ok) GTEST_FAIL_AT(where.file_name(), where.line()) << "refused with " << status;
}

void Node::until(const std::function<bool()>& condition, Where where) {
    constexpr int eager_rounds = 20;
    host.mark(where);
    const Clock::time_point deadline = Clock::now() + patience();
    for (int round = 0; !condition(); ++round) {
        if (Clock::now() > deadline) GTEST_FAIL_AT(where.file_name(), where.line()) << "it never happened";
        if (round >= eager_rounds) std::this_thread::sleep_for(50us);
        domain.poll();
    }
}

void Node::post_send(int to, ConstBytes message, const PostOptions& options, Where where) {
    post([&] { return endpoint.send(peer(to), message, options); }, where);
}

void Node::post_receive(Bytes buffer, const ReceiveOptions& options, Where where) {
    post([&] { return endpoint.receive(buffer, options); }, where);
}

Completion Node::send_pattern(int to, std::size_t size, std::uint64_t seed, const PostOptions& options,
                              Where where) {
    const Buffer message = pattern(size, seed);
    post_send(to, message, options, where);
    const Completion completion = complete(1, where);
    if (completion.operation != Operation::send) {
        GTEST_FAIL_AT(where.file_name(), where.line()) << "another completion came before that of the send";
    }
    return completion;
}

Completion Node::receive_pattern(std::size_t size, std::uint64_t seed, const ReceiveOptions& options,
                                 Where where) {
    constexpr std::size_t spare = 16;
    Buffer buffer(size + spare);
    post_receive(buffer, options, where);
    const Completion completion = complete(1, where);
    const testing::ScopedTrace trace(where.file_name(), static_cast<int>(where.line()), size);
    EXPECT_EQ(completion.operation, Operation::receive);
    EXPECT_EQ(completion.length, size);
    EXPECT_TRUE(has_pattern(Bytes(buffer).first(size), seed));
    EXPECT_TRUE(is_zero(Bytes(buffer).last(spare)));
    return completion;
}

}  // namespace braid::test
