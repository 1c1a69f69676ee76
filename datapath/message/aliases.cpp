// One endpoint at several addresses. Two endpoints have one connection, but only an answer tells which
// endpoint is behind a bare address, and by then its Peer has operations. So those move to the Peer that has
// the connection, the carrier, and the other becomes its alias: table entries and hellos that lead to an
// alias lead on to the carrier.
//
// That lasts as long as the connection, since different endpoints may listen at the addresses afterwards.
// Peers that have shared a connection are *twins*. Each stays one until it connects again, so that a receive
// from it finds the messages that arrived on the shared connection.

#include "datapath/message/engine.hpp"

namespace braid::message {
namespace {

/// Inserts an operation at or behind `cursor`, which then stands behind it. Null is the end of the list.
template <class Tag>
void insert_as_posted(List<Op, Tag>& ops, Op*& cursor, Op& op) {
    while (cursor != nullptr && cursor->ticket < op.ticket) cursor = ops.after(*cursor);
    if (cursor == nullptr) return ops.push_back(op);
    op.Hook<Tag>::link_before(*cursor);
}

}  // namespace

// Fences and flushes rely on the order of posting.
void move_requests(Peer& from, Peer& to) {
    Op* next_initiated = to.initiated.first();
    Op* next_request = to.requests.first();
    if (next_request != nullptr && next_request->next == Next::continuation)
        next_request = to.requests.after(*next_request);
    while (Op* op = from.requests.pop_front()) {
        unlink<OfPeer>(*op);
        op->peer = &to;
        if (op->is_counted) {
            --from.unanswered;
            ++to.unanswered;
        }
        insert_as_posted(to.initiated, next_initiated, *op);
        insert_as_posted(to.requests, next_request, *op);
    }
    while (Op* query = from.replies.pop_front()) {
        unlink<OfPeer>(*query);
        query->peer = &to;
        to.assisting.push_back(*query);
        to.replies.push_back(*query);
    }
}

/// For a peer whose connection is known to lead to `remote`. From now on that address leads to this peer.
void Engine::adopt_full_address(Peer& peer, const driver::Address& remote) {
    peers_.leave_twins(peer);
    // Without memory, this connection still works, but the endpoint's other addresses do not while it lasts.
    Peer* other = peer.address.is_bare() ? peers_.find_or_create(remote) : nullptr;
    if (other == nullptr || other == &peer) return;
    if (other->connection != nullptr) {
        // Had the other connection been answered, the network would have ended this one. So it can be
        // dropped.
        if (other->is_established || !other->is_on_network) return;
        std::exchange(other->connection, nullptr)->drop();
    }
    merge(*other, peer);
}

/// For a peer that has no connection. False unless another has one with `remote`.
bool Engine::join_connected(Peer& peer, const driver::Address& remote) {
    Peer* carrier = peers_.find(remote);
    if (carrier == nullptr || carrier->connection == nullptr) return false;
    if (carrier->incarnation != 0 && carrier->incarnation != remote.incarnation) return false;
    // On one host, shm does better than a handshake over the network, which may get no answer.
    if (connections_.is_local(remote) && carrier->is_on_network && carrier->address.is_bare() &&
        !carrier->is_established) {
        return false;
    }
    merge(peer, *carrier);
    return true;
}

void Engine::merge(Peer& peer, Peer& carrier) {
    carrier.watchers += peer.watchers;
    static_cast<ConnectionState&>(peer) = {.incarnation = carrier.incarnation};
    peer.final_error = Status::ok;
    peers_.join(peer, carrier);
    if (!peer.requests.empty()) carrier.only_identifies = false;
    move_requests(peer, carrier);
    receiver_.merge(peer, carrier, peers_.all());
    connections_.watch(carrier);
    peers_.schedule(carrier);
}

}  // namespace braid::message
