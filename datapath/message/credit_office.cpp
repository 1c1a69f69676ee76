#include "datapath/message/credit_office.hpp"

#include "driver/log.hpp"

namespace braid::message {

void CreditOffice::release(Peer& peer, std::uint32_t bytes) {
    peer.message_grant.release(1, messages_);
    peer.byte_grant.release(bytes, bytes_);
    if (peer.is_open()) {
        review(peer);
    } else {
        sessions_.schedule(peer);
    }
    if (!stalled_.empty() && !messages_.is_full()) review(*stalled_.pop_front());
    if (messages_.held == 0) stall_logged_ = false;
}

void CreditOffice::restart(Peer& peer) {
    peer.byte_grant.restart(bytes_);
    peer.message_grant.restart(messages_);
    peer.owes_credit = false;
    unlink<Stalled>(peer);
}

void CreditOffice::review(Peer& peer) {
    const bool bytes_changed = peer.byte_grant.review(bytes_);
    if (!peer.message_grant.review(messages_) && !bytes_changed) return;
    peer.owes_credit = true;
    sessions_.wake(peer);
    unlink<Stalled>(peer);
    if (!peer.message_grant.is_denied()) return;

    stalled_.push_back(peer);
    if (std::exchange(stall_logged_, true)) return;
    logf(LogLevel::warn, "{} messages wait for a receive, so {} is stalled until some are received",
         messages_.held, peer.address);
}

}  // namespace braid::message
