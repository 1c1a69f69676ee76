#pragma once

#include <vector>

#include "datapath/session/address_book.hpp"
#include "datapath/session/homes.hpp"

namespace braid::session {

/// Finds an endpoint's Session for a table index, an address or a token. It makes one at first use, so a
/// peer that is never contacted costs its table entry and nothing more.
class Directory {
public:
    Directory(const AddressBook& book, Client& client, Timers& timers)
        : book_(book), client_(client), timers_(timers) {}

    /// Null, with the cause, if the table has no such entry or memory ran out.
    Session* resolve(PeerId id, Status& failure) {
        const auto index = static_cast<std::uint32_t>(id);
        Session* known = index < by_id_.size() ? by_id_[index] : nullptr;
        if (known != nullptr && known->is_open()) [[likely]]
            return known;
        return resolve_afresh(id, failure);
    }

    Session* at(std::uint32_t index) const { return index < by_index_.size() ? by_index_[index] : nullptr; }

    Session* find(const wire::Token& token) const {
        Session* session = at(token.index);
        return session != nullptr && session->is_open() && session->nonce == token.nonce ? session : nullptr;
    }

    Session* find(const driver::Address& address) const;
    /// Null if memory ran out.
    Session* find_or_create(const driver::Address& address);
    void destroy(Session& session);

    void on_inserted(PeerId id);
    /// Call after the entry has left the table. Returns a session that it named: call until there is none.
    Session* on_removed(PeerId id, const driver::Address& address);

    std::size_t size() const { return by_home_.size(); }

    template <class Visitor>
    void for_each(Visitor&& visit) const {
        for (Session* session : by_index_) {
            if (session != nullptr) visit(*session);
        }
    }

private:
    Session* resolve_afresh(PeerId id, Status& failure);
    Session* find_for_entry(PeerId id, const driver::Address& address);
    Session* create(const driver::Address& address);
    void name(Session& session, PeerId id);

    const AddressBook& book_;
    Client& client_;
    Timers& timers_;
    std::vector<Session*> by_id_;
    std::vector<Session*> by_index_;
    Homes by_home_;
};

}  // namespace braid::session
