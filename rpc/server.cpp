// While the endpoint has a buffer, the operation's context owns it. Each operation ends with its completion.

#include "rpc/server.hpp"

#include <algorithm>
#include <string>

#include "rpc/core.hpp"

namespace braid::rpc {

constexpr std::size_t posted_receives = 64;

void Server::handle(Method method, Node::Handler handler) {
    handlers_.resize(std::max<std::size_t>(handlers_.size(), method + 1));
    if (!handler || handlers_[method] != nullptr) {
        throw Error(Status::invalid_argument,
                    "method " + std::to_string(method) + " needs one handler, and takes no second");
    }
    handlers_[method] = std::make_unique<Node::Handler>(std::move(handler));
    wanted_ = posted_receives;
    post_receives();
}

// If memory runs out, fewer receives are posted, and requests are reported as arrivals instead.
void Server::post_more() try {
    for (; posted_ < wanted_; ++posted_) {
        OwnedBuffer buffer = buffers_.take(max_small_size);
        buffer->kind = Context::Kind::small_request;
        if (endpoint_.receive(buffer->bytes, {.context = buffer.get()}) != Status::ok) return;
        std::ignore = buffer.release();
    }
} catch (const std::bad_alloc&) {
    return;
}

inline Status Server::admit(const Completion& request) const {
    const Method method = method_in(request.data);
    if (method >= handlers_.size() || handlers_[method] == nullptr) return Status::unsupported;
    if (request.length > max_size_ || request.status == Status::truncated) return Status::too_large;
    if (under_way_.empty()) return Status::ok;
    const auto found = under_way_.find(request.peer);
    return found != under_way_.end() && found->second > max_size_ ? Status::again : Status::ok;
}

void Server::on_arrival(const Completion& arrival) {
    Status status = arrival.has_data ? admit(arrival) : Status::protocol_error;
    if (status == Status::ok) status = receive_announced(arrival);
    if (status == Status::ok) return;
    endpoint_.discard(arrival.claim());
    if (arrival.has_data) refuse(arrival.peer, call_in(arrival.data), status);
}

Status Server::receive_announced(const Completion& arrival) try {
    OwnedBuffer buffer = buffers_.take(arrival.length);
    buffer->kind = Context::Kind::announced_request;
    buffer->peer = arrival.peer;
    under_way_[arrival.peer] += arrival.length;
    const Status status = endpoint_.receive(arrival.claim(), buffer->bytes, {.context = buffer.get()});
    if (status == Status::ok) {
        std::ignore = buffer.release();
    } else {
        release(arrival.peer, arrival.length);
    }
    return status;
} catch (const std::bad_alloc&) {
    return Status::out_of_memory;
}

void Server::release(PeerId peer, std::size_t size) {
    const auto found = under_way_.find(peer);
    if (found == under_way_.end()) return;
    found->second -= size;
    if (found->second == 0) under_way_.erase(found);
}

void Server::on_request(const Completion& completion) {
    OwnedBuffer buffer(static_cast<Buffer*>(static_cast<Context*>(completion.context)));
    const bool is_admitted = buffer->kind == Context::Kind::announced_request;
    if (is_admitted) {
        release(buffer->peer, buffer->bytes.size());
    } else {
        --posted_;
    }
    const bool has_come = completion.status == Status::ok || completion.status == Status::truncated;
    if (!has_come || !completion.has_data || *buffer->core == nullptr) return;
    if (const Status status = is_admitted ? Status::ok : admit(completion); status != Status::ok)
        return refuse(completion.peer, call_in(completion.data), status);

    buffer->bytes = buffer->bytes.first(completion.length);
    buffer->peer = completion.peer;
    if (!is_accepted(completion.peer)) buffer->address = peers_.lookup(completion.peer);
    buffer->call = call_in(completion.data);
    buffer->owes_reply = true;
    (*handlers_[method_in(completion.data)])(Core::make_request(std::move(buffer)));
}

Status Server::reply(Buffer& request, ConstBytes answer, std::shared_ptr<const void>& owner) noexcept {
    if (!knows_client(request)) return Status::unknown_peer;
    const Status status = answer.size() <= max_small_size
                              ? send(request.peer, answer, {.tag = request.call, .copy = true, .quiet = true})
                              : send_large(request, answer, std::move(owner));
    request.owes_reply = status != Status::ok;
    return status;
}

Status Server::send_large(const Buffer& request, ConstBytes answer, std::shared_ptr<const void> owner) try {
    if (owner == nullptr) {
        const auto copy = std::make_shared<std::vector<std::byte>>(answer.begin(), answer.end());
        answer = *copy;
        owner = copy;
    }
    auto reply = std::make_unique<LargeReply>(
        LargeReply{{Context::Kind::large_reply}, std::move(owner), request.peer, answer.size()});
    under_way_[request.peer] += answer.size();
    const Status status =
        send(request.peer, answer, {.tag = large_reply_bit | request.call, .context = reply.get()});
    if (status == Status::ok) {
        std::ignore = reply.release();
    } else {
        release(request.peer, answer.size());
    }
    return status;
} catch (const std::bad_alloc&) {
    return Status::out_of_memory;
}

void Server::on_reply_sent(const Completion& completion) {
    const std::unique_ptr<LargeReply> reply(
        static_cast<LargeReply*>(static_cast<Context*>(completion.context)));
    release(reply->peer, reply->size);
}

// If this cannot be sent either, the call ends at its deadline.
void Server::refuse(PeerId peer, CallId call, Status status) noexcept {
    send(peer, {}, {.tag = call, .data = static_cast<std::uint64_t>(status), .copy = true, .quiet = true});
}

// A client that takes no replies could fill the transmit queue. So when it is full, abort the peer with the
// most pending operations.
Status Server::evict_and_send(PeerId to, ConstBytes bytes, const PostOptions& options) noexcept try {
    const std::vector<PeerStatistics> all = endpoint_.peer_statistics();
    const PeerId busiest = std::ranges::max_element(all, {}, &PeerStatistics::pending_operations)->id;
    endpoint_.abort(busiest);
    return endpoint_.send(to, bytes, options);
} catch (const std::bad_alloc&) {
    return Status::out_of_memory;
}

}  // namespace braid::rpc
