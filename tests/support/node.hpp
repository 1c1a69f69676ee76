// A host's Braid objects, with helpers that wait. Each helper fails the test after patience().
#pragma once

#include <functional>
#include <iosfwd>

#include <braid/braid.hpp>

#include "tests/support/hosts.hpp"
#include "tests/support/pattern.hpp"

namespace braid {

/// For GoogleTest's messages.
std::ostream& operator<<(std::ostream& out, Status status);
std::ostream& operator<<(std::ostream& out, const Address& address);

}  // namespace braid

namespace braid::test {

/// In a Node's table, each host's endpoint has the host's index.
constexpr PeerId peer(int host) {
    return static_cast<PeerId>(host);
}

class Node {
public:
    /// Every host of the test must make one: they exchange addresses.
    explicit Node(Host& owner, const EndpointOptions& options = {}, Domain its_domain = Domain(),
                  Where where = Where::current());
    Node(const Node&) = delete;
    Node& operator=(const Node&) = delete;
    ~Node();

    /// Keeps the domain moving during the host's out-of-band waits, as Progress::manual needs.
    void poll_while_waiting();

    /// The next completion, whatever its status.
    Completion next(Where where = Where::current());
    /// Takes so many completions, each of which must be a success, and returns the last.
    Completion complete(std::size_t count = 1, Where where = Where::current());
    /// Polls for a moment, and expects no completion.
    void expect_silence(Where where = Where::current());

    /// Repeats a post while it is refused with Status::again; it must be accepted in the end.
    void post(const std::function<Status()>& attempt, Where where = Where::current());
    /// Polls until the condition holds.
    void until(const std::function<bool()>& condition, Where where = Where::current());

    /// These post, and do not wait for the completion.
    void post_send(int to, ConstBytes message, const PostOptions& options = {},
                   Where where = Where::current());
    void post_receive(Bytes buffer, const ReceiveOptions& options = {}, Where where = Where::current());

    /// These move pattern(size, seed) and wait for success. No other completion may come first.
    Completion send_pattern(int to, std::size_t size, std::uint64_t seed, const PostOptions& options = {},
                            Where where = Where::current());
    Completion receive_pattern(std::size_t size, std::uint64_t seed, const ReceiveOptions& options = {},
                               Where where = Where::current());

    Host& host;
    Domain domain;
    AddressTable table;
    CompletionQueue queue;
    Endpoint endpoint;
    std::vector<Address> addresses;  ///< By host.
};

}  // namespace braid::test
