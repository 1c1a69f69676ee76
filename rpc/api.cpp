#include <algorithm>
#include <utility>

#include "rpc/core.hpp"

namespace braid::rpc {

void Recycle::operator()(Buffer* buffer) const noexcept {
    std::unique_ptr<Buffer> owned(buffer);
    Core* core = *buffer->core;
    if (core == nullptr) return;
    if (std::exchange(buffer->owes_reply, false) && core->server.knows_client(*buffer))
        core->server.refuse(buffer->peer, buffer->call, Status::peer_cancelled);
    core->buffers.give_back(std::move(owned));
}

ConstBytes Request::bytes() const noexcept {
    return buffer_ != nullptr ? buffer_->bytes : Bytes{};
}

PeerId Request::peer() const noexcept {
    return buffer_ != nullptr ? buffer_->peer : any_peer;
}

Status Request::reply(Payload answer, std::shared_ptr<const void> owner) noexcept {
    if (buffer_ == nullptr || !buffer_->owes_reply) return Status::invalid_argument;
    Core* core = *buffer_->core;
    return core != nullptr ? core->server.reply(*buffer_, answer, owner) : Status::closed;
}

ConstBytes Reply::bytes() const noexcept {
    return buffer != nullptr ? buffer->bytes : Bytes{};
}

Node::Node(Domain& domain, const Options& options) : core_(std::make_unique<Core>(domain, options)) {}

Node::~Node() {
    core_->close(false);
}

Address Node::address() const noexcept {
    return core_->endpoint.address();
}

AddressTable& Node::peers() noexcept {
    return core_->peers;
}

CompletionQueue& Node::queue() noexcept {
    return core_->queue;
}

Statistics Node::statistics() const {
    return core_->endpoint.statistics();
}

void Node::handle(Method method, Handler handler) {
    core_->server.handle(method, std::move(handler));
}

void Node::on_peer_left(std::function<void(PeerId, Status)> observer) noexcept {
    core_->observer = std::move(observer);
}

Status Node::abort(PeerId peer) noexcept {
    return core_->endpoint.abort(peer);
}

Status Node::call(PeerId server, Method method, Payload request, Deadline deadline,
                  Callback callback) noexcept {
    return core_->client.call(server, method, request, deadline, callback);
}

// If a handler throws meanwhile, the call still uses the request's bytes. So rethrow only once the call has
// ended.
Reply Node::Awaitable::get() const {
    std::optional<Reply> result;
    const Status status =
        node.call(server, method, request, deadline, [&result](Reply ended) { result = std::move(ended); });
    if (status != Status::ok) return {status};
    std::exception_ptr thrown;
    bool is_interrupted = false;
    while (!result) {
        try {
            const Status waited = node.wait();
            if (waited == Status::closed && !result) return {Status::closed, true};
            is_interrupted |= waited == Status::interrupted;
        } catch (...) {
            if (thrown == nullptr) thrown = std::current_exception();
        }
    }
    if (is_interrupted) node.queue().interrupt();  // It was meant for the program's own wait().
    if (thrown != nullptr) std::rethrow_exception(thrown);
    return std::move(*result);
}

bool Node::poll() {
    return core_->poll();
}

Status Node::wait(Deadline deadline) {
    if (core_->is_closed()) return core_->poll() ? Status::ok : Status::closed;
    core_->server.post_receives();
    const Deadline::Time now = deadline.is_set() ? Deadline::Time::clock::now() : Deadline::Time{};
    const Timeout left = std::max(deadline.time(), now) - now;
    const Status status = core_->has_unhandled() ? Status::ok : core_->queue.wait(left);
    if (status == Status::ok) core_->poll();
    return status;
}

void Node::close() {
    core_->close(true);
}

}  // namespace braid::rpc
