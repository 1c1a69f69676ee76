#include "datapath/message/peers.hpp"

#include <algorithm>

namespace braid::message {

using driver::Address;

Peers::~Peers() {
    pool_.for_each([&](Peer& peer) { timers_.retire(peer); });
}

Peer* Peers::resolve(PeerId id, Status& failure) {
    if (Peer* peer = connected(id)) return peer;
    if (Peer* peer = accepted_.find(id)) return &peer->carrier();
    const Address* address = book_.at(id);
    failure = address == nullptr ? Status::unknown_peer : Status::out_of_memory;
    const auto index = static_cast<std::uint32_t>(id);
    if (address == nullptr) return nullptr;
    if (index >= by_id_.size() && !try_to_grow([&] { by_id_.resize(index + 1); })) return nullptr;

    Peer* peer = find_for_entry(id, *address);
    if (peer == nullptr) peer = create_after(by_id_[index], *address);
    if (peer == nullptr) return nullptr;
    name(*peer, id);
    return by_id_[index] = &peer->carrier();
}

/// A bare entry that shared the peer of a full address gets its own when that has ended. It must still report
/// that one's failures, and find its messages.
Peer* Peers::create_after(Peer* former, const Address& address) {
    Peer* peer = create(address);
    if (peer == nullptr || former == nullptr || former->final_error == Status::ok) return peer;
    peer->failures = former->failures;
    peer->was_heard = former->was_heard;
    peer->unprobed_error = former->final_error;
    peer->has_left = former->has_left;
    peer->twin = std::exchange(former->twin, peer);
    return peer;
}

Peer* Peers::resolve_own(PeerId id, Status& failure) {
    Peer* const carrier = resolve(id, failure);
    return carrier != nullptr ? &own_peer(id, *carrier) : nullptr;
}

Peer& Peers::own_peer(PeerId id, Peer& carrier) const {
    Peer* own = &carrier;
    carrier.for_each_twin([&](Peer& alias) {
        if (!names(id, *own) && names(id, alias)) own = &alias;
    });
    return *own;
}

// Two endpoints have one connection at most, so a bare and a full entry share one Peer. That is then tied
// to one incarnation of the endpoint, and when that ends the bare entry gets a new Peer.
Peer* Peers::find_for_entry(PeerId id, const Address& address) {
    if (address.is_bare()) {
        Peer* answering = find_at_home(address, [](const Peer& peer) { return peer.incarnation != 0; });
        return answering != nullptr ? answering : find_own(address);
    }
    Peer* peer = find_own(address);
    if (peer == nullptr || !peer->address.is_bare()) return peer;
    if (peer->incarnation != 0 && peer->incarnation != address.incarnation) return nullptr;
    peer->address = address;
    peer->id = id;
    return peer;
}

Peer* Peers::find(const Address& address) const {
    Peer* peer = find_own(address);
    return peer != nullptr ? &peer->carrier() : nullptr;
}

Peer* Peers::find_or_create(const Address& address) {
    Peer* peer = find(address);
    if (peer == nullptr) return create(address);
    const bool is_another = peer->incarnation != 0 && peer->incarnation != address.incarnation;
    return is_another ? create_unnamed(address) : peer;
}

// The same incarnation if there is one; else, across a bare address, one that is not known dead.
Peer* Peers::find_own(const Address& address) const {
    const auto is_same = [&](const Peer& peer) { return peer.address.incarnation == address.incarnation; };
    const auto may_be_same = [&](const Peer& peer) {
        return peer.address.overlaps(address) && peer.final_error == Status::ok;
    };
    Peer* same = find_at_home(address, is_same);
    return same != nullptr ? same : find_at_home(address, may_be_same);
}

Peer* Peers::create(const Address& address) {
    Peer* peer = create_unnamed(address);
    if (peer != nullptr) name(*peer, book_.find(address));
    return peer;
}

Peer* Peers::create_unnamed(const Address& address) {
    Peer* peer = by_address_.reserve() ? create_unlisted(address) : nullptr;
    if (peer != nullptr) by_address_.push({lookup_hash(address)}, *peer);
    return peer;
}

Peer* Peers::create_unlisted(const Address& address) {
    return pool_.reserve() && timers_.enroll() ? pool_.create(engine_, address) : nullptr;
}

void Peers::join(Peer& peer, Peer& carrier) {
    leave_twins(peer);
    leave_twins(carrier);
    return_entries(peer);
    std::swap(peer.twin, carrier.twin);
    peer.is_alias = true;
    ++aliases_;
    rename_ring(carrier);
}

void Peers::split(Peer& carrier, Status cause) {
    if (!carrier.has_aliases()) return;
    return_entries(carrier);
    carrier.for_each_twin([&](Peer& alias) {
        alias.is_alias = false;
        --aliases_;
        alias.incarnation = 0;
        alias.was_heard |= carrier.was_heard;
        // The carrier's operations fail only once a NIC has released their buffers. A flush of the alias no
        // longer waits for that, so the failure is recorded now.
        if (!carrier.initiated.empty()) alias.failures.add(cause);
        schedule(alias);
    });
}

void Peers::leave_twins(Peer& peer) {
    if (peer.twin == &peer || peer.has_aliases()) return;
    Peer* previous = peer.twin;
    while (previous->twin != &peer) previous = previous->twin;
    previous->twin = std::exchange(peer.twin, &peer);
    if (!names(peer.id, peer)) peer.id = book_.find(peer.address);
    rename_ring(*previous);
}

/// Points the table entries of the carrier's aliases back at the aliases.
void Peers::return_entries(Peer& carrier) {
    bool has_entries = false;
    carrier.for_each_twin([&](const Peer& alias) { has_entries |= alias.id != any_peer; });
    if (!has_entries) return;
    for (std::uint32_t index = 0; index < by_id_.size(); ++index) {
        if (by_id_[index] == &carrier) by_id_[index] = &own_peer(PeerId{index}, carrier);
    }
}

const Address* Peers::address_of(PeerId id) const {
    const Peer* accepted = accepted_.find(id);
    return accepted != nullptr ? &accepted->address : book_.at(id);
}

bool Peers::names(PeerId id, const Peer& peer) const {
    const Address* entry = address_of(id);
    return entry != nullptr && entry->overlaps(peer.address);
}

// Completions name the peer that has the connection or the messages. If it has no entry, it takes a twin's.
void Peers::rename_ring(Peer& member) {
    const auto for_each_member = [&](auto visit) {
        visit(member);
        member.for_each_twin(visit);
    };
    PeerId shared = any_peer;
    for_each_member([&](Peer& peer) {
        if (!names(peer.id, peer)) peer.id = book_.find(peer.address);
        shared = std::min(shared, peer.id);
    });
    for_each_member([&](Peer& peer) {
        if (peer.id != any_peer || peer.is_alias) return;
        if (peer.has_aliases() || peer.message_grant.held() != 0) {
            peer.id = shared;
        } else {
            schedule(peer);
        }
    });
}

bool Peers::add_sought(Peer& peer) {
    const std::uint16_t port = port_of(peer.address.home);
    bool is_new = true;  // Without memory, each receive counts as the first.
    try_to_grow([&] { is_new = sought_.insert({port, &peer}).second; });
    return is_new && !heard_ports_.empty() && heard_ports_[port];
}

void Peers::dispose_if_unused(Peer& peer) {
    if (peer.is_alias || peer.is_awaited() || peer.message_grant.held() != 0 || peer.holds != 0) return;
    if (is_accepted(peer.id)) {
        if (accepted_.find(peer.id) == &peer) accepted_.remove(peer);
        // The program may have inserted its address since, and a table entry outlasts a timeout.
        peer.id = book_.find(peer.address);
        if (!is_final(peer.final_error)) peer.final_error = Status::ok;
    }
    if (peer.id != any_peer) return;
    if (peer.principal != &peer && --peer.principal->holds == 0) schedule(*peer.principal);
    leave_twins(peer);
    sought_.erase({port_of(peer.address.home), &peer});
    unlink<Ready>(peer);
    if (linked<ByAddress>(peer)) by_address_.remove({lookup_hash(peer.address)}, peer);
    timers_.retire(peer);
    pool_.destroy(peer);
}

// A peer that only a bare entry names follows whoever listens there, through restarts.
void Peers::name(Peer& peer, PeerId id) {
    if (id == any_peer) return;
    if (peer.id == any_peer) peer.id = id;
    if (peer.id == id && peer.final_error == Status::ok && book_.at(id)->is_bare())
        peer.address = *book_.at(id);
    if (peer.twin != &peer) rename_ring(peer);
}

void Peers::on_inserted(PeerId id) {
    if (Peer* peer = by_address_.empty() ? nullptr : find_own(*book_.at(id))) name(*peer, id);
}

Peer* Peers::on_removed(PeerId id, const Address& address) {
    const auto index = static_cast<std::uint32_t>(id);
    if (index < by_id_.size()) by_id_[index] = nullptr;
    Peer* peer = find_at_home(address, [&](const Peer& candidate) { return candidate.id == id; });
    if (peer == nullptr) return nullptr;
    rename_ring(*peer);
    return &peer->carrier();
}

}  // namespace braid::message
