// fi_msg(3) and fi_tagged(3).
#include <bit>

#include "ofi-shim/transfers.hpp"

namespace braid::ofi {
namespace {

[[gnu::always_inline]] inline ssize_t post_send(Endpoint& endpoint, const void* buffer, std::size_t length,
                                                fi_addr_t to, const PostOptions& options) noexcept {
    return post(endpoint, [&](auto& core) {
        return core.send(endpoint.destination(to), bytes_of(buffer, length), options);
    });
}

[[gnu::always_inline]] inline ssize_t post_gather(Endpoint& endpoint, const iovec* list, std::size_t count,
                                                  fi_addr_t to, const PostOptions& options) noexcept {
    return post_parts<ConstBytes>(endpoint, list, count, [&](auto& core, auto parts) {
        return core.send(endpoint.destination(to), parts, options);
    });
}

/// Only a counter shows when an injected message has ended, so without one its delivery is not tracked.
PostOptions injected_send(const Endpoint& endpoint, std::optional<std::uint64_t> data = {},
                          std::optional<std::uint64_t> tag = {}) noexcept {
    PostOptions options = inject_options(endpoint, data, tag);
    if (options.level == Level::delivery && !endpoint.may_count_sends()) options.level = Level::transmit;
    return options;
}

/// FI_COMPLETION, FI_INJECT and the three levels are adjacent bits, so their translation is a look-up.
constexpr int first_common_bit = std::countr_zero(FI_COMPLETION);
constexpr auto common_options = [] {
    std::array<PostOptions, 32> table;
    for (std::uint64_t bits = 0; bits < table.size(); ++bits)
        table[bits] = options_of(bits << first_common_bit);
    return table;
}();
static_assert(FI_DELIVERY_COMPLETE << 1 == common_options.size() << first_common_bit);

template <class Message>
[[gnu::noinline]] ssize_t send_any_message(Endpoint& endpoint, const Message* message,
                                           std::uint64_t flags) noexcept {
    if ((flags & unsupported_levels) != 0) return endpoint.refuse(FI_EBADFLAGS);
    PostOptions options = endpoint.post_options(flags, message->context, message->data);
    if constexpr (std::is_same_v<Message, fi_msg_tagged>) options.tag = message->tag;
    return post_gather(endpoint, message->msg_iov, message->iov_count, message->addr, options);
}

/// fi_sendmsg and fi_tsendmsg, with a fast path for one buffer and the common flags.
template <class Message>
ssize_t send_message(Endpoint& endpoint, const Message* message, std::uint64_t flags) noexcept {
    if ((flags & (unsupported_levels | FI_MORE | FI_FENCE)) != 0 || message->iov_count != 1) [[unlikely]] {
        return send_any_message(endpoint, message, flags);
    }
    const std::uint64_t bits = (flags | endpoint.transmit.forced_flags) >> first_common_bit;
    PostOptions options = common_options[bits % common_options.size()];
    options.context = message->context;
    if constexpr (std::is_same_v<Message, fi_msg_tagged>) options.tag = std::optional(message->tag);
    if ((flags & FI_REMOTE_CQ_DATA) != 0) options.data = std::optional(message->data);
    return post_send(endpoint, message->msg_iov->iov_base, message->msg_iov->iov_len, message->addr, options);
}

ReceiveOptions untagged_options(const Endpoint& endpoint, fi_addr_t from, void* context,
                                std::uint64_t flags) noexcept {
    return {.from = endpoint.source_of(from, false),
            .context = context,
            .quiet = endpoint.receive.is_quiet(flags)};
}

ReceiveOptions tagged_options(const Endpoint& endpoint, fi_addr_t from, std::uint64_t tag,
                              std::uint64_t ignore, void* context, std::uint64_t flags) noexcept {
    return {tag, ignore, endpoint.source_of(from, true), context, endpoint.receive.is_quiet(flags)};
}

[[gnu::always_inline]] inline ssize_t post_receive(Endpoint& endpoint, const iovec* list, std::size_t count,
                                                   const ReceiveOptions& options,
                                                   std::uint64_t flags) noexcept {
    if ((flags & FI_MULTI_RECV) == 0) [[likely]] {
        return post_parts<Bytes>(endpoint, list, count,
                                 [&](auto& core, auto parts) { return core.receive(parts, options); });
    }
    return post(endpoint, [&](auto& core) {
        if (count != 1) return Status::invalid_argument;
        return core.receive_many(bytes_of(list->iov_base, list->iov_len), endpoint.min_multi_receive,
                                 options);
    });
}

// Untagged messages.

ssize_t send(Endpoint& endpoint, const void* buffer, std::size_t length, void* /*desc*/, fi_addr_t to,
             void* context) noexcept {
    return post_send(endpoint, buffer, length, to, plain_options(endpoint, context));
}

ssize_t send_data(Endpoint& endpoint, const void* buffer, std::size_t length, void* /*desc*/,
                  std::uint64_t data, fi_addr_t to, void* context) noexcept {
    return post_send(endpoint, buffer, length, to, plain_options(endpoint, context, data));
}

ssize_t inject(Endpoint& endpoint, const void* buffer, std::size_t length, fi_addr_t to) noexcept {
    return post_send(endpoint, buffer, length, to, injected_send(endpoint));
}

ssize_t inject_data(Endpoint& endpoint, const void* buffer, std::size_t length, std::uint64_t data,
                    fi_addr_t to) noexcept {
    return post_send(endpoint, buffer, length, to, injected_send(endpoint, data));
}

ssize_t send_parts(Endpoint& endpoint, const iovec* list, void** /*desc*/, std::size_t count, fi_addr_t to,
                   void* context) noexcept {
    return post_gather(endpoint, list, count, to, plain_options(endpoint, context));
}

ssize_t receive_parts(Endpoint& endpoint, const iovec* list, void** /*desc*/, std::size_t count,
                      fi_addr_t from, void* context) noexcept {
    const std::uint64_t flags = endpoint.receive.default_flags;
    return post_receive(endpoint, list, count, untagged_options(endpoint, from, context, flags), flags);
}

[[gnu::flatten]] ssize_t receive(Endpoint& endpoint, void* buffer, std::size_t length, void* /*desc*/,
                                 fi_addr_t from, void* context) noexcept {
    const iovec part{buffer, length};
    return receive_parts(endpoint, &part, nullptr, 1, from, context);
}

ssize_t receive_message(Endpoint& endpoint, const fi_msg* message, std::uint64_t flags) noexcept {
    if ((flags & peek_flags) != 0) return endpoint.refuse(FI_EBADFLAGS);
    return post_receive(endpoint, message->msg_iov, message->iov_count,
                        untagged_options(endpoint, message->addr, message->context, flags), flags);
}

// Tagged messages.

ssize_t tagged_send(Endpoint& endpoint, const void* buffer, std::size_t length, void* /*desc*/, fi_addr_t to,
                    std::uint64_t tag, void* context) noexcept {
    return post_send(endpoint, buffer, length, to, plain_options(endpoint, context, {}, tag));
}

ssize_t tagged_send_data(Endpoint& endpoint, const void* buffer, std::size_t length, void* /*desc*/,
                         std::uint64_t data, fi_addr_t to, std::uint64_t tag, void* context) noexcept {
    return post_send(endpoint, buffer, length, to, plain_options(endpoint, context, data, tag));
}

ssize_t tagged_inject(Endpoint& endpoint, const void* buffer, std::size_t length, fi_addr_t to,
                      std::uint64_t tag) noexcept {
    return post_send(endpoint, buffer, length, to, injected_send(endpoint, {}, tag));
}

ssize_t tagged_inject_data(Endpoint& endpoint, const void* buffer, std::size_t length, std::uint64_t data,
                           fi_addr_t to, std::uint64_t tag) noexcept {
    return post_send(endpoint, buffer, length, to, injected_send(endpoint, data, tag));
}

ssize_t tagged_send_parts(Endpoint& endpoint, const iovec* list, void** /*desc*/, std::size_t count,
                          fi_addr_t to, std::uint64_t tag, void* context) noexcept {
    return post_gather(endpoint, list, count, to, plain_options(endpoint, context, {}, tag));
}

/// FI_MULTI_RECV among the default flags is meant for untagged receives.
ssize_t tagged_receive_parts(Endpoint& endpoint, const iovec* list, void** /*desc*/, std::size_t count,
                             fi_addr_t from, std::uint64_t tag, std::uint64_t ignore,
                             void* context) noexcept {
    const std::uint64_t flags = endpoint.receive.default_flags & ~FI_MULTI_RECV;
    return post_receive(endpoint, list, count, tagged_options(endpoint, from, tag, ignore, context, flags),
                        flags);
}

[[gnu::flatten]] ssize_t tagged_receive(Endpoint& endpoint, void* buffer, std::size_t length, void* /*desc*/,
                                        fi_addr_t from, std::uint64_t tag, std::uint64_t ignore,
                                        void* context) noexcept {
    const iovec part{buffer, length};
    return tagged_receive_parts(endpoint, &part, nullptr, 1, from, tag, ignore, context);
}

ssize_t tagged_receive_message(Endpoint& endpoint, const fi_msg_tagged* message,
                               std::uint64_t flags) noexcept {
    const ReceiveOptions options =
        tagged_options(endpoint, message->addr, message->tag, message->ignore, message->context, flags);
    if ((flags & peek_flags) != 0) return peek_or_claim(endpoint, *message, options, flags);
    return post_receive(endpoint, message->msg_iov, message->iov_count, options, flags);
}

}  // namespace

fi_ops_msg message_ops{
    .size = sizeof(fi_ops_msg),
    .recv = call<&receive>,
    .recvv = call<&receive_parts>,
    .recvmsg = call<&receive_message>,
    .send = call<&send>,
    .sendv = call<&send_parts>,
    .sendmsg = call<&send_message<fi_msg>>,
    .inject = call<&inject>,
    .senddata = call<&send_data>,
    .injectdata = call<&inject_data>,
};

fi_ops_tagged tagged_ops{
    .size = sizeof(fi_ops_tagged),
    .recv = call<&tagged_receive>,
    .recvv = call<&tagged_receive_parts>,
    .recvmsg = call<&tagged_receive_message>,
    .send = call<&tagged_send>,
    .sendv = call<&tagged_send_parts>,
    .sendmsg = call<&send_message<fi_msg_tagged>>,
    .inject = call<&tagged_inject>,
    .senddata = call<&tagged_send_data>,
    .injectdata = call<&tagged_inject_data>,
};

}  // namespace braid::ofi
