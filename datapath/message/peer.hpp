#pragma once

#include "datapath/message/op.hpp"
#include "datapath/session/credits.hpp"
#include "datapath/session/session.hpp"

namespace braid::message {

struct Stalled;

/// Payloads up to this size travel with their request; larger ones wait at the sender to be pulled.
inline constexpr std::size_t max_eager_size = 64 << 10;

/// A payload this small is held inside the record of its message, and needs no byte credit.
inline constexpr std::size_t max_inline_payload = 64;

/// The byte credit for a payload that travels with its request: what holding it would occupy.
inline std::uint32_t byte_charge(std::size_t size) {
    return size <= max_inline_payload ? 0 : BufferPool::footprint(size);
}

/// A Pull or a Done, encoded and waiting for a packet.
struct Note : Hook<Queued> {
    std::uint8_t size = 0;
    std::array<std::byte, wire::frame_size<wire::Pull> + wire::max_window_size> bytes;
};

/// Remembers failures until a flush has returned them.
struct FailureLog {
    std::uint32_t count = 0;
    std::uint32_t flushed = 0;
    Status latest = Status::ok;

    void add(Status status) {
        ++count;
        latest = status;
    }
};

/// A session, and what the message layer has under way on it.
struct Peer : session::Session, Hook<Stalled> {
    /// For a message that travels with its payload.
    bool has_credit_for(std::size_t size) const {
        return message_allowance.is_left() && (byte_charge(size) == 0 || byte_allowance.is_left());
    }
    [[gnu::always_inline]] void spend_credit_on(std::size_t size) {
        message_allowance.spend(1);
        byte_allowance.spend(byte_charge(size));
    }

    // Going out.
    List<Op, Queued> requests;  ///< In the order posted.
    List<Op, Queued> streams;   ///< Sources of segments.
    List<Op, Queued> landing;   ///< Written out, in the order of their last packets.
    List<Note, Queued> notes;
    session::Allowance byte_allowance{session::initial_byte_credit};
    session::Allowance message_allowance{session::initial_message_credit};
    bool streams_go_first = false;
    bool owes_credit = false;

    // Coming in.
    wire::Serial expected_order = wire::first_serial;
    List<session::KeptPacket, session::Kept> early;  ///< Sorted by order.
    Op* continued = nullptr;                         ///< What the next continuation belongs to.
    session::Grant byte_grant{session::initial_byte_credit};
    session::Grant message_grant{session::initial_message_credit};
    std::uint32_t directed_receives = 0;
    std::uint32_t served = 0;  ///< RMA and atomics of the peer that are under way here.

    List<Op, OfPeer> initiated;  ///< In the order posted.
    List<Op, OfPeer> assisting;  ///< Matched receives, and work done for the peer.
    FailureLog failures;
    std::uint32_t flushes = 0;  ///< Under way for this peer alone.
};

}  // namespace braid::message
