#include "datapath/session/directory.hpp"

namespace braid::session {
namespace {

bool make_room(std::vector<Session*>& slots, std::size_t index) {
    return index < slots.size() || try_to_grow([&] { slots.resize(index + 1); });
}

}  // namespace

Session* Directory::resolve_afresh(PeerId id, Status& failure) {
    const driver::Address* address = book_.at(id);
    failure = address == nullptr ? Status::unknown_peer : Status::out_of_memory;
    const auto index = static_cast<std::uint32_t>(id);
    if (address == nullptr || !make_room(by_id_, index)) return nullptr;

    Session* session = find_for_entry(id, *address);
    if (session == nullptr) session = create(*address);
    if (session != nullptr) name(*session, id);
    return by_id_[index] = session;
}

// Two sessions with one endpoint would evict each other, so a bare and a full entry share one. It is then
// tied to that life, and when the life ends the bare entry moves on alone.
Session* Directory::find_for_entry(PeerId id, const driver::Address& address) {
    if (address.is_bare()) {
        Session* open = by_home_.find(address.home,
                                      [&](const Session& session) { return session.state >= State::bound; });
        return open != nullptr ? open : find(address);
    }
    Session* session = find(address);
    if (session == nullptr || !session->address.is_bare()) return session;
    if (session->state >= State::bound && session->remote_incarnation != address.incarnation) return nullptr;
    session->address = address;
    session->id = id;
    return session;
}

// The same life of the endpoint if there is one; else, across a bare address, one that is not known dead.
Session* Directory::find(const driver::Address& address) const {
    Session* same = by_home_.find(address.home, [&](const Session& session) {
        return session.address.incarnation == address.incarnation;
    });
    if (same != nullptr) return same;
    return by_home_.find(address.home, [&](const Session& session) {
        return session.address.overlaps(address) && session.fate == Status::ok;
    });
}

Session* Directory::find_or_create(const driver::Address& address) {
    Session* known = find(address);
    return known != nullptr ? known : create(address);
}

Session* Directory::create(const driver::Address& address) {
    if (!by_home_.reserve() || !timers_.reserve(size() + 1)) return nullptr;
    Session* session = client_.create_session();
    if (session == nullptr) return nullptr;
    if (!make_room(by_index_, session->index)) {
        client_.destroy_session(*session);
        return nullptr;
    }
    session->address = address;
    by_index_[session->index] = session;
    by_home_.add(*session);
    name(*session, book_.find(address));
    return session;
}

void Directory::destroy(Session& session) {
    by_home_.remove(session);
    by_index_[session.index] = nullptr;
    client_.destroy_session(session);
}

// A session that only a bare entry names follows whoever listens there, through restarts.
void Directory::name(Session& session, PeerId id) {
    if (id == any_peer) return;
    if (session.id == any_peer) session.id = id;
    if (session.id == id && session.fate == Status::ok && book_.at(id)->is_bare())
        session.address = *book_.at(id);
}

void Directory::on_inserted(PeerId id) {
    if (by_home_.empty()) return;
    if (Session* session = find(*book_.at(id))) name(*session, id);
}

Session* Directory::on_removed(PeerId id, const driver::Address& address) {
    const auto index = static_cast<std::uint32_t>(id);
    if (index < by_id_.size()) by_id_[index] = nullptr;
    Session* session = by_home_.find(address.home, [&](const Session& at) { return at.id == id; });
    if (session != nullptr) session->id = book_.find(session->address);
    return session;
}

}  // namespace braid::session
