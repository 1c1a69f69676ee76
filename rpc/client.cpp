#include "rpc/client.hpp"

#include <random>
#include <utility>

namespace braid::rpc {
namespace {

/// A small request reports only a failure, which may come after its call has ended. So its context is not a
/// pointer, but the call's id, shifted and made odd.
void* context_of_request(CallId id) {
    return reinterpret_cast<void*>(id << 1 | 1);
}

Status refusal_in(const Completion& reply) {
    const auto status = static_cast<Status>(reply.data);
    const bool is_known = status == Status::again || status == Status::unsupported ||
                          status == Status::too_large || status == Status::out_of_memory ||
                          status == Status::peer_cancelled;
    return is_known ? status : Status::protocol_error;
}

}  // namespace

Client::Call* Client::find(CallId id) {
    const std::size_t slot = id % max_calls;
    Call* call = slot < calls_.size() ? &calls_[slot] : nullptr;
    return call != nullptr && call->id == id && (call->is_sending || call->is_receiving) ? call : nullptr;
}

/// Sets `next_`. False if there are too many calls, or memory ran out.
bool Client::reserve() try {
    if (free_.empty()) {
        if (calls_.size() == max_calls) return false;
        if (free_.capacity() <= calls_.size()) free_.reserve(2 * calls_.size() + 1);
        // A large reply is known by its id alone, so ids start at random and no stray message has one.
        const CallId id = call_in(std::random_device()() * max_calls + calls_.size());
        Call& call = calls_.emplace_back();
        call.kind = Context::Kind::call;
        call.id = id;
        free_.push_back(&call);
    }
    free_.back()->reply.buffer = buffers_.take(max_small_size);
    next_ = free_.back();
    free_.pop_back();
    return true;
} catch (const std::exception&) {
    return false;
}

// The request leaves first, and the rest is done while it travels.
Status Client::call(PeerId server, Method method, ConstBytes request, Deadline deadline,
                    Node::Callback& callback) {
    if (!callback) return Status::invalid_argument;
    if (next_ == nullptr && !reserve())
        return calls_.size() == max_calls ? Status::again : Status::out_of_memory;
    Call& call = *next_;
    const CallId id = call_in(call.id + max_calls);
    const bool is_small = request.size() <= max_small_size;
    const PostOptions options{.tag = is_small ? std::nullopt : std::optional(large_request_tag),
                              .data = request_data(method, id),
                              .context = context_of_request(id),
                              .copy = is_small,
                              .quiet = is_small,
                              .deadline = deadline};
    if (const Status status = endpoint_.send(server, request, options); status != Status::ok) return status;

    next_ = nullptr;
    reserve();
    call.id = id;
    call.deadline = deadline;
    call.callback = std::move(callback);
    call.reply.status = Status::ok;
    call.reply.may_have_run = true;
    call.is_sending = !is_small;
    call.is_receiving = call.awaits_small = true;
    const ReceiveOptions wanted{.tag = id, .from = server, .context = &call, .deadline = deadline};
    if (const Status status = endpoint_.receive(call.reply.buffer->bytes, wanted); status != Status::ok) {
        endpoint_.abort(options.context);
        call.awaits_small = false;
        fail_later(call, status);
    }
    return Status::ok;
}

void Client::on_request_sent(const Completion& completion) {
    Call* call = find(reinterpret_cast<std::uintptr_t>(completion.context) >> 1);
    if (call == nullptr) return;
    call->is_sending = false;
    // The server may have replied, though its ack was lost.
    if (completion.status != Status::ok && !completion.may_have_arrived) {
        call->reply.status = completion.status;
        call->reply.may_have_run = false;
        if (call->is_receiving) endpoint_.cancel(call);
    }
    finish_if_over(*call);
}

void Client::on_received(const Completion& completion) {
    Call& call = static_cast<Call&>(*static_cast<Context*>(completion.context));
    if (completion.operation == Operation::receive) {
        call.awaits_small = false;
        if (call.arrival) return receive_announced(call);
        if (completion.status != Status::ok) return fail_later(call, completion.status);
        call.reply.buffer->bytes = call.reply.buffer->bytes.first(completion.length);
        if (completion.has_data) {
            call.reply.status = refusal_in(completion);
            call.reply.may_have_run =
                call.reply.status == Status::peer_cancelled || call.reply.status == Status::protocol_error;
        }
    }
    call.is_receiving = false;
    finish_if_over(call);
}

/// If a small request has failed, its completion is already queued, and tells whether the request had left.
/// To handle that first, the call ends at a marker completion that is queued behind it.
void Client::fail_later(Call& call, Status status) {
    if (call.reply.status == Status::ok) call.reply.status = status;
    const Completion last{.context = &call, .operation = Operation::release};
    if (queue_.push(last) != Status::ok) on_received(last);
}

void Client::on_arrival(const Completion& arrival) {
    Call* call = find(call_in(arrival.tag));
    if (call != nullptr && call->awaits_small && !call->arrival) {
        call->arrival = arrival;
        endpoint_.cancel(call);  // It may have failed already, and then the reply still came first.
    } else {
        endpoint_.discard(arrival.claim());
    }
}

void Client::receive_announced(Call& call) {
    const Completion arrival = *std::exchange(call.arrival, std::nullopt);
    Status status = Status::too_large;
    try {
        if (arrival.length <= max_size_) {
            call.reply.buffer = buffers_.take(arrival.length);
            status = endpoint_.receive(arrival.claim(), call.reply.buffer->bytes,
                                       {.context = &call, .deadline = call.deadline});
        }
    } catch (const std::bad_alloc&) {
        status = Status::out_of_memory;
    }
    if (status == Status::ok) return;
    endpoint_.discard(arrival.claim());
    fail_later(call, status);
}

void Client::finish_if_over(Call& call) {
    if (call.is_sending || call.is_receiving) return;
    if (call.reply.status != Status::ok) call.reply.buffer.reset();
    try {
        call.callback(std::move(call.reply));
    } catch (...) {
        release(call);
        throw;
    }
    release(call);
}

void Client::release(Call& call) {
    call.callback = nullptr;
    free_.push_back(&call);
}

}  // namespace braid::rpc
