// How a multi-receive buffer is divided among messages, for an endpoint's own receives and for shared ones.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

namespace braid::message {

struct MultiReceive {
    struct Slice {
        std::uint64_t length = 0;
        bool is_last = false;  ///< Too little is left for another message.
    };

    /// Empty if the message has to take the next buffer. It is truncated only if the whole one is too small.
    std::optional<Slice> slice_for(std::uint64_t length) const {
        const std::uint64_t room = size - used;
        if (length > room && used != 0) return std::nullopt;
        const std::uint64_t taken = std::min(length, room);
        return Slice{taken, room - taken < std::max<std::uint64_t>(min_free, 1)};
    }

    std::uint64_t size = 0;
    std::uint64_t used = 0;
    std::uint64_t min_free = 0;
};

}  // namespace braid::message
