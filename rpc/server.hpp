#pragma once

#include <unordered_map>

#include "rpc/buffers.hpp"

namespace braid::rpc {

/// The calls that a node serves.
class Server {
public:
    Server(const AddressTable& peers, Endpoint& endpoint, Buffers& buffers, std::size_t max_size)
        : peers_(peers), endpoint_(endpoint), buffers_(buffers), max_size_(max_size) {}

    /// Throws Error.
    void handle(Method method, Node::Handler handler);

    /// Replaces the receives that small requests have used.
    void post_receives() {
        if (posted_ < wanted_) post_more();
    }

    void on_request(const Completion& completion);
    void on_arrival(const Completion& arrival);
    void on_reply_sent(const Completion& completion);

    /// Whether the request's peer id still names its client.
    bool knows_client(const Buffer& request) const {
        return is_accepted(request.peer) || peers_.lookup(request.peer) == request.address;
    }
    Status reply(Buffer& request, ConstBytes answer, std::shared_ptr<const void>& owner) noexcept;
    void refuse(PeerId peer, CallId call, Status status) noexcept;

private:
    struct LargeReply : Context {
        std::shared_ptr<const void> owner;
        PeerId peer = any_peer;
        std::size_t size = 0;
    };

    void post_more();
    Status admit(const Completion& request) const;
    Status receive_announced(const Completion& arrival);
    Status send_large(const Buffer& request, ConstBytes answer, std::shared_ptr<const void> owner);
    Status send(PeerId to, ConstBytes bytes, const PostOptions& options) noexcept {
        const Status status = endpoint_.send(to, bytes, options);
        return status != Status::again ? status : evict_and_send(to, bytes, options);
    }
    Status evict_and_send(PeerId to, ConstBytes bytes, const PostOptions& options) noexcept;
    void release(PeerId peer, std::size_t size);

    const AddressTable& peers_;
    Endpoint& endpoint_;
    Buffers& buffers_;
    std::size_t max_size_;
    std::vector<std::unique_ptr<Node::Handler>> handlers_;  ///< By method. One may add another as it runs.
    std::size_t posted_ = 0;
    std::size_t wanted_ = 0;
    std::unordered_map<PeerId, std::size_t> under_way_;  ///< Bytes of announced requests and large replies.
};

}  // namespace braid::rpc
