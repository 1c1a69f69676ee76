#pragma once

#include <array>

#include "datapath/base/buffer.hpp"
#include "driver/list.hpp"
#include "datapath/wire/packet.hpp"
#include "driver/time.hpp"

namespace braid::srd {

struct BySequence;
struct Due;

/// A numbered packet, kept until the peer is known to have it. It is either due or in flight.
/// Its payload is `head` and then `body`, which is in `owned` or in the buffer of an operation; an
/// operation does not end before its records have.
struct Record : Hook<BySequence>, Hook<Due> {
    static constexpr std::size_t max_head = 64;

    ConstBytes head() const { return {head_bytes.data(), head_size}; }
    std::uint32_t payload_size() const { return head_size + body.size(); }
    std::uint32_t size() const { return wire::numbered_overhead + payload_size(); }
    bool in_flight() const { return !braid::linked<Due>(*this); }

    wire::Numbers numbers;
    std::uint8_t flags = 0;  ///< wire::packet_flag: ordered, rails.
    std::uint8_t head_size = 0;

    // The latest transmission.
    std::uint8_t rail = 0;
    std::uint8_t path = 0;
    bool timed = false;  ///< It waits for an ack, not for the link's word.
    std::uint16_t attempts = 0;
    std::uint16_t cut_to = 0;     ///< The size of its fragments; zero if it went whole.
    std::uint16_t resume_at = 0;  ///< The link took its fragments up to this offset, and refused the rest.
    wire::Serial stamp = 0;       ///< Orders all the transmissions of a session.
    Time sent_at{};
    Time lost_at = never;  ///< Set once a later transmission has overtaken it.

    ConstBytes body;
    Buffer owned;
    std::array<std::byte, max_head> head_bytes;
};

}  // namespace braid::srd
