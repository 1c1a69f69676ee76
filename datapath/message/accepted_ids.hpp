#pragma once

#include <vector>

#include "datapath/message/address_book.hpp"
#include "datapath/message/peer.hpp"

namespace braid::message {

/// Finds the peers that an endpoint has accepted, by id. The ids count up, so that a late completion or reply
/// is never taken for a later peer's. An id whose slot is in use is skipped, so a lookup is one load.
class AcceptedIds {
public:
    [[gnu::always_inline]] Peer* find(PeerId id) const {
        Peer* peer = slots_.empty() ? nullptr : slots_[slot_of(id, slots_)];
        return peer != nullptr && peer->id == id ? peer : nullptr;
    }

    /// Sets the peer's id. False if memory ran out.
    bool add(Peer& peer, AddressBook& book) {
        if (2 * count_ >= slots_.size() && !try_to_grow([&] { grow(); })) return false;
        do {
            peer.id = book.next_accepted_id();
        } while (slots_[slot_of(peer.id, slots_)] != nullptr);
        slots_[slot_of(peer.id, slots_)] = &peer;
        ++count_;
        return true;
    }

    void remove(const Peer& peer) {
        slots_[slot_of(peer.id, slots_)] = nullptr;
        --count_;
    }

private:
    static std::size_t slot_of(PeerId id, const std::vector<Peer*>& slots) {
        return static_cast<std::uint32_t>(id) & (slots.size() - 1);
    }

    void grow() {
        std::vector<Peer*> larger(std::max<std::size_t>(16, 2 * slots_.size()));
        for (Peer* peer : slots_) {
            if (peer != nullptr) larger[slot_of(peer->id, larger)] = peer;
        }
        slots_.swap(larger);
    }

    std::vector<Peer*> slots_;
    std::size_t count_ = 0;
};

}  // namespace braid::message
