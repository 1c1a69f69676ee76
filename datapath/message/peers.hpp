#pragma once

#include <set>
#include <vector>

#include "datapath/base/keyed_queues.hpp"
#include "datapath/base/pool.hpp"
#include "datapath/base/port.hpp"
#include "datapath/message/accepted_ids.hpp"

namespace braid::message {

/// An endpoint's peer index: finds the Peer for a table entry or an address. It makes one at first use, so
/// a peer that is never contacted costs its table entry and nothing more.
class Peers {
public:
    Peers(Engine& engine, AddressBook& book, Timers& timers)
        : engine_(engine), book_(book), timers_(timers) {}
    Peers(const Peers&) = delete;
    Peers& operator=(const Peers&) = delete;
    ~Peers();

    /// The peer of a table entry, if that is known to have a connection.
    [[gnu::always_inline]] Peer* connected(PeerId id) const {
        const auto index = static_cast<std::uint32_t>(id);
        Peer* peer = index < by_id_.size() ? by_id_[index] : accepted_.find(id);
        return peer != nullptr && peer->connection != nullptr ? peer : nullptr;
    }

    /// Never an alias. Null, with the cause, if the table has no such entry or memory ran out.
    Peer* resolve(PeerId id, Status& failure);
    /// Likewise, but the entry's own peer even if that is an alias.
    Peer* resolve_own(PeerId id, Status& failure);

    /// Never an alias.
    Peer* find(const driver::Address& address) const;
    /// For a full address. Makes a peer if none may be that incarnation. Null if memory ran out.
    Peer* find_or_create(const driver::Address& address);

    /// Null if memory ran out.
    Peer* create(const driver::Address& address);
    /// Likewise, a peer that neither its address nor a table entry finds.
    Peer* create_unlisted(const driver::Address& address);

    /// Gives a peer that has no id one that lasts for as long as the peer does. False if memory ran out.
    bool accept(Peer& peer) { return accepted_.add(peer, book_); }
    bool is_in_table(const Peer& peer) const { return book_.find(peer.address) != any_peer; }
    /// Of a table entry or an accepted peer. Null if there is none.
    const driver::Address* address_of(PeerId id) const;

    /// Makes an alias of `peer`, which has no connection. Its own aliases go with it.
    void join(Peer& peer, Peer& carrier);
    /// The carrier's connection has ended. Its aliases become peers of their own, but stay its twins.
    void split(Peer& carrier, Status cause);
    /// Takes the peer out of a ring that has been split.
    void leave_twins(Peer& peer);

    /// Keeps the peer for on_heard(). True if it was not sought before, and a peer with its port has been
    /// heard from.
    bool add_sought(Peer& peer);

    /// Visits the sought peers that have the port of this address, and have still not been heard from.
    template <class Visitor>
    void on_heard(const driver::Address& address, Visitor visit) {
        if (address.home.family != driver::Family::ip) return;
        const std::uint16_t port = port_of(address.home);
        if (try_to_grow([&] { heard_ports_.resize(1 << 16); })) heard_ports_[port] = true;
        for (auto at = sought_.lower_bound({port, nullptr}); at != sought_.end() && at->first == port;) {
            if (at->second->was_heard) {
                at = sought_.erase(at);
            } else {
                visit(*(at++)->second);
            }
        }
    }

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
    std::size_t count_without_aliases() const { return pool_.size() - aliases_; }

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
    Peer* find_own(const driver::Address& address) const;
    Peer& own_peer(PeerId id, Peer& carrier) const;
    Peer* create_after(Peer* former, const driver::Address& address);
    Peer* create_unnamed(const driver::Address& address);
    void name(Peer& peer, PeerId id);
    bool names(PeerId id, const Peer& peer) const;
    void rename_ring(Peer& member);
    void return_entries(Peer& carrier);

    std::vector<Peer*> by_id_;
    AcceptedIds accepted_;
    List<Peer, Ready> ready_;
    Engine& engine_;
    AddressBook& book_;
    Timers& timers_;
    Pool<Peer> pool_;
    KeyedQueues<Key, Peer, ByAddress> by_address_;
    std::size_t aliases_ = 0;
    std::set<std::pair<std::uint16_t, Peer*>> sought_;  ///< By port.
    std::vector<bool> heard_ports_;
};

}  // namespace braid::message
