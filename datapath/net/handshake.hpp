#pragma once

#include "datapath/wire/packet.hpp"

namespace braid::net {

/// A three-way handshake, which both ends may start at once. Replayed hellos are harmless, by three rules:
/// - An end binds to a peer's token only when that peer echoes its own fresh token, and then never changes.
/// - An end sends frames only once both are bound.
/// - A bound connection is never replaced on a hello for a new one. It pings its peer, and ends if that
/// answers with a
///   reset, as TCP does with a challenge ack (RFC 5961).
class Handshake {
public:
    enum class State : std::uint8_t {
        opening,  ///< The peer's token, if known, may come from a replay.
        bound,
        established,
    };

    Handshake(wire::Token own, std::uint64_t peer_incarnation) : own_(own), incarnation_(peer_incarnation) {}

    State state() const { return state_; }
    wire::Token own_token() const { return own_; }
    wire::Token peer_token() const { return peer_; }

    /// Zero until a peer behind a bare address has answered.
    std::uint64_t peer_incarnation() const { return incarnation_; }

    /// Whether a hello that bears this receiver token is from the connection's peer, or may be.
    bool takes(wire::Token receiver, const wire::Hello& hello) const {
        if (receiver != own_ && hello.has(wire::Hello::bound)) return false;
        return state_ == State::opening || hello.sender == peer_;
    }

    /// For a hello that it takes. True if that has bound this end.
    bool advance(wire::Token receiver, const wire::Hello& hello) {
        if (state_ != State::opening) return false;
        peer_ = hello.sender;
        if (receiver != own_) return false;
        incarnation_ = hello.address.incarnation;
        state_ = State::bound;
        return true;
    }

    void establish() { state_ = State::established; }

    void describe(wire::Hello& hello) const {
        hello.sender = own_;
        hello.argument = incarnation_;
        if (state_ >= State::bound) hello.flags |= wire::Hello::bound;
        if (state_ == State::established) hello.flags |= wire::Hello::established;
    }

private:
    wire::Token own_;
    wire::Token peer_ = 0;
    std::uint64_t incarnation_;
    State state_ = State::opening;
};

}  // namespace braid::net
