#pragma once

#include <vector>

#include "datapath/base/keyed_queues.hpp"
#include "datapath/base/pool.hpp"
#include "datapath/message/address_book.hpp"
#include "datapath/message/peer.hpp"

namespace braid::message {

/// An endpoint's peer index: finds the Peer for a table entry or an address. It makes one at first use, so
/// a peer that is never contacted costs its table entry and nothing more.
class Peers {
public:
    Peers(Engine& engine, const AddressBook& book, Timers& timers)
        : engine_(engine), book_(book), timers_(timers) {}
    Peers(const Peers&) = delete;
    Peers& operator=(const Peers&) = delete;
    ~Peers();

    /// The peer of a table entry, if that is known to have a connection.
    [[gnu::always_inline]] Peer* connected(PeerId id) const {
        const auto index = static_cast<std::uint32_t>(id);
        Peer* peer = index < by_id_.size() ? by_id_[index] : nullptr;
        return peer != nullptr && peer->connection != nullptr ? peer : nullptr;
    }

    /// Null, with the cause, if the table has no such entry or memory ran out.
    Peer* resolve(PeerId id, Status& failure);

    Peer* find(const driver::Address& address) const;

    /// Null if memory ran out.
    Peer* create(const driver::Address& address);

    /// Destroys a peer that has no connection, if nothing refers to it any more.
    void dispose_if_unused(Peer& peer);

    void on_inserted(PeerId id);

    /// Call after the entry has left the table. Returns a peer that it named: call until there is none.
    Peer* on_removed(PeerId id, const driver::Address& address);

    /// Has the engine look at the peer before the current call ends: to send its frames or, if it has no
    /// connection, to dispose of it.
    void schedule(Peer& peer) {
        if (!linked<Ready>(peer)) ready_.push_back(peer);
    }

    bool has_scheduled() const { return !ready_.empty(); }
    Peer* take_scheduled() { return ready_.pop_front(); }

    const Pool<Peer>& all() const { return pool_; }

private:
    struct Key {
        std::uint64_t value = 0;

        std::uint64_t hash() const { return spread(value); }
        bool operator==(const Key&) const = default;
    };

    template <class Predicate>
    Peer* find_at_home(const driver::Address& address, Predicate wanted) const {
        return by_address_.find({lookup_hash(address)}, [&](const Peer& peer) {
            return peer.address.home == address.home && wanted(peer);
        });
    }

    Peer* find_for_entry(PeerId id, const driver::Address& address);
    void name(Peer& peer, PeerId id);

    std::vector<Peer*> by_id_;
    List<Peer, Ready> ready_;
    Engine& engine_;
    const AddressBook& book_;
    Timers& timers_;
    Pool<Peer> pool_;
    KeyedQueues<Key, Peer, ByAddress> by_address_;
};

}  // namespace braid::message
