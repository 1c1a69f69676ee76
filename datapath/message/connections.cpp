#include "datapath/message/connections.hpp"

#include "driver/log.hpp"

namespace braid::message {
namespace {

using namespace std::chrono_literals;

/// How long a handshake may take, and a peer without an id be silent, when the peer timeout is "never".
constexpr Duration default_timeout = 30s;

constexpr Duration longest_tick = 500ms;

/// Pings are resent until they arrive, so a peer with nothing unacknowledged needs only one in so many ticks.
constexpr std::uint32_t ticks_per_idle_ping = 4;

/// The interval divides the timeout, so that the timeout ends on a tick.
Duration tick_interval(Duration peer_timeout) {
    if (peer_timeout == Duration::zero()) return longest_tick;
    return std::max<Duration>(peer_timeout / std::max<Duration::rep>(32, peer_timeout / longest_tick + 1),
                              10us);
}

bool is_stuck(const Peer& peer) {
    return peer.is_refused || !peer.unacknowledged.empty() || !peer.unhandled.empty();
}

/// A frame such as a FIN outlives its operation, and would be resent to a dead peer for ever.
bool has_unacknowledged_packets(const Peer& peer) {
    return peer.connection != nullptr && peer.connection->acknowledged != peer.connection->sent;
}

}  // namespace

Connections::Connections(Peers& peers, BatchClock& clock, Timers& timers, Duration peer_timeout)
    : peers_(peers),
      clock_(clock),
      timers_(timers),
      peer_timeout_(peer_timeout),
      tick_interval_(tick_interval(peer_timeout)) {}

bool Connections::is_local(const driver::Address& address) const {
    return connectors_.local != nullptr &&
           (address.home.family == driver::Family::shm || address.host == connectors_.host);
}

bool Connections::connect(Peer& peer) {
    return connect(peer, peer.address, is_local(peer.address) ? Via::local : Via::network);
}

bool Connections::connect(Peer& peer, const driver::Address& address, Via via) {
    driver::Connector* connector = via == Via::network ? connectors_.network : connectors_.local;
    driver::Connection* connection = connector != nullptr ? connector->connect(address, peer) : nullptr;
    if (connection == nullptr) return false;
    attach(peer, *connection, via);
    return true;
}

Peer* Connections::accept(const driver::Address& address, driver::Connection& connection, Via via) {
    Peer* peer = peers_.find(address);
    if (peer == nullptr) peer = peers_.create(address);
    if (peer == nullptr) return nullptr;
    if (peer->connection != nullptr) {
        // Our network handshake, with a bare address or after a fallback, may still be open when that peer
        // connects by shm.
        if (peer->is_established || !peer->is_on_network) {
            peer->connection->verify();
            return nullptr;
        }
        peer->connection->drop();
    }
    attach(*peer, connection, via);
    return peer;
}

void Connections::attach(Peer& peer, driver::Connection& connection, Via via) {
    peer.connection = &connection;
    peer.is_on_network = via == Via::network;
    peer.last_finish = peer.last_ping = peer.handled_at_tick = connection.handled;
    // No message may go ahead of the identity frame, so their credit is withheld until that is sent.
    if (!first_context_.is_bare() && !std::exchange(peer.owes_identity, true))
        peer.message_allowance.spend(initial_message_credit);
    watch(peer);
}

void Connections::start_watching(Peer& peer) {
    peer.is_watched = true;
    peer.heard = false;
    peer.silent_ticks = 0;
    timers_.fire_by(peer, clock_.now() + tick_interval_);
    // A receive waits for a peer whose connection has ended. Only a new one tells whether it still lives.
    if (peer.connection == nullptr && peer.may_be_alive()) connect(peer);
}

void Connections::seek(Peer& peer) {
    if (peer.address.is_bare() && peers_.add_sought(peer)) identify(peer);
}

void Connections::on_established(const driver::Address& remote) {
    peers_.on_heard(remote, [&](Peer& peer) { identify(peer); });
}

void Connections::identify(Peer& peer) {
    if (peer.connection == nullptr && !peer.is_alias && peer.final_error == Status::ok)
        peer.only_identifies = connect(peer);
}

// Silence is counted in ticks during which this end was running, so its own pauses time no peer out. A peer
// that no address names is watched even while nothing waits for it, or clients that vanish would pile up.
void Connections::on_tick(Peer& peer, Time now) {
    const bool is_awaited = peer.is_awaited() || has_unacknowledged_packets(peer);
    const bool is_half_open = peer.is_on_network && !peer.is_established;
    if (peer.connection != nullptr) {
        peer.is_watched = is_awaited || is_half_open || peer.id == any_peer;
    } else {
        peer.is_watched = is_awaited && peer.was_heard && peer.may_be_alive() && !peer.is_alias;
    }
    if (!peer.is_watched) return;
    timers_.fire_by(peer, now + tick_interval_);
    if (peer.connection == nullptr && !connect(peer)) return;

    peer.silent_ticks = has_made_progress(peer) ? 0 : peer.silent_ticks + 1;
    if (peer.silent_ticks < (is_stuck(peer) ? 1 : ticks_per_idle_ping)) return;
    const Duration silence = tick_interval_ * peer.silent_ticks;
    const bool has_timeout = peer_timeout_ != Duration::zero();
    const Duration timeout = has_timeout ? peer_timeout_ : default_timeout;
    if (silence >= timeout && (has_timeout || (is_half_open && !is_awaited))) {
        peer.connection->abort(Status::peer_timed_out);
    } else if (is_awaited || (!is_half_open && silence >= timeout / 2)) {
        ping(peer);
    }
}

// Incoming frames count as progress only while none of ours is refused or unacknowledged.
bool Connections::has_made_progress(Peer& peer) {
    driver::Connection& connection = *peer.connection;
    const bool has_handled = std::exchange(peer.handled_at_tick, connection.handled) != connection.handled;
    const bool was_heard = std::exchange(peer.heard, false);
    const bool pushes_back = std::exchange(connection.pushed_back, false);
    if (pushes_back && !has_handled && !std::exchange(peer.has_logged_push_back, true)) {
        logf(LogLevel::warn, "sends to {} wait, because it or this process is short of memory or descriptors",
             peer.address);
    }
    return has_handled || pushes_back || (was_heard && !is_stuck(peer));
}

void Connections::ping(Peer& peer) {
    driver::Connection& connection = *peer.connection;
    const bool is_unanswered = connection.handled != connection.sent &&
                               !driver::has_reached(connection.handled, peer.last_ping) &&
                               driver::has_reached(connection.sent, peer.last_ping);
    driver::Frame frame{.head_size = wire::frame_start_size,
                        .flags = driver::Frame::track_handled | driver::Frame::awaited};
    frame.head[0] = static_cast<std::byte>(wire::Control::ping);
    if (!is_unanswered && connection.send(frame)) {
        peer.last_ping = connection.sent;
    } else {
        connection.verify();
    }
}

}  // namespace braid::message
