// FI_PEEK, FI_CLAIM and FI_DISCARD: the tagged receives that look for a message that has arrived.
#include "ofi-shim/transfers.hpp"

namespace braid::ofi {
namespace {

/// What FI_PEEK | FI_CLAIM leaves in the caller's fi_context for the FI_CLAIM that follows.
struct Claimed {
    Claim claim;
    std::uint64_t length;
    std::uint64_t tag;
    PeerId peer;
};
static_assert(sizeof(Claimed) <= sizeof(fi_context));

/// The entry for a message that was looked at or discarded, and not received.
Completion peek_completion(const Arrival& arrival, void* context) noexcept {
    return {.context = context,
            .length = arrival.length,
            .tag = arrival.tag,
            .data = arrival.data.value_or(0),
            .peer = arrival.peer,
            .operation = Operation::receive,
            .tagged = true,
            .has_data = arrival.data.has_value()};
}

Completion miss_completion(const ReceiveOptions& options) noexcept {
    Completion miss = peek_completion({.tag = *options.tag}, options.context);
    miss.status = Status::no_message;
    return miss;
}

Completion claim_or_discard(braid::Endpoint& core, const ReceiveOptions& options,
                            std::uint64_t flags) noexcept {
    const std::optional<Arrival> arrival = core.claim(options);
    if (!arrival) return miss_completion(options);
    if ((flags & FI_DISCARD) != 0) {
        core.discard(arrival->claim);  // Right after a claim, it needs no memory.
    } else {
        *static_cast<Claimed*>(options.context) = {arrival->claim, arrival->length, arrival->tag,
                                                   arrival->peer};
    }
    return peek_completion(*arrival, options.context);
}

Status peek(Endpoint& endpoint, const ReceiveOptions& options, std::uint64_t flags) noexcept {
    if ((flags & (FI_CLAIM | FI_DISCARD)) == 0) {
        const std::optional<Arrival> arrival = endpoint.core->peek(options);
        return endpoint.complete_receive(arrival ? peek_completion(*arrival, options.context)
                                                 : miss_completion(options));
    }
    // The entry is reserved first, because a claim or a discard cannot be undone.
    if (!endpoint.bindings.receive_queue) return Status::invalid_argument;
    const Placed<braid::CompletionQueue>& queue = endpoint.bindings.receive_queue->core;
    const Status status = queue->reserve();
    if (status == Status::ok) queue->push_reserved(claim_or_discard(*endpoint.core, options, flags));
    return status;
}

Status discard_claimed(Endpoint& endpoint, void* context) noexcept {
    const Claimed claimed = *static_cast<Claimed*>(context);
    if (const Status status = endpoint.core->discard(claimed.claim); status != Status::ok) return status;
    return endpoint.complete_receive(
        peek_completion({.length = claimed.length, .tag = claimed.tag, .peer = claimed.peer}, context));
}

std::span<const Bytes> as_list(const Bytes& part) noexcept {
    return {&part, 1};
}

std::span<const Bytes> as_list(std::span<const Bytes> parts) noexcept {
    return parts;
}

ssize_t receive_claimed(Endpoint& endpoint, const fi_msg_tagged& message,
                        const ReceiveOptions& options) noexcept {
    const Claim claim = static_cast<Claimed*>(message.context)->claim;
    return post_parts<Bytes>(endpoint, message.msg_iov, message.iov_count, [&](auto& core, auto parts) {
        return core.receive(claim, as_list(parts), options);
    });
}

}  // namespace

Status complete_miss(Endpoint& endpoint, const ReceiveOptions& options) noexcept {
    return endpoint.complete_receive(miss_completion(options));
}

ssize_t peek_or_claim(Endpoint& endpoint, const fi_msg_tagged& message, const ReceiveOptions& options,
                      std::uint64_t flags) noexcept {
    if ((flags & FI_CLAIM) != 0 && message.context == nullptr) return endpoint.refuse(FI_EINVAL);
    if ((flags & FI_PEEK) != 0) return post(endpoint, [&](auto&) { return peek(endpoint, options, flags); });
    if ((flags & FI_CLAIM) == 0) return endpoint.refuse(FI_EBADFLAGS);
    if ((flags & FI_DISCARD) == 0) return receive_claimed(endpoint, message, options);
    return post(endpoint, [&](auto&) { return discard_claimed(endpoint, message.context); });
}

}  // namespace braid::ofi
