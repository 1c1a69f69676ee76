// What the data calls have in common. They run for every message, so they only rearrange arguments.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_tagged.h>

#include <array>
#include <span>

#include "ofi-shim/endpoint.hpp"

namespace braid::ofi {

extern fi_ops_msg message_ops;
extern fi_ops_tagged tagged_ops;
extern fi_ops_rma rma_ops;
extern fi_ops_atomic atomic_ops;

int query_atomic(Domain& domain, fi_datatype type, fi_op op, fi_atomic_attr* attributes,
                 std::uint64_t flags) noexcept;

inline constexpr std::uint64_t peek_flags = FI_PEEK | FI_CLAIM | FI_DISCARD;

/// fi_trecvmsg with one of those.
ssize_t peek_or_claim(Endpoint& endpoint, const fi_msg_tagged& message, const ReceiveOptions& options,
                      std::uint64_t flags) noexcept;

/// Writes the error entry of an FI_PEEK that found no message.
Status complete_miss(Endpoint& endpoint, const ReceiveOptions& options) noexcept;

inline Bytes bytes_of(void* buffer, std::size_t length) noexcept {
    return {static_cast<std::byte*>(buffer), length};
}

inline ConstBytes bytes_of(const void* buffer, std::size_t length) noexcept {
    return {static_cast<const std::byte*>(buffer), length};
}

/// For the calls that take no flags.
inline PostOptions plain_options(const Endpoint& endpoint, void* context,
                                 std::optional<std::uint64_t> data = {},
                                 std::optional<std::uint64_t> tag = {}) noexcept {
    const PostOptions& defaults = endpoint.transmit_defaults;
    return {.tag = tag,
            .data = data,
            .context = context,
            .level = defaults.level,
            .copy = defaults.copy,
            .quiet = defaults.quiet,
            .more = defaults.more,
            .fence = defaults.fence};
}

/// For the inject calls. Braid still waits for the peer, so that a counter tells when it is safe to exit.
inline PostOptions inject_options(const Endpoint& endpoint, std::optional<std::uint64_t> data = {},
                                  std::optional<std::uint64_t> tag = {}) noexcept {
    const Level level = std::max(Level::transmit, endpoint.transmit_defaults.level);
    return {.tag = tag, .data = data, .level = level, .copy = true, .quiet = true};
}

/// Runs `action` on the enabled endpoint, and translates the status that it returns.
template <class Action>
[[gnu::always_inline]] inline ssize_t post(Endpoint& endpoint, Action action) noexcept {
    if (endpoint.core == nullptr) [[unlikely]]
        return -FI_EOPBADSTATE;
    return endpoint.result_of(action(*endpoint.core));
}

/// The same for an iovec list. `action` gets one Part if it can, which is faster, and else a span of them.
template <class Part, class Action>
[[gnu::always_inline]] inline ssize_t post_parts(Endpoint& endpoint, const iovec* list, std::size_t count,
                                                 Action action) noexcept {
    return post(endpoint, [&](braid::Endpoint& core) {
        if (count == 1) [[likely]]
            return action(core, Part(bytes_of(list->iov_base, list->iov_len)));
        if (count > max_parts) return Status::invalid_argument;
        std::array<Part, max_parts> parts;
        for (std::size_t index = 0; index < count; ++index) {
            parts[index] = bytes_of(list[index].iov_base, list[index].iov_len);
        }
        return action(core, std::span<const Part>(parts.data(), count));
    });
}

}  // namespace braid::ofi
