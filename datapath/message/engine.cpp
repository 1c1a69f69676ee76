#include "datapath/message/engine.hpp"

namespace braid::message {

using session::Session;

Engine::Engine(std::span<session::Port> ports, const session::Identity& identity,
               const session::Policy& policy, const EndpointOptions& options,
               const Surroundings& surroundings)
    : sessions_(ports, identity, policy, surroundings.book, surroundings.clock, buffers_, *this),
      ledger_(surroundings.outlets, sessions_),
      credits_(options, sessions_),
      transfers_(ledger_, sessions_),
      outbox_(options, ledger_, transfers_.copier(), sessions_, buffers_),
      packer_(options.ordered, ledger_, transfers_.copier(), sessions_),
      inbox_(ledger_, transfers_, credits_, sessions_, buffers_),
      target_(surroundings.regions, ledger_, transfers_, sessions_, buffers_) {}

Session* Engine::create_session() {
    Peer* peer = peers_.create();
    if (peer != nullptr) peer->index = Pool<Peer>::index_of(*peer);
    return peer;
}

bool Engine::is_disposable(const Session& session) const {
    const auto& peer = static_cast<const Peer&>(session);
    return !awaits(peer) && peer.message_grant.held() == 0 && peer.flushes == 0;
}

void Engine::destroy_session(Session& session) {
    peers_.destroy(static_cast<Peer&>(session));
}

bool Engine::awaits(const Session& session) const {
    const auto& peer = static_cast<const Peer&>(session);
    return !peer.initiated.empty() || !peer.assisting.empty() || peer.directed_receives > 0;
}

session::Filled Engine::fill(Session& session, wire::Writer& frames, bool in_runs) {
    return packer_.fill(static_cast<Peer&>(session), frames, in_runs);
}

void Engine::on_landed(Session& session) {
    auto& peer = static_cast<Peer&>(session);
    const wire::Serial landed = peer.sender.landed();
    while (!peer.landing.empty() && wire::precedes(peer.landing.first()->last_sequence, landed)) {
        ledger_.settle_landed(*peer.landing.pop_front());
    }
}

void Engine::on_ended(Session& session, Status cause) {
    auto& peer = static_cast<Peer&>(session);
    for (auto* ops : {&peer.initiated, &peer.assisting}) {
        for (Op& op : *ops) {
            op.owes_answer = false;
            transfers_.abort(op, cause);
        }
    }
    inbox_.on_session_ended(peer, cause);

    for (Note& note : peer.notes) ledger_.drop_note(note);
    while (session::KeptPacket* packet = peer.early.pop_front()) early_packets_.destroy(*packet);
    credits_.restart(peer);
    peer.byte_allowance = session::Allowance(session::initial_byte_credit);
    peer.message_allowance = session::Allowance(session::initial_message_credit);
    peer.expected_order = wire::first_serial;
    peer.continued = nullptr;
}

void Engine::on_address_removed(PeerId id, const driver::Address& address) {
    while (Session* session = sessions_.directory().on_removed(id, address)) {
        if (session->is_open()) sessions_.engage(*session);
        sessions_.schedule(*session);
    }
}

void Engine::begin_close(std::vector<Failure>& failures) {
    ledger_.divert(failures);
    sessions_.stop_listening();
    inbox_.cancel_all();
}

// A copied send counts as done in the caller's eyes, so it waits for its match as long as the close lasts.
void Engine::withdraw_offers(Peer& peer) {
    for (Op& op : peer.initiated) {
        if (op.kind == Kind::send && (op.waits & wait::pull) != 0 && !op.staging) {
            transfers_.abort(op, Status::cancelled);
        }
    }
}

bool Engine::continue_close() {
    bool all_closed = true;
    peers_.for_each([&](Peer& peer) {
        if (!peer.is_open()) return;
        all_closed = false;
        withdraw_offers(peer);
        if (!awaits(peer) && !peer.has_frames && peer.sender.idle()) sessions_.say_goodbye(peer);
    });
    return all_closed;
}

void Engine::end_close() {
    peers_.for_each([&](Peer& peer) {
        if (peer.is_open()) sessions_.abandon(peer, Status::closed);
    });
}

}  // namespace braid::message
