#pragma once

#include "datapath/base/clock.hpp"
#include "datapath/message/completions.hpp"
#include "datapath/message/peers.hpp"

namespace braid::message {

/// Hands out an endpoint's receiver credits. They bound its unexpected messages, and the completions that
/// peers can cause without a receive of their own: by remote data, or in a multi-receive buffer.
class FlowControl final : Timer {
public:
    /// Called after a timer has granted credit.
    class Listener {
    public:
        virtual void on_credit_due() = 0;

    protected:
        ~Listener() = default;
    };

    /// Throws std::bad_alloc.
    FlowControl(const EndpointOptions& options, CompletionRing* const& completions, Peers& peers,
                BatchClock& clock, Timers& timers, Listener& listener);
    FlowControl(const FlowControl&) = delete;
    FlowControl& operator=(const FlowControl&) = delete;
    ~FlowControl() { timers_.retire(*this); }

    std::size_t held_bytes() const { return bytes_.held; }
    std::size_t held_messages() const { return messages_.held; }

    /// A message has begun to arrive. False if the sender had no credit for it.
    bool charge(Peer& peer, std::uint32_t bytes);

    /// The same for remote data.
    bool charge_notice(Peer& peer) {
        peer.adds_completions = true;
        ++peer.notices_received;
        return charge(peer, 0);
    }
    /// As charge(), if the sender then needs no new credit yet. Otherwise false, and nothing has changed.
    [[gnu::always_inline]] static bool try_charge(Peer& peer, std::uint32_t bytes) {
        if (peer.message_grant.is_low(1) || (bytes != 0 && peer.byte_grant.is_low(bytes))) return false;
        peer.message_grant.charge(1);
        if (bytes != 0) peer.byte_grant.charge(bytes);
        return true;
    }

    void hold(Peer& peer, std::uint32_t bytes) {
        peer.message_grant.hold(1, messages_);
        peer.byte_grant.hold(bytes, bytes_);
    }

    void release(Peer& peer, std::uint32_t bytes);

    /// A message that is held passes to another peer.
    void transfer(Peer& from, Peer& to, std::uint32_t bytes) {
        from.message_grant.release(1, messages_);
        from.byte_grant.release(bytes, bytes_);
        hold(to, bytes);
    }

    /// For a new connection.
    void restart(Peer& peer);

    /// False once initial credits have overrun a limit by 1,024 connections' worth.
    bool admits_connections() const;

private:
    void review(Peer& peer);
    void on_timer(Time now) noexcept override;

    Budget bytes_;
    Budget messages_;
    CompletionRing* const& completions_;  ///< The endpoint may be bound to another.
    Peers& peers_;
    BatchClock& clock_;
    Timers& timers_;
    Listener& listener_;

    // Senders that are out of credit send no frames, so they need lists of their own.
    List<Peer, Stalled> wait_for_receives_;
    List<Peer, Stalled> wait_for_reader_;  ///< Of the completion queue.
    bool has_logged_messages_ = false;
    bool has_logged_completions_ = false;
};

}  // namespace braid::message
