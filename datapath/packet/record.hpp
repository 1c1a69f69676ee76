#pragma once

#include <array>

#include "datapath/base/buffer.hpp"
#include "datapath/wire/packet.hpp"
#include "driver/list.hpp"
#include "driver/time.hpp"

namespace braid::packet {

struct BySequence;
struct Due;

/// A numbered packet, kept until the peer is known to have it. It is either due or in flight. Its payload
/// is `head` and then `body`, which is in `owned` or is borrowed from an operation.
struct Record : Hook<BySequence>, Hook<Due> {
    static constexpr std::size_t max_head = 64;

    ConstBytes head() const { return {head_bytes.data(), head_size}; }
    std::uint32_t payload_size() const { return head_size + body.size(); }
    std::uint32_t size() const { return sizeof(wire::Header) + payload_size(); }
    bool in_flight() const { return !braid::linked<Due>(*this); }

    wire::Serial sequence = 0;
    std::uint8_t head_size = 0;
    std::uint8_t frame_flags = 0;    ///< Those of all its frames; see driver::Frame.
    std::uint16_t checked_size = 0;  ///< Of the payload, to the end of the last frame's head.

    // The latest transmission.
    std::uint8_t rail = 0;
    std::uint8_t path = 0;
    std::uint16_t attempts = 0;
    std::uint16_t cut_to = 0;     ///< The size of its fragments; zero if it went whole.
    std::uint16_t resume_at = 0;  ///< The link took its fragments up to this offset, and refused the rest.
    bool was_probed = false;      ///< It was resent as a tail probe, and not yet found lost.
    wire::Serial stamp = 0;       ///< Orders all the transmissions of a connection.
    Time sent_at{};
    Time lost_at = never;  ///< Set once a later transmission has overtaken it.

    ConstBytes body;
    driver::MemoryHandle* memory = nullptr;  ///< Of a borrowed body.
    Buffer owned;
    std::array<std::byte, max_head> head_bytes;
};

}  // namespace braid::packet
