// How calls travel, as ordinary messages.
//
// A small request or reply finds a receive posted, and takes the fast path. A large one is tagged so that it
// matches none: it is reported as an arrival, and gets a buffer of its own size. So does a small one that
// finds no receive. That way, no sender can hold up another.
#pragma once

#include <braid/rpc.hpp>

namespace braid::rpc {

inline constexpr std::size_t max_small_size = max_inject_size;

/// Whether the endpoint accepted this peer. Other ids are table indices, which the program may reuse.
constexpr bool is_accepted(PeerId peer) {
    return static_cast<std::uint32_t>(peer) >= 1U << 30;
}

/// A call's slot at its client, and above that how often the slot has been used.
using CallId = std::uint64_t;
inline constexpr int call_id_bits = 48;
inline constexpr std::size_t max_calls = 1 << 16;

constexpr CallId call_in(std::uint64_t word) {
    return word & ((std::uint64_t{1} << call_id_bits) - 1);
}

// A request's remote data.
constexpr std::uint64_t request_data(Method method, CallId call) {
    return std::uint64_t{method} << call_id_bits | call;
}
constexpr Method method_in(std::uint64_t data) {
    return data >> call_id_bits;
}

/// A small request has no tag.
inline constexpr std::uint64_t large_request_tag = std::uint64_t{1} << 63;
/// A reply's tag is the call's id, with this if it is large. If it has remote data, that is the Status with
/// which the call fails.
inline constexpr std::uint64_t large_reply_bit = std::uint64_t{1} << 62;

}  // namespace braid::rpc
