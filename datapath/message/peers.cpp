#include "datapath/message/peers.hpp"

namespace braid::message {

using driver::Address;

Peers::~Peers() {
    pool_.for_each([&](Peer& peer) { timers_.retire(peer); });
}

Peer* Peers::resolve(PeerId id, Status& failure) {
    if (Peer* peer = connected(id)) return peer;
    const Address* address = book_.at(id);
    failure = address == nullptr ? Status::unknown_peer : Status::out_of_memory;
    const auto index = static_cast<std::uint32_t>(id);
    if (address == nullptr) return nullptr;
    if (index >= by_id_.size() && !try_to_grow([&] { by_id_.resize(index + 1); })) return nullptr;

    Peer* peer = find_for_entry(id, *address);
    if (peer == nullptr) peer = create(*address);
    if (peer != nullptr) name(*peer, id);
    return by_id_[index] = peer;
}

// Two endpoints have one connection at most, so a bare and a full entry share one Peer. That is then tied
// to one incarnation of the endpoint, and when that ends the bare entry gets a new Peer.
Peer* Peers::find_for_entry(PeerId id, const Address& address) {
    if (address.is_bare()) {
        Peer* established = find_at_home(address, [](const Peer& peer) { return peer.is_established; });
        return established != nullptr ? established : find(address);
    }
    Peer* peer = find(address);
    if (peer == nullptr || !peer->address.is_bare()) return peer;
    if (peer->is_established && peer->incarnation != address.incarnation) return nullptr;
    peer->address = address;
    peer->id = id;
    return peer;
}

// The same incarnation if there is one; else, across a bare address, one that is not known dead.
Peer* Peers::find(const Address& address) const {
    const auto is_same = [&](const Peer& peer) { return peer.address.incarnation == address.incarnation; };
    const auto may_be_same = [&](const Peer& peer) {
        return peer.address.overlaps(address) && peer.final_error == Status::ok;
    };
    Peer* same = find_at_home(address, is_same);
    return same != nullptr ? same : find_at_home(address, may_be_same);
}

Peer* Peers::create(const Address& address) {
    if (!by_address_.reserve() || !pool_.reserve() || !timers_.enroll()) return nullptr;
    Peer* peer = pool_.create(engine_, address);
    by_address_.push({lookup_hash(address)}, *peer);
    name(*peer, book_.find(address));
    return peer;
}

void Peers::dispose_if_unused(Peer& peer) {
    if (peer.id != any_peer || peer.is_awaited() || peer.message_grant.held() != 0 || peer.flushes != 0)
        return;
    unlink<Ready>(peer);
    by_address_.remove({lookup_hash(peer.address)}, peer);
    timers_.retire(peer);
    pool_.destroy(peer);
}

// A peer that only a bare entry names follows whoever listens there, through restarts.
void Peers::name(Peer& peer, PeerId id) {
    if (id == any_peer) return;
    if (peer.id == any_peer) peer.id = id;
    if (peer.id == id && peer.final_error == Status::ok && book_.at(id)->is_bare())
        peer.address = *book_.at(id);
}

void Peers::on_inserted(PeerId id) {
    if (Peer* peer = by_address_.empty() ? nullptr : find(*book_.at(id))) name(*peer, id);
}

Peer* Peers::on_removed(PeerId id, const Address& address) {
    const auto index = static_cast<std::uint32_t>(id);
    if (index < by_id_.size()) by_id_[index] = nullptr;
    Peer* peer = find_at_home(address, [&](const Peer& candidate) { return candidate.id == id; });
    if (peer != nullptr) peer->id = book_.find(peer->address);
    return peer;
}

}  // namespace braid::message
