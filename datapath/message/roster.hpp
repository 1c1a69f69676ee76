#pragma once

#include "datapath/message/operations.hpp"

namespace braid::message {

/// For EndpointOptions::accept_peers: gives ids to the peers that connect, and reports them as they come and
/// go. The entry for a peer's departure is reserved when it joins, so each that has joined also leaves.
class Roster {
public:
    Roster(bool is_enabled, Peers& peers, Connections& connections, Operations& operations)
        : is_enabled_(is_enabled), peers_(peers), connections_(connections), operations_(operations) {}

    /// False if memory ran out, and then nothing has changed.
    bool admit(Peer& peer) {
        if (!is_enabled_ || peer.has_joined || operations_.is_closing()) return true;
        if (peer.final_error != Status::ok) return true;
        if (!operations_.reserve_events(2)) return false;
        if (peer.id == any_peer && !peers_.accept(peer)) {
            operations_.unreserve_events(2);
            return false;
        }
        peer.has_joined = peer.is_kept_alive = true;
        connections_.watch(peer);
        operations_.report_event({.peer = peer.id, .operation = Operation::peer_joined}, peer);
        return true;
    }

    void on_closed(Peer& peer, Status cause) {
        if (!std::exchange(peer.has_joined, false)) return;
        // A late reply must not dial a client that has gone.
        if (is_accepted(peer.id) && !peers_.is_in_table(peer)) peer.final_error = cause;
        operations_.report_event({.peer = peer.id, .status = cause, .operation = Operation::peer_left}, peer);
    }

    /// A peer that has lost its entry of the table, but is still connected, joins again under a new id.
    void on_removed(Peer& peer, PeerId former) {
        if (peer.id != any_peer || !std::exchange(peer.has_joined, false)) return;
        operations_.report_event(
            {.peer = former, .status = Status::unknown_peer, .operation = Operation::peer_left}, peer);
        if (!admit(peer) && peer.connection != nullptr) peer.connection->abort(Status::out_of_memory);
    }

private:
    bool is_enabled_;
    Peers& peers_;
    Connections& connections_;
    Operations& operations_;
};

}  // namespace braid::message
