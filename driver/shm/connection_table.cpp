#include "driver/shm/connection_table.hpp"

#include <cerrno>

#include "driver/grow.hpp"
#include "driver/log.hpp"
#include "driver/shm/errors.hpp"

namespace braid::driver::shm {
namespace {

// False if a connection has found the channel through pairing already. It may even be in use anew.
bool is_on_offer(const Channel& channel, const ConnectRequest& request) {
    return channel.attention.load() == Attention::unmet &&
           channel.state.load().generation == request.generation;
}

bool is_closed_and_empty(const Segment& segment, const Channel& channel) {
    if (channel.state.load().cause == Status::ok) return false;
    const std::uint32_t first = channel.first_slot.load();
    return first >= segment.slots.size() || segment.slots[first].sequence.load() != 0;
}

}  // namespace

void ConnectionTable::add_endpoint(LocalEndpoint& endpoint) {
    const std::uint64_t incarnation = endpoint.address.incarnation;
    const bool is_ours = (incarnation & local_transport_mask) == services_.peers.own_id();
    if (!is_ours || !endpoints_.emplace(incarnation, &endpoint).second) {
        throw Error(Status::invalid_argument,
                    fmt::format("shm: {:016x} is not a free incarnation of this transport", incarnation));
    }
    services_.peers.directory().set_open(incarnation, true);
}

void ConnectionTable::stop_accepting(LocalEndpoint& endpoint) {
    if (!std::exchange(endpoint.is_accepting, false)) return;
    endpoints_.erase(endpoint.address.incarnation);
    services_.peers.directory().set_open(endpoint.address.incarnation, false);
    for (const auto& connection : all_) {
        if (connection && connection->endpoint() == &endpoint && !connection->has_handler())
            connection->drop();
    }
    // Now, since the program may not poll this domain again.
    take_requests();
}

void ConnectionTable::remove_endpoint(LocalEndpoint& endpoint) {
    stop_accepting(endpoint);
    for (const auto& connection : all_) {
        if (connection && connection->endpoint() == &endpoint) connection->drop();
    }
}

LocalEndpoint* ConnectionTable::find_endpoint(std::uint64_t incarnation) const {
    const auto found = endpoints_.find(incarnation);
    return found == endpoints_.end() ? nullptr : found->second;
}

bool ConnectionTable::seems_closed(std::uint64_t incarnation) const {
    if ((incarnation & local_transport_mask) == services_.peers.own_id())
        return !endpoints_.contains(incarnation);
    return services_.peers.directory().seems_closed(incarnation);
}

ShmConnection* ConnectionTable::first_between(const Peer& peer, std::uint64_t local, std::uint64_t remote) {
    for (ShmConnection& connection : peer.connections) {
        if (connection.joins(local, remote) && !connection.is_finished()) return &connection;
    }
    return nullptr;
}

ShmConnection& ConnectionTable::create(LocalEndpoint& endpoint, std::shared_ptr<Peer> peer,
                                       const Address& remote) {
    auto connection = std::make_unique<ShmConnection>(services_, endpoint, std::move(peer), remote);
    if (all_.size() <= connection->index()) all_.resize(connection->index() + 1);
    return *(all_[connection->index()] = std::move(connection));
}

std::shared_ptr<Peer> ConnectionTable::unreachable_peer(const Address& remote) {
    auto peer = std::make_shared<Peer>(0);
    peer->end = has_version_1_listener(remote.incarnation) ? Status::unsupported : Status::unreachable;
    if (peer->end == Status::unsupported && !std::exchange(has_warned_of_version_, true)) {
        logf(LogLevel::warn,
             "shm: {} speaks version 1 and this process version {}; run the same release of Braid in both",
             remote, shm_version);
    }
    return peer;
}

ShmConnection* ConnectionTable::connect(LocalEndpoint& endpoint, const Address& remote,
                                        ConnectionHandler& handler) noexcept try {
    take_requests();
    const bool is_local = remote.host == endpoint.address.host;
    const std::shared_ptr<Peer> peer =
        is_local ? services_.peers.find_or_add(remote.incarnation & local_transport_mask)
                 : unreachable_peer(remote);
    if (peer->segment) services_.peers.probe(*peer);

    // One that the peer has opened, and the endpoint has not yet accepted.
    ShmConnection* connection = first_between(*peer, endpoint.address.incarnation, remote.incarnation);
    if (connection == nullptr || connection->has_handler()) {
        connection = &create(endpoint, peer, remote);
        connection->connect(seems_closed(remote.incarnation));
    }
    connection->set_handler(handler);
    return connection;
} catch (const std::bad_alloc&) {
    return nullptr;
}

bool ConnectionTable::take_requests() noexcept {
    const bool has_read_all = services_.peers.listener().read_all();
    return assign_requests() && has_read_all;
}

bool ConnectionTable::assign_requests() noexcept {
    std::deque<PeerTable::Request>& requests = services_.peers.requests();
    if (requests.empty()) return true;
    if (backoff_.is_waiting()) return false;
    for (; !requests.empty(); requests.pop_front()) {
        if (try_to_grow([&] { assign(requests.front().peer, requests.front().request); })) continue;
        if (!std::exchange(has_warned_of_memory_, true)) log_system_error("accept a local peer yet", ENOMEM);
        services_.peers.directory().set_connections_starved(true);
        is_starved_ = true;
        backoff_.fail();
        services_.events.request_poll();  // To set the timer.
        return false;
    }
    if (std::exchange(is_starved_, false)) services_.peers.directory().set_connections_starved(false);
    backoff_.reset();
    return true;
}

void ConnectionTable::assign(const std::shared_ptr<Peer>& peer, const ConnectRequest& request) {
    // Each failure leaves one more connection with a partner, so this ends.
    while (!try_assign(peer, request)) continue;
}

bool ConnectionTable::try_assign(const std::shared_ptr<Peer>& peer, const ConnectRequest& request) {
    const Address& from = request.from;
    if (request.channel >= channel_count || (from.incarnation & local_transport_mask) != peer->id)
        return true;
    const Channel& channel = peer->segment->channels[request.channel];

    // The peer pairs before it closes. So read this first, and look_for_partner() then sees any pairing.
    const bool is_void = is_closed_and_empty(*peer->segment, channel);
    ShmConnection* unpaired = nullptr;
    for (ShmConnection& connection : peer->connections) {
        if (!connection.joins(request.to, from.incarnation)) continue;
        connection.look_for_partner();
        if (!connection.has_partner() && !connection.is_finished()) unpaired = &connection;
    }
    if (!is_on_offer(channel, request)) return true;
    if (is_void) {
        refuse(*peer, request.channel, Status::peer_reset);
        return true;
    }
    if (unpaired != nullptr) return unpaired->take_offer(request.channel);

    LocalEndpoint* endpoint = find_endpoint(request.to);
    if (endpoint == nullptr) {
        refuse(*peer, request.channel, Status::peer_closed);
        return true;
    }
    if (from.host != endpoint->address.host || !from.is_valid()) {
        refuse(*peer, request.channel, Status::unreachable);
        return true;
    }
    return create(*endpoint, peer, from).take_offer(request.channel);
}

void ConnectionTable::refuse(Peer& peer, std::uint32_t index, Status cause) {
    Channel& channel = peer.segment->channels[index];
    channel.refusal.store(cause);
    channel.attention.store(Attention::done);
    services_.peers.ring(peer, index % connection_bits);
}

}  // namespace braid::driver::shm
