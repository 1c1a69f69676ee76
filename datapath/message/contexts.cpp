#include "datapath/message/contexts.hpp"

#include "datapath/message/engine.hpp"

namespace braid::message {
namespace {

// The inverse of context_of().
constexpr PeerId entry_of(PeerId id) {
    return PeerId{static_cast<std::uint32_t>(id) % (1U << 23)};
}
constexpr std::uint8_t index_of(PeerId id) {
    return static_cast<std::uint32_t>(id) >> 23;
}
static_assert(entry_of(context_of(PeerId{77}, 255)) == PeerId{77});
static_assert(index_of(context_of(PeerId{77}, 255)) == 255);

/// The count is zero already if the peer's connection has ended.
void stop_watching(Peer& first) {
    if (first.watchers > 0) --first.watchers;
}

}  // namespace

// Unlike a transport's connection, a lookup ends within the call. That destroys no peer, so its callers may
// go on.
void Contexts::Lookup::abort(Status cause) noexcept {
    placeholder->engine.on_closed(*placeholder, cause);
}

template <class Fields>
bool Contexts::send(Peer& peer, const Fields& fields) {
    Buffer body = buffers_.copy_of(std::as_bytes(std::span(&fields, 1)));
    return body && operations_.reply_with(peer, Fields::kind, std::move(body));
}

Status Contexts::add(std::size_t index, const driver::Address& address) {
    if (index == 0 || index >= own_.size()) return Status::invalid_argument;
    own_[index] = address;
    for (auto query = deferred_.begin(); query != deferred_.end();) {
        if (query->second.index != index) {
            ++query;
        } else if (answer(*query->first, query->second)) {
            query = deferred_.erase(query);
        } else {
            return Status::out_of_memory;
        }
    }
    return Status::ok;
}

// Queries count as served operations, which bounds what a peer can leave here.
Status Contexts::on_query(Peer& peer, const wire::ContextQuery& query) {
    if (peer.is_at_serving_limit()) return Status::protocol_error;
    const bool must_wait = query.index > 0 && query.index < own_.size() && !own_[query.index];
    if (!(must_wait ? try_to_grow([&] { deferred_.emplace(&peer, query); }) : answer(peer, query)))
        return Status::out_of_memory;
    ++peer.serving;
    return Status::ok;
}

bool Contexts::answer(Peer& peer, const wire::ContextQuery& query) {
    const auto address = query.index < own_.size() ? own_[query.index] : std::nullopt;
    if (!send(peer, wire::ContextAnswer{query.index, address.value_or(driver::Address{})})) return false;
    peer.replies.last()->is_counted = true;
    return true;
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
    // It has started, so receives that are directed at it fail if it does not answer.
    first->was_heard = true;
    if (first->directed_receives > 0) connections_.watch(*first);
    return Status::ok;
}

Peer* Contexts::resolve(PeerId id, Status& failure) {
    failure = Status::unknown_peer;
    if (id == any_peer || index_of(id) == 0 || context_of(entry_of(id), index_of(id)) != id) return nullptr;
    Peer* first = peers_.resolve(entry_of(id), failure);
    if (first == nullptr) return nullptr;

    failure = Status::out_of_memory;
    const std::pair key(first, index_of(id));
    auto found = lookups_.find(key);
    if (found == lookups_.end()) {
        if (first->final_error != Status::ok) return first;
        if (!try_to_grow([&] { found = lookups_.try_emplace(key).first; })) return nullptr;
        ++first->holds;
    }
    Lookup& lookup = found->second;
    if (lookup.is_asking()) return lookup.placeholder;
    if (!lookup.address) return first->final_error != Status::ok ? first : ask(*first, index_of(id), lookup);

    Peer* peer = peers_.find_or_create(*lookup.address);
    // No table entry keeps the peer, so schedule it for disposal in case the post is refused.
    if (peer != nullptr && peer->connection == nullptr) peers_.schedule(*peer);
    return peer;
}

/// Returns the placeholder. Null if memory ran out.
Peer* Contexts::ask(Peer& first, std::uint8_t index, Lookup& lookup) {
    if (lookup.placeholder == nullptr) {
        lookup.placeholder = peers_.create_unlisted(first.address);
        if (lookup.placeholder == nullptr) return nullptr;
        ++lookup.placeholder->holds;
        ++first.holds;
        lookup.placeholder->principal = &first;
    }
    if (first.connection == nullptr && !connections_.connect(first)) return nullptr;
    if (!lookup.has_query && !send(first, wire::ContextQuery{index})) return nullptr;
    lookup.has_query = true;
    ++first.watchers;

    Peer& placeholder = *lookup.placeholder;
    placeholder.connection = &lookup;
    placeholder.final_error = Status::ok;
    placeholder.owes_identity = true;  // That frame is refused, so no operation prepares one of its own.
    return &placeholder;
}

Status Contexts::on_answer(Peer& peer, const wire::ContextAnswer& answer) {
    if (answer.index > UINT8_MAX) return Status::protocol_error;  // No query has such an index.
    const bool exists = answer.address.is_valid() && !answer.address.is_bare();
    const auto hand_over = [&](Peer& first) {
        const auto found = lookups_.find({&first, answer.index});
        if (found == lookups_.end()) return true;
        Lookup& lookup = found->second;
        lookup.has_query = false;
        if (!lookup.is_asking()) return true;
        Peer* context = exists ? peers_.find_or_create(answer.address) : nullptr;
        if (exists && context == nullptr) return false;
        if (context == nullptr || context->final_error != Status::ok) {
            lookup.abort(context != nullptr ? context->final_error : Status::unreachable);
            return true;
        }
        peers_.schedule(*context);
        if (context->connection == nullptr && !connections_.connect(*context)) return false;
        move_requests(*lookup.placeholder, *context);
        connections_.watch(*context);
        lookup.address = answer.address;
        stop_watching(peer);
        release_placeholder(lookup);
        return true;
    };

    // The query may have been made under another of the peer's addresses.
    bool is_done = hand_over(peer);
    peer.for_each_twin([&](Peer& twin) { is_done = is_done && hand_over(twin); });
    return is_done ? Status::ok : Status::out_of_memory;
}

/// The placeholder must have no operations.
void Contexts::release_placeholder(Lookup& lookup) {
    Peer* placeholder = std::exchange(lookup.placeholder, nullptr);
    if (placeholder == nullptr) return;
    placeholder->connection = nullptr;
    --placeholder->holds;
    peers_.schedule(*placeholder);
}

// A context that has gone is looked up again, since its first may have restarted with new ones.
void Contexts::on_closed(Peer& peer, Status cause) {
    peer.serving -= deferred_.erase(&peer);
    for (auto& [key, lookup] : lookups_) {
        Peer& first = key.first->carrier();
        if (lookup.placeholder == &peer) stop_watching(first);
        if (&first == &peer) lookup.has_query = false;
        if (&first == &peer && lookup.is_asking()) lookup.abort(cause);
        if (lookup.address == peer.address) lookup.address.reset();
    }
}

void Contexts::forget_unnamed() {
    for (auto entry = lookups_.begin(); entry != lookups_.end();) {
        Peer& first = *entry->first.first;
        if (first.id != any_peer || entry->second.is_asking()) {
            ++entry;
            continue;
        }
        release_placeholder(entry->second);
        entry = lookups_.erase(entry);
        --first.holds;
        peers_.schedule(first);
    }
}

}  // namespace braid::message
