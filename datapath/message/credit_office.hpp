#pragma once

#include "datapath/message/peer.hpp"
#include "datapath/session/sessions.hpp"

namespace braid::message {

/// Hands out an endpoint's receiver credits.
class CreditOffice {
public:
    CreditOffice(const EndpointOptions& options, session::Sessions& sessions)
        : bytes_{options.unexpected_bytes, session::initial_byte_credit, 4 << 20},
          messages_{options.unexpected_messages, session::initial_message_credit, 16384},
          sessions_(sessions) {}

    std::size_t held_bytes() const { return bytes_.held; }
    std::size_t held_messages() const { return messages_.held; }

    /// A message has begun to arrive. False if the sender had no credit for it.
    bool charge(Peer& peer, std::uint32_t bytes) {
        peer.message_grant.charge(1);
        peer.byte_grant.charge(bytes);
        if (!peer.message_grant.is_low() && !peer.byte_grant.is_low()) [[likely]]
            return true;
        const bool allowed =
            !peer.message_grant.is_overdrawn(messages_) && !peer.byte_grant.is_overdrawn(bytes_);
        review(peer);
        return allowed;
    }

    void hold(Peer& peer, std::uint32_t bytes) {
        peer.message_grant.hold(1, messages_);
        peer.byte_grant.hold(bytes, bytes_);
    }
    void release(Peer& peer, std::uint32_t bytes);

    /// For a new session.
    void restart(Peer& peer);

private:
    [[gnu::noinline]] void review(Peer& peer);

    session::Budget bytes_;
    session::Budget messages_;
    session::Sessions& sessions_;
    List<Peer, Stalled> stalled_;  ///< They send nothing, so nothing else would bring them to mind.
    bool stall_logged_ = false;
};

}  // namespace braid::message
