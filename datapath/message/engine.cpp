#include "datapath/message/engine.hpp"

#include "driver/log.hpp"

namespace braid::message {
namespace {

/// A connection opened to a bare address may reach another incarnation than the table now names.
bool is_another_incarnation(const Peer& peer, const driver::Address& remote) {
    return !peer.address.is_bare() && peer.address.incarnation != remote.incarnation;
}

}  // namespace

Engine::Engine(const EndpointOptions& options, const QueueBindings& bindings, const Shared& shared)
    : peers_(*this, shared.book, shared.timers),
      connections_(peers_, shared.clock, shared.timers, shared.peer_timeout),
      deadlines_(shared.clock, shared.timers, *this),
      stager_(shared.devices, shared.clock, shared.timers, shared.alarm, *this),
      operations_(bindings, peers_, connections_, deadlines_),
      flow_control_(options, operations_.bindings().receive, peers_, shared.clock, shared.timers, *this),
      copier_(shared.handles, shared.devices, shared.clock, shared.timers, *this),
      rendezvous_(operations_, peers_, copier_, stager_),
      one_sided_(operations_, peers_, copier_),
      notices_(shared.regions, operations_, flow_control_),
      exports_(shared.devices, operations_, notices_),
      sender_(options, shared.handles, operations_, connections_, copier_, stager_, one_sided_, exports_,
              buffers_),
      receiver_(options, operations_, connections_, rendezvous_, stager_, flow_control_, shared_, buffers_),
      target_(shared.regions, operations_, rendezvous_, stager_, flow_control_, exports_, buffers_),
      shared_(*this, shared.receives),
      manager_(shared.book, peers_, connections_, operations_, receiver_, buffers_),
      contexts_(options.contexts, peers_, connections_, operations_, buffers_),
      canceller_(operations_, deadlines_, receiver_, rendezvous_, one_sided_, buffers_),
      roster_(options.accept_peers, peers_, connections_, operations_),
      receives_outlast_peers_(options.receives_outlast_peers),
      close_awaits_matches_(options.close_awaits_matches) {}

void Engine::serve_all_scheduled() {
    while (Peer* peer = peers_.take_scheduled()) {
        if (peer->connection != nullptr) {
            sender_.resume(*peer);
        } else {
            peers_.dispose_if_unused(*peer);
        }
    }
}

driver::Connection* Engine::connection_with(const driver::Address& address) const {
    const Peer* peer = peers_.find(address);
    return peer != nullptr ? peer->connection : nullptr;
}

driver::ConnectionHandler* Engine::accept(const driver::Address& address, driver::Connection& connection,
                                          Via via) {
    return flow_control_.admits_connections() ? connections_.accept(address, connection, via) : nullptr;
}

void Peer::on_progress() noexcept {
    Engine& owner = engine;
    owner.operations_.on_progress(*this);
    if (is_refused) owner.peers_.schedule(*this);
    owner.serve_scheduled();
}

void Peer::on_established(const driver::Address& remote) noexcept {
    if (is_another_incarnation(*this, remote)) return connection->abort(Status::peer_restarted);
    incarnation = remote.incarnation;
    is_established = heard = was_heard = true;
    final_error = unprobed_error = Status::ok;
    has_left = false;
    engine.adopt_full_address(*this, remote);
    if (!engine.roster_.admit(*this)) connection->abort(Status::out_of_memory);
    engine.connections_.on_established(remote);
    // Retry the frames that an earlier connection refused.
    if (is_refused) engine.sender_.resume(*this);
    engine.serve_scheduled();
}

void Peer::on_redirected(const driver::Address& remote) noexcept {
    if (is_on_network) {
        connection = nullptr;
        if (is_another_incarnation(*this, remote)) return on_closed(Status::peer_restarted);
        if (engine.join_connected(*this, remote)) return engine.serve_scheduled();
        if (!engine.connections_.connect(*this, remote, Via::local)) return on_closed(Status::out_of_memory);
        incarnation = remote.incarnation;
        engine.adopt_full_address(*this, remote);
    } else {
        // If memory is short, shm keeps its connection and calls again.
        driver::Connection& local = *connection;
        if (!engine.connections_.connect(*this, remote, Via::network)) return;
        local.drop();
    }
    engine.peers_.schedule(*this);
    engine.serve_scheduled();
}

void Peer::on_failed(Status cause, const char* diagnosis) noexcept {
    Engine& owner = engine;
    owner.operations_.explain_failures_by(diagnosis);
    owner.on_closed(*this, cause);
    owner.operations_.explain_failures_by(nullptr);
    owner.serve_scheduled();
}

void Peer::on_timer(Time now) noexcept {
    engine.connections_.on_tick(*this, now);
}

void Engine::on_closed(Peer& peer, Status cause) {
    logf(LogLevel::debug, "the connection with {} ended: {}", peer.address, describe(cause));
    peer.connection = nullptr;
    // A peer that has never been heard from may just not have started yet, unless it has failed a send.
    peer.was_heard |= !peer.initiated.empty();
    const bool keeps_receives = !peer.was_heard && (cause == Status::peer_timed_out || peer.only_identifies);
    static_cast<ConnectionState&>(peer) = {};
    peer.has_logged_loss = false;  // For data that completed at the inject level, the log is the only report.
    contexts_.on_closed(peer, cause);
    if (manager_.on_closed(peer, cause)) peer.final_error = cause;
    const auto note_end = [&](Peer& ended) {
        ended.has_left |= receives_outlast_peers_ && cause == Status::peer_closed;
        if (!keeps_receives) ended.unprobed_error = cause;
        if (is_final(cause) && !ended.address.is_bare()) ended.final_error = cause;
    };
    note_end(peer);
    if (peer.has_aliases()) peer.for_each_twin(note_end);
    for (auto* ops : {&peer.initiated, &peer.assisting}) {
        for (Op& op : *ops) {
            op.owes_finish = op.owes_notice = false;
            if (!op.only_awaits_device()) rendezvous_.abort(op, cause);
        }
    }
    one_sided_.on_closed(peer);
    notices_.on_closed(peer);
    exports_.on_closed(peer);
    receiver_.on_closed(peer, cause);
    // Messages that have arrived are handed over first.
    peer.owes_end_report =
        peer.final_error != Status::ok && !peer.has_aliases() && stager_.is_uploading_for(peer);
    if (!peer.owes_end_report) report_end(peer, cause, keeps_receives);
    flow_control_.restart(peer);
    peers_.split(peer, cause);
    peers_.schedule(peer);
}

void Engine::report_end(Peer& peer, Status cause, bool keeps_receives) {
    if (!keeps_receives && !peer.has_left) receiver_.fail_directed(peer, cause);
    roster_.on_closed(peer, cause);
    peer.for_each_twin([&](Peer& twin) {
        if (twin.is_alias) roster_.on_closed(twin, cause);
    });
}

void Engine::on_copied(Op& op, driver::Access direction, bool succeeded) {
    if (op.is_one_sided) {
        one_sided_.on_copied(op, succeeded);
    } else {
        rendezvous_.on_copied(op, direction, succeeded);
    }
    serve_scheduled();
}

void Engine::on_revoked(Op& op) {
    operations_.finish_if_done(op);
    serve_scheduled();
}

// A sink that has failed takes the rest of its bytes all the same. A source has to stop, and tell the peer.
void Engine::on_staged(Op& op, driver::Access access) {
    Peer& peer = *op.peer;
    const bool is_source = access == driver::Access::read;
    if (!is_source || !op.has_bad_memory || op.status != Status::ok || op.is_transferred()) {
        operations_.finish_if_done(op);
    } else if (op.is_initiated()) {
        if (!canceller_.end(op, Status::bad_memory)) peer.connection->abort(Status::out_of_memory);
    } else {
        op.owes_finish = true;
        rendezvous_.abort(op, Status::bad_memory);
    }
    if (peer.owes_end_report && !stager_.is_uploading_for(peer)) {
        peer.owes_end_report = false;
        if (peer.final_error != Status::ok) report_end(peer, peer.final_error, false);
    }
    if (is_source) peers_.schedule(peer);
    serve_scheduled();
}

void Engine::on_deadline(wire::OpId id, Status cause) {
    canceller_.end(*operations_.all().find(id), cause);
    serve_scheduled();
}

void Engine::on_address_removed(PeerId id, const driver::Address& address) {
    while (Peer* peer = peers_.on_removed(id, address)) {
        if (peer->connection != nullptr) connections_.watch(*peer);
        roster_.on_removed(*peer, id);
        peers_.schedule(*peer);
    }
    contexts_.forget_unnamed();
    serve_scheduled();
}

bool Engine::evict(const memory::Region& region) {
    const bool is_unused = target_.evict(region);
    return evict_export(region) && is_unused;
}

bool Engine::evict_export(const memory::Region& region) {
    const bool is_free = exports_.evict(region);
    serve_scheduled();
    return is_free;
}

bool Engine::has_drained(bool transmits, bool resets) {
    bool is_drained = true;
    operations_.all().for_each([&](const Op& op) {
        if (op.is_for_peer() || op.reported || op.is_initiated() != transmits) return;
        is_drained = false;
        if (resets && op.peer != nullptr && op.peer->connection != nullptr)
            op.peer->connection->abort(Status::cancelled);
    });
    serve_scheduled();
    return is_drained;
}

void Engine::begin_close(std::vector<Failure>* failures) {
    operations_.begin_close(failures);
    shared_.leave();
    manager_.begin_close();
    peers_.all().for_each([](Peer& peer) { peer.is_kept_alive = false; });
    receiver_.cancel_all();
}

bool Engine::continue_close() {
    bool all_closed = true;
    peers_.all().for_each([&](Peer& peer) {
        driver::Connection* connection = peer.connection;
        if (connection == nullptr) return;
        all_closed = false;
        // The program regards a copied send as done, so such a send waits for its match for as long as the
        // close lasts.
        for (Op& op : peer.initiated) {
            const bool awaits_match = op.kind == Kind::send && (op.waits & wait::clear_to_send) != 0;
            if (awaits_match && !op.is_copy && !close_awaits_matches_)
                rendezvous_.abort(op, Status::cancelled);
        }
        const bool has_all = connection->acknowledged == connection->sent ||
                             driver::has_reached(connection->acknowledged, peer.last_finish);
        if (!peer.is_awaited() && has_all) connection->abort(Status::closed);
    });
    serve_scheduled();
    return all_closed;
}

bool Engine::end_close() {
    bool is_borrowed = false;
    peers_.all().for_each([&](Peer& peer) {
        if (peer.connection == nullptr) return;
        if (peer.connection->is_borrowing()) {
            is_borrowed = true;
            return peer.connection->abort(Status::closed);
        }
        peer.connection->drop();
        on_closed(peer, Status::closed);
    });
    connections_.use({});
    return !is_borrowed && operations_.all().size() == 0 && exports_.is_idle();
}

}  // namespace braid::message
