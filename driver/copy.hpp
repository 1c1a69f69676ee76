#pragma once

#include <cstring>

#include <braid/types.hpp>

namespace braid {

/// memcpy for spans that may be empty, and without a call for the shortest. Returns the end of the copy.
/// Use it for all payloads: GCC 12 compiles std::ranges::copy from const bytes into a loop over single ones.
[[gnu::always_inline]] inline std::byte* copy_bytes(std::byte* to, ConstBytes from) {
    const std::size_t size = from.size();
    if (size >= 8 && size <= 16) {
        std::memcpy(to, from.data(), 8);
        std::memcpy(to + size - 8, from.data() + size - 8, 8);
    } else if (size != 0) {
        std::memcpy(to, from.data(), size);
    }
    return to + size;
}

/// A datagram's two parts, to one place.
inline std::byte* copy_bytes(std::byte* to, ConstBytes head, ConstBytes body) {
    return copy_bytes(copy_bytes(to, head), body);
}

}  // namespace braid
