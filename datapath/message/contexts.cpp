#include "datapath/message/contexts.hpp"

namespace braid::message {
namespace {

// The inverse of context_of().
constexpr PeerId entry_of(PeerId id) {
    return PeerId{static_cast<std::uint32_t>(id) % (1U << 23)};
}
constexpr std::uint8_t index_of(PeerId id) {
    return static_cast<std::uint32_t>(id) >> 23;
}
static_assert(entry_of(context_of(PeerId{77}, 255)) == PeerId{77} &&
              index_of(context_of(PeerId{77}, 255)) == 255);

}  // namespace

bool Contexts::add(std::size_t index, const driver::Address& address) {
    if (index == 0 || index >= own_.size()) return false;
    own_[index] = address;
    return true;
}

template <class Fields>
bool Contexts::send(Peer& peer, const Fields& fields) {
    Buffer body = buffers_.copy_of(std::as_bytes(std::span(&fields, 1)));
    return body && operations_.reply_with(peer, Fields::kind, std::move(body));
}

Peer* Contexts::resolve(PeerId id, Status& failure) {
    failure = Status::unknown_peer;
    if (id == any_peer || context_of(entry_of(id), index_of(id)) != id || index_of(id) == 0) return nullptr;
    failure = Status::out_of_memory;
    Lookup* lookup = nullptr;
    if (!try_to_grow([&] { lookup = &lookups_[id]; })) return nullptr;
    Peer* peer = find_or_ask(id, *lookup, failure);
    if (peer == nullptr && failure != Status::again) lookups_.erase(id);
    return peer;
}

Peer* Contexts::find_or_ask(PeerId id, Lookup& lookup, Status& failure) {
    if (lookup.status == Status::ok) {
        Peer* peer = peers_.find_or_create(lookup.address);
        // No table entry keeps it, so it goes again if the post is refused.
        if (peer != nullptr && peer->connection == nullptr) peers_.schedule(*peer);
        return peer;
    }
    if (lookup.status != Status::again || lookup.is_asked) {
        failure = lookup.status;
        return nullptr;
    }

    Peer* first = peers_.resolve(entry_of(id), failure);
    if (first == nullptr || first->final_error != Status::ok) return first;
    failure = Status::out_of_memory;
    if (first->connection == nullptr && !connections_.connect(*first)) return nullptr;
    if (!send(*first, wire::ContextQuery{static_cast<std::uint32_t>(id), index_of(id)})) return nullptr;
    ++first->watchers;
    lookup = {.address = first->address, .is_asked = true};
    failure = Status::again;
    return nullptr;
}

Status Contexts::on_identity(Peer& peer, const wire::Identity& identity) {
    if (!identity.first.is_valid() || identity.first.is_bare()) return Status::protocol_error;
    if (peer.principal != &peer) return Status::ok;
    // Waiting messages are indexed by their principal.
    if (peer.message_grant.held() != 0) return Status::protocol_error;
    Peer* first = peers_.find_or_create(identity.first);
    if (first == nullptr) return Status::out_of_memory;
    if (first == &peer || first->principal != first) return Status::protocol_error;
    ++first->holds;
    peer.principal = first;
    return Status::ok;
}

Status Contexts::on_query(Peer& peer, const wire::ContextQuery& query) {
    // Bounds the answers that a peer which does not read can leave here.
    if (peer.serving >= 2 * max_unanswered) return Status::protocol_error;
    wire::ContextAnswer answer{.id = query.id, .status = Status::unreachable};
    if (query.index < own_.size()) {
        answer.address = own_[query.index];
        answer.status = answer.address.is_bare() ? Status::again : Status::ok;
    }
    if (!send(peer, answer)) return Status::out_of_memory;
    peer.replies.last()->is_counted = true;
    ++peer.serving;
    return Status::ok;
}

Status Contexts::on_answer(Peer& peer, const wire::ContextAnswer& answer) {
    const auto found = lookups_.find(PeerId{answer.id});
    if (peer.watchers > 0) --peer.watchers;
    // Its table entry may have been removed meanwhile.
    if (found == lookups_.end() || !found->second.is_asked || peers_.find(found->second.address) != &peer)
        return Status::ok;
    const bool is_sound = answer.status == Status::ok
                              ? answer.address.is_valid() && !answer.address.is_bare()
                              : answer.status == Status::again || answer.status == Status::unreachable;
    if (!is_sound) return Status::protocol_error;
    found->second = {.address = answer.address, .status = answer.status};
    return Status::ok;
}

// A context that has gone is looked up again, since its first may have restarted with new ones.
void Contexts::on_closed(const Peer& peer, Status cause) {
    for (auto& [id, lookup] : lookups_) {
        if (lookup.is_asked && peers_.find(lookup.address) == &peer) {
            lookup = {.status = cause};
        } else if (lookup.status == Status::ok && lookup.address == peer.address) {
            lookup = {};
        }
    }
}

void Contexts::on_removed(PeerId entry) {
    std::erase_if(lookups_, [&](const auto& lookup) { return entry_of(lookup.first) == entry; });
}

}  // namespace braid::message
