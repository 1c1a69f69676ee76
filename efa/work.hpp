// The types that the link and both data paths share.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>

#include <braid/types.hpp>

#include "efa/descriptors.hpp"
#include "efa/vendor_status.hpp"

struct ibv_ah;

namespace braid::driver::efa {

/// Names a send, a copy or a receive until its completion. It is also the index of its packet.
using RequestId = std::uint16_t;

/// A peer's queue pair.
struct Destination {
    ibv_ah* handle = nullptr;
    std::uint16_t handle_number = 0;  ///< The device's name for `handle`.
    std::uint16_t queue_pair = 0;
    std::uint32_t queue_key = 0;
};

/// A peer's queue pair, as a completion names it.
struct Source {
    std::uint16_t handle_number = 0;
    std::uint16_t queue_pair = 0;

    auto operator<=>(const Source&) const = default;
};

/// An RDMA read or write.
struct CopyRequest {
    Operation operation = Operation::read;
    Segment here{};
    Segment there{};
    std::optional<std::uint32_t> immediate{};  ///< Of a write.

    /// The request for a range that counts from this one's segments.
    CopyRequest of(const Range& range) const {
        const auto length = static_cast<std::uint32_t>(range.length);
        return {operation,
                {length, here.key, here.address + range.local},
                {length, there.key, there.address + range.remote},
                immediate};
    }
};

struct Completion {
    RequestId request = 0;
    VendorStatus status = VendorStatus::ok;
    bool is_receive = false;
    std::uint16_t length = 0;  ///< Of a receive.
};

/// A peer's write with an immediate has arrived. It has used up a receive, but put nothing in its buffer.
struct WriteArrival {
    RequestId request = 0;
    Source source{};
    std::uint32_t immediate = 0;
    std::uint32_t length = 0;
};

inline constexpr std::uint32_t max_completions_per_poll = 32;

inline Segment segment_of(ConstBytes bytes, std::uint32_t key) {
    return {static_cast<std::uint32_t>(bytes.size()), key, reinterpret_cast<std::uintptr_t>(bytes.data())};
}

}  // namespace braid::driver::efa
