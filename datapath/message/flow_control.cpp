#include "datapath/message/flow_control.hpp"

#include "driver/log.hpp"

namespace braid::message {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_unread_completions = 1 << 18;

/// Nothing signals that the program has read a completion queue, so a full one is checked this often.
constexpr Duration recheck_interval = 5ms;

/// So many connections may use their first credit beyond the limits.
constexpr std::size_t max_first_credits = 1024;

}  // namespace

FlowControl::FlowControl(const EndpointOptions& options, CompletionRing* const& completions, Peers& peers,
                         BatchClock& clock, Timers& timers, Listener& listener)
    : bytes_{options.unexpected_bytes, initial_byte_credit, 4 << 20},
      messages_{options.unexpected_messages, initial_message_credit, 16384},
      completions_(completions),
      peers_(peers),
      clock_(clock),
      timers_(timers),
      listener_(listener) {
    if (!timers.enroll()) throw std::bad_alloc();
}

bool FlowControl::admits_connections() const {
    const auto is_far_past = [](std::size_t held, std::size_t limit, std::size_t first_credit) {
        return held > limit && held - limit > max_first_credits * first_credit;
    };
    return !is_far_past(bytes_.held, bytes_.capacity, initial_byte_credit) &&
           !is_far_past(messages_.held, messages_.capacity, initial_message_credit) &&
           !is_far_past(completions_->size(), max_unread_completions, initial_message_credit);
}

void FlowControl::release(Peer& peer, std::uint32_t bytes) {
    peer.message_grant.release(1, messages_);
    peer.byte_grant.release(bytes, bytes_);
    if (peer.connection != nullptr) {
        review(peer);
    } else {
        peers_.schedule(peer);
    }
    if (!wait_for_receives_.empty() && !messages_.is_full()) review(*wait_for_receives_.pop_front());
    if (messages_.held == 0) has_logged_messages_ = false;
}

void FlowControl::restart(Peer& peer) {
    peer.byte_grant.restart(bytes_);
    peer.message_grant.restart(messages_);
    unlink<Stalled>(peer);
}

bool FlowControl::charge(Peer& peer, std::uint32_t bytes) {
    if (try_charge(peer, bytes)) return true;
    peer.message_grant.charge(1);
    peer.byte_grant.charge(bytes);
    const bool is_overdrawn =
        peer.message_grant.is_overdrawn(messages_) || peer.byte_grant.is_overdrawn(bytes_);
    review(peer);
    return !is_overdrawn;
}

void FlowControl::review(Peer& peer) {
    Grant& messages = peer.message_grant;
    const bool must_wait =
        messages.is_low() && peer.adds_completions && completions_->size() > max_unread_completions;
    const wire::Serial limit = messages.limit();
    if (!must_wait) messages.review(messages_);
    if (peer.byte_grant.review(bytes_) || messages.limit() != limit) {
        peer.owes_credit = true;
        peers_.schedule(peer);
    }

    if (messages.limit() != limit) {
        peer.adds_completions = false;
        unlink<Stalled>(peer);
    } else if (must_wait) {
        unlink<Stalled>(peer);
        wait_for_reader_.push_back(peer);
        timers_.fire_by(*this, clock_.now() + recheck_interval);
        if (std::exchange(has_logged_completions_, true)) return;
        logf(LogLevel::warn, "{} completions are unread, so {} is stalled until the queue is read",
             completions_->size(), peer.address);
    } else if (messages.is_denied() && !linked<Stalled>(peer)) {
        wait_for_receives_.push_back(peer);
        if (std::exchange(has_logged_messages_, true)) return;
        logf(LogLevel::warn, "{} messages wait for a receive, so {} is stalled until some are received",
             messages_.held, peer.address);
    }
}

void FlowControl::on_timer(Time now) noexcept {
    if (wait_for_reader_.empty()) return;
    if (completions_->size() > max_unread_completions) return timers_.fire_by(*this, now + recheck_interval);
    while (Peer* peer = wait_for_reader_.pop_front()) review(*peer);
    listener_.on_credit_due();
}

}  // namespace braid::message
