// How an RC connection is made. It serves one direction: an initiator copies, and a responder's NIC answers.
//
// The key of a window holds a ticket, a random number that the responder gave to the window's route. The
// initiator sends a request with that ticket over UD, repeatedly until the responder accepts or refuses.
// - Only the peer has seen the ticket, and the responder takes the peer's address from its own route. So no
//   other host gets a queue pair, and without one a remote key is of no use.
// - A responder that evicts a connection drops its ticket, so the next key tells the initiator to connect
//   anew.
// - An initiator whose copies make no progress repeats its request, as a probe, and gets the latest answer.
// - `close`, `closed` and `reclaim` may be lost. A responder that needs the queue pair repeats `reclaim`, and
//   an initiator that no longer has the connection answers with `close`. If it has no route either, the queue
//   pair is freed when the responder's own route ends.
#pragma once

#include <endian.h>
#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include <braid/types.hpp>

namespace braid::verbs {

using Ticket = std::uint32_t;

constexpr std::uint64_t window_key(Ticket ticket, std::uint32_t remote_key) {
    return std::uint64_t{ticket} << 32 | remote_key;
}
constexpr Ticket ticket_of(std::uint64_t key) {
    return key >> 32;
}
constexpr std::uint32_t remote_key_of(std::uint64_t key) {
    return key & UINT32_MAX;
}

/// On the wire: these eight fields in this order, each 32 bits in network order.
struct Handshake {
    enum Step : std::uint32_t {
        request = 1,
        accept = 2,
        refuse = 3,   ///< The responder has no queue pair to spare.
        close = 4,    ///< The initiator has destroyed its queue pair. The answer is `closed`.
        closed = 5,   ///< The responder has no queue pair for this attempt, and will make none.
        reclaim = 6,  ///< The responder is at its cap, and asks for a `close` if the connection is idle.
    };
    static constexpr std::uint32_t max_24_bits = 0xff'ffff;
    static constexpr std::uint32_t max_reads_in_flight = 16;

    std::uint32_t step = request;
    Ticket ticket = 0;
    std::uint32_t attempt = 0;     ///< Rises with each connection that the initiator starts. It is echoed.
    std::uint32_t queue_pair = 0;  ///< The sender's.
    std::uint32_t first_sequence = 0;  ///< Random, and chosen by the responder.
    /// The initiator states its limits, and the responder lowers them to its own.
    std::uint32_t mtu = IBV_MTU_1024;
    std::uint32_t reads_in_flight = 1;
    /// The initiator's own: a ticket holds only for the link that it was given to. In `reclaim` it is the
    /// responder's, so that an initiator which has forgotten the connection can find the route.
    std::uint32_t qkey = 0;

    using Words = std::array<std::uint32_t, 8>;

    bool is_from_initiator() const { return step == request || step == close; }
    bool is_about(const Handshake& other) const { return ticket == other.ticket && attempt == other.attempt; }

    Handshake as(Step other) const {
        Handshake changed = *this;
        changed.step = other;
        return changed;
    }

    Words encode() const {
        Words words = {step, ticket, attempt, queue_pair, first_sequence, mtu, reads_in_flight, qkey};
        for (std::uint32_t& word : words) word = htobe32(word);
        return words;
    }

    /// Empty unless every field is in range.
    static std::optional<Handshake> decode(ConstBytes bytes) {
        Words words{};
        if (bytes.size() != sizeof words) return std::nullopt;
        std::memcpy(words.data(), bytes.data(), sizeof words);
        for (std::uint32_t& word : words) word = be32toh(word);
        const Handshake read{words[0], words[1], words[2], words[3], words[4], words[5], words[6], words[7]};
        const bool valid = read.step >= request && read.step <= reclaim &&
                           std::max(read.queue_pair, read.first_sequence) <= max_24_bits &&
                           read.mtu >= IBV_MTU_256 && read.mtu <= IBV_MTU_4096 && read.reads_in_flight >= 1 &&
                           read.reads_in_flight <= max_reads_in_flight;
        return valid ? std::optional(read) : std::nullopt;
    }
};

}  // namespace braid::verbs
