#pragma once

#include "datapath/base/clock.hpp"
#include "datapath/message/peers.hpp"

namespace braid::message {

/// The transports of an endpoint. `local` is null without shm, and both are once the endpoint has closed.
struct Connectors {
    driver::Connector* local = nullptr;
    driver::Connector* network = nullptr;
    std::uint64_t host = 0;  ///< As in the endpoint's address.
};

enum class Via : std::uint8_t { local, network };

/// Gives peers their connections, and gives up on those that make no progress within the peer timeout.
class Connections {
public:
    /// A `peer_timeout` of zero is never.
    Connections(Peers& peers, BatchClock& clock, Timers& timers, Duration peer_timeout);

    void use(const Connectors& connectors) { connectors_ = connectors; }

    /// For a context other than the first, before it has a connection.
    void set_first_context(const driver::Address& first) { first_context_ = first; }
    const driver::Address& first_context() const { return first_context_; }

    /// Whether shm is the way to that endpoint.
    bool is_local(const driver::Address& address) const;

    /// For a peer that has no connection. False if memory ran out.
    bool connect(Peer& peer);
    bool connect(Peer& peer, const driver::Address& address, Via via);

    /// As driver::Acceptor::accept().
    Peer* accept(const driver::Address& address, driver::Connection& connection, Via via);

    /// Watches the peer for as long as something waits for it.
    void watch(Peer& peer) {
        if (!peer.is_watched) [[unlikely]]
            start_watching(peer);
    }

    /// For the source of a receive, if it has never been heard from. Its bare address may be a second address
    /// of an endpoint that connects under its first, and only dialling can tell. So it is dialled whenever a
    /// peer with the same port connects.
    void seek(Peer& peer);
    /// Dials the sought peers that may be this one.
    void on_established(const driver::Address& remote);

    void on_tick(Peer& peer, Time now);

private:
    void attach(Peer& peer, driver::Connection& connection, Via via);
    void start_watching(Peer& peer);
    void identify(Peer& peer);
    static bool has_made_progress(Peer& peer);
    static void ping(Peer& peer);

    Peers& peers_;
    BatchClock& clock_;
    Timers& timers_;
    Connectors connectors_;
    driver::Address first_context_{};
    Duration peer_timeout_;
    Duration tick_interval_;
};

}  // namespace braid::message
