// What kv_server.cpp and kv_client.cpp agree on.
#pragma once

#include <string_view>

#include <braid/rpc.hpp>

namespace kv {

constexpr braid::rpc::Method get = 0;  // KEY. The reply is the value, or empty if there is none.
constexpr braid::rpc::Method put = 1;  // KEY, a space, and the value. The reply is empty.

inline std::string_view as_text(braid::ConstBytes bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline braid::ConstBytes as_bytes(std::string_view text) {
    return std::as_bytes(std::span(text));
}

}  // namespace kv
