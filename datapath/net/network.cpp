// The network's links and connections: how they come and go.

#include "datapath/net/network.hpp"

#include "datapath/base/port.hpp"

namespace braid::net {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_half_open = 8192;

/// Nothing signals that there is memory again, or room on a link.
constexpr Duration retry_interval = 1ms;

}  // namespace

packet::EndpointLink Network::join(const driver::LinkChoice& choice,
                                   const std::optional<driver::Locator>& listen, Connector& user) {
    const auto has_key = [&](const auto& link) { return link->key == choice.key; };
    auto found = std::ranges::find_if(links_, has_key);
    const bool is_new = found == links_.end();
    if (is_new) {
        std::unique_ptr<driver::Link> link = choice.open({listen});
        const driver::Traits traits = link->traits();
        found = links_.insert(found, std::make_unique<SharedLink>(choice.key, std::move(link), traits));
    }

    SharedLink& shared = **found;
    std::size_t receive_depth = 0;
    for (const auto& link : links_) receive_depth += link->traits.receive_depth;
    backlog_.reserve(receive_depth);
    shared.users.reserve(shared.users.size() + 1);
    LinkStatistics statistics{.device = shared.traits.device};
    const bool needs_port = shared.has_ports() && !is_new;
    const driver::Locator locator = needs_port ? shared.link->open_port(listen) : shared.traits.locator;
    const std::uint64_t key = shared.has_ports() ? port_of(locator) : user.identity().address.incarnation;
    shared.users.insert(std::ranges::lower_bound(shared.users, key, {}, &SharedLink::User::key),
                        {key, &user});
    return {.link = shared.link.get(),
            .traits = &shared.traits,
            .locator = locator,
            .routes = &shared.routes,
            .inbound = &shared.inbound,
            .receive_window = &shared.receive_window,
            .flows = shared.has_ports() ? &shared.flows : nullptr,
            .statistics = std::move(statistics)};
}

packet::EndpointLink Network::join_late(const driver::LinkChoice& choice,
                                        const std::optional<driver::Locator>& listen, Connector& user) {
    const std::size_t known_links = links_.size();
    packet::EndpointLink link;
    try {
        link = join(choice, listen, user);
        watcher_();
        return link;
    } catch (...) {
        leave(link, user);
        watcher_();
        links_.resize(known_links);
        throw;
    }
}

void Network::leave(const packet::EndpointLink& link, const Connector& user) {
    for (const auto& shared : links_) {
        if (shared->link.get() != link.link) continue;
        std::erase_if(shared->users, [&](const SharedLink::User& at) { return at.connector == &user; });
        if (shared->has_ports() && !shared->users.empty()) shared->link->close_port(link.locator);
    }
}

void Network::close_unused_links() {
    std::erase_if(links_, [](const auto& shared) { return shared->users.empty(); });
    loopbacks_ =
        std::ranges::count_if(links_, [](const auto& shared) { return shared->loopback.has_value(); });
}

std::optional<driver::RdmaRail> Network::loopback(const driver::Link& link) noexcept {
    SharedLink& shared = **std::ranges::find(links_, &link, [](const auto& one) { return one->link.get(); });
    if (!shared.loopback) {
        driver::Route route = 0;
        if (shared.link->connect(shared.traits.locator, no_connection, route) != Status::ok)
            return std::nullopt;
        shared.loopback = route;
        ++shared.routes;
        ++loopbacks_;
    }
    return driver::RdmaRail{.rdma = shared.link->rdma(), .route = *shared.loopback};
}

Connection* Network::create(Connector& connector, const driver::Address& peer) {
    if (connections_.size() >> wire::token_index_bits != 0) return nullptr;
    return connections_.reserve() && timers_.enroll() ? connections_.create(connector, peer) : nullptr;
}

Connection* Network::accept(Connector& connector, packet::EndpointLink& link, const wire::Hello& hello) {
    if (half_open_count_ == max_half_open) {
        Connection& oldest = *half_open_.first();
        end_half_open(oldest);
        if (!oldest.handler().is_awaited()) oldest.close_when_drained(Status::peer_timed_out);
    }
    Connection* connection = create(connector, hello.address);
    if (connection == nullptr) return nullptr;
    if (!connection->open_passively(link, hello)) {
        destroy(*connection);
        return nullptr;
    }
    half_open_.push_back(*connection);
    ++half_open_count_;
    return connection;
}

void Network::end_half_open(Connection& connection) {
    half_open_count_ -= linked<HalfOpen>(connection) ? 1 : 0;
    unlink<HalfOpen>(connection);
}

void Network::destroy(Connection& connection) {
    std::erase_if(backlog_, [&](const KeptPacket& packet) {
        if (packet.connection == &connection) packet.link->release(packet.datagram);
        return packet.connection == &connection;
    });
    end_half_open(connection);
    unlink<Scheduled>(connection);
    unlink<OwesHello>(connection);
    timers_.retire(connection);
    connections_.destroy(connection);
}

void Network::arm() noexcept {
    longest_sleep_ = forever;
    for (const auto& shared : links_) longest_sleep_ = std::min(longest_sleep_, shared->link->arm());
}

Time Network::deadline() noexcept {
    const bool retries = has_backlog() || !owing_hellos_.empty();
    const Duration limit = std::min(longest_sleep_, retries ? retry_interval : forever);
    return std::min(scheduler_.deadline(), limit == forever ? never : after(clock_.now(), limit));
}

void Network::list_descriptors(std::vector<int>& descriptors) const {
    for (const auto& shared : links_) {
        const int descriptor = shared->link->descriptor();
        if (descriptor >= 0 && !shared->users.empty()) descriptors.push_back(descriptor);
    }
}

}  // namespace braid::net
