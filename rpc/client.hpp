#pragma once

#include <deque>

#include "rpc/buffers.hpp"

namespace braid::rpc {

/// The calls that a node makes. Each is a send and a receive with the same deadline, so the endpoint ends it
/// when that passes or the server fails.
class Client {
public:
    Client(Endpoint& endpoint, CompletionQueue& queue, Buffers& buffers, std::size_t max_size)
        : endpoint_(endpoint), queue_(queue), buffers_(buffers), max_size_(max_size) {}

    Status call(PeerId server, Method method, ConstBytes request, Deadline deadline,
                Node::Callback& callback);

    /// Whether the completion's context is that of a request's send.
    static bool is_request(const Completion& completion) {
        return (reinterpret_cast<std::uintptr_t>(completion.context) & 1) != 0;
    }
    void on_request_sent(const Completion& completion);
    void on_received(const Completion& completion);
    void on_arrival(const Completion& arrival);

private:
    struct Call : Context {
        CallId id = 0;
        Deadline deadline;
        Node::Callback callback;
        Reply reply;
        bool is_sending = false;  ///< A large request, which has a completion even if it succeeds.
        bool is_receiving = false;
        bool awaits_small = false;          ///< The completion of its first receive has not been handled.
        std::optional<Completion> arrival;  ///< A large reply that waits for that completion.
    };

    Call* find(CallId id);
    bool reserve();
    void release(Call& call);
    void receive_announced(Call& call);
    void fail_later(Call& call, Status status);
    void finish_if_over(Call& call);

    Endpoint& endpoint_;
    CompletionQueue& queue_;
    Buffers& buffers_;
    std::size_t max_size_;
    std::deque<Call> calls_;
    std::vector<Call*> free_;
    Call* next_ = nullptr;  ///< A free call that has its reply buffer, so that a request leaves at once.
};

}  // namespace braid::rpc
