// Remote procedure calls, on the rest of the API. examples/kv_server.cpp and kv_client.cpp use it.
#pragma once

#include <coroutine>
#include <exception>
#include <functional>
#include <memory>
#include <optional>

#include <braid/braid.hpp>

namespace braid::rpc {

using Method = std::uint16_t;

// The state behind the handles.
class Core;
struct Buffer;
struct BRAID_API Recycle {
    void operator()(Buffer* buffer) const noexcept;
};
using OwnedBuffer = std::unique_ptr<Buffer, Recycle>;

/// The bytes of a request or a reply: a span, or one small value as for Endpoint::send().
struct Payload : ConstBytes {
    Payload() noexcept = default;
    Payload(const std::convertible_to<ConstBytes> auto& bytes) noexcept : ConstBytes(bytes) {}
    template <PlainValue Value>
        requires(sizeof(Value) <= max_inject_size)
    Payload(const Value& value) noexcept : ConstBytes(std::as_bytes(std::span(std::addressof(value), 1))) {}
};

/// A call, at its server. Move it away to reply later. If it is destroyed unanswered, the call fails with
/// Status::peer_cancelled.
class BRAID_API Request {
public:
    ConstBytes bytes() const noexcept;
    PeerId peer() const noexcept;

    /// Copies the answer, unless `owner` keeps it alive. With a status other than ok, nothing was done.
    Status reply(Payload answer = {}, std::shared_ptr<const void> owner = {}) noexcept;

private:
    friend class Core;
    explicit Request(OwnedBuffer buffer) noexcept : buffer_(std::move(buffer)) {}

    OwnedBuffer buffer_;
};

/// The end of a call.
struct BRAID_API Reply {
    Status status = Status::ok;
    /// With a failure: the handler may have run, or may yet. If false, a retry is safe for any method.
    bool may_have_run = false;
    OwnedBuffer buffer{};

    ConstBytes bytes() const noexcept;
};

struct Options {
    // As in EndpointOptions.
    std::optional<Address> listen{};
    bool share_port = false;
    /// The largest request or reply that it takes. A client that has more than this in large requests and
    /// replies under way gets Status::again for its further calls.
    std::size_t max_size = std::size_t{256} << 20;
};

/// Makes calls and serves them, through an endpoint of its own. One thread at a time uses it, with its
/// requests and replies. Handlers and callbacks run inside poll() and wait(), which pass on what they throw.
class BRAID_API Node {
public:
    using Handler = std::function<void(Request)>;
    using Callback = std::function<void(Reply)>;

    /// Throws Error.
    explicit Node(Domain& domain, const Options& options = {});
    Node(const Node&) = delete;
    Node& operator=(const Node&) = delete;
    /// Drops the calls under way, without their callbacks. If coroutines await some, call close() first.
    ~Node();

    Address address() const noexcept;
    /// Insert servers here. Clients are accepted automatically.
    AddressTable& peers() noexcept;
    /// To sleep on in a loop of your own, or to interrupt wait(). Take no completion from it.
    CompletionQueue& queue() noexcept;
    Statistics statistics() const;

    /// Once for each method. A call of any other fails with Status::unsupported. Throws Error.
    void handle(Method method, Handler handler);

    /// It is told of each connection that ends, and why, so that state for a client can be freed.
    void on_peer_left(std::function<void(PeerId, Status)> observer) noexcept;
    /// Ends the calls to and from that peer with Status::cancelled, and the connection.
    Status abort(PeerId peer) noexcept;

    /// With Status::ok, the callback runs once, by the deadline. A request above max_inject_size is Braid's
    /// until then; a smaller one is copied.
    [[nodiscard]] Status call(PeerId server, Method method, Payload request, Deadline deadline,
                              Callback callback) noexcept;

    /// A call that starts when it is awaited: by co_await, or by get().
    struct [[nodiscard]] Awaitable {
        Node& node;
        PeerId server;
        Method method;
        ConstBytes request;
        Deadline deadline;
        Reply reply{};

        static bool await_ready() noexcept { return false; }
        bool await_suspend(std::coroutine_handle<> caller) noexcept {
            reply.status = node.call(server, method, request, deadline, [this, caller](Reply result) {
                reply = std::move(result);
                caller.resume();
            });
            return reply.status == Status::ok;
        }
        Reply await_resume() noexcept { return std::move(reply); }

        /// Blocks, and serves other calls meanwhile.
        BRAID_API Reply get() const;
    };
    Awaitable call(PeerId server, Method method, Payload request, Deadline deadline) noexcept {
        return {*this, server, method, request, deadline};
    }

    /// Runs the handlers and callbacks that are due. Returns whether anything happened. Never blocks.
    bool poll();
    /// Sleeps until there is something to do, and does it: ok, timed_out, interrupted or closed.
    Status wait(Deadline deadline = {});

    /// Delivers the replies that were given, as Endpoint::close() does, and ends each call with its callback.
    void close();

private:
    std::unique_ptr<Core> core_;
};

/// The return type of a coroutine that starts at once, and that nobody awaits. As with std::thread, an
/// exception must not leave it.
struct Task {
    struct promise_type {  // NOLINT(readability-identifier-naming): the language fixes the name
        static Task get_return_object() noexcept { return {}; }
        static std::suspend_never initial_suspend() noexcept { return {}; }
        static std::suspend_never final_suspend() noexcept { return {}; }
        static void return_void() noexcept {}
        static void unhandled_exception() noexcept { std::terminate(); }
    };
};

}  // namespace braid::rpc
