#include "tests/sim/local_transport.hpp"

#include <algorithm>

#include "tests/sim/process_state.hpp"

namespace braid::sim {

class LocalTransport::Connector final : public driver::LocalConnector {
public:
    Connector(LocalTransport& transport, std::shared_ptr<LocalEndpoint> endpoint)
        : transport_(transport), endpoint_(std::move(endpoint)) {}

    ~Connector() override {
        const OutsideProcess outside;
        stop_accepting();
        for (const auto& connection : transport_.connections_) {
            check(!connection->belongs_to(*endpoint_) || connection->has_ended(),
                  "a local connection outlives its connector");
        }
        transport_.endpoints_.erase(endpoint_->address.incarnation);
    }

    driver::Connection* connect(const driver::Address& peer,
                                driver::ConnectionHandler& handler) noexcept override {
        if (allocation_fails()) return nullptr;
        const OutsideProcess outside;
        LocalConnection& connection = transport_.connect(endpoint_, peer);
        connection.open(handler);
        return &connection;
    }

    void stop_accepting() noexcept override {
        const OutsideProcess outside;
        endpoint_->is_accepting = false;
        transport_.turn_away(*endpoint_);
    }

    void add_to(Statistics& statistics) const override { statistics.links.push_back(endpoint_->statistics); }

    Status send_datagram(std::uint64_t /*incarnation*/, ConstBytes /*head*/,
                         ConstBytes /*body*/) noexcept override {
        return Status::unsupported;
    }

private:
    LocalTransport& transport_;
    std::shared_ptr<LocalEndpoint> endpoint_;
};

LocalTransport::LocalTransport(Fabric& fabric, AttachmentOwner& owner, Station station, std::uint64_t id)
    : Attachment(fabric, owner, station), id_(id) {
    check(id != 0 && (id & ~driver::local_transport_mask) == 0, "a local transport's id is malformed");
}

std::unique_ptr<driver::LocalConnector> LocalTransport::attach(const driver::Address& self,
                                                               driver::Acceptor& acceptor) {
    const OutsideProcess outside;
    check((self.incarnation & driver::local_transport_mask) == id_, "an incarnation names another transport");
    auto endpoint = std::make_shared<LocalEndpoint>(LocalEndpoint{self, acceptor});
    check(endpoints_.emplace(self.incarnation, endpoint).second, "two endpoints have one incarnation");
    return std::make_unique<Connector>(*this, std::move(endpoint));
}

LocalConnection& LocalTransport::add(const std::shared_ptr<LocalEndpoint>& endpoint,
                                     const driver::Address& peer) {
    const driver::Route route = connections_.size();
    return *connections_.emplace_back(std::make_unique<LocalConnection>(*this, route, endpoint, peer));
}

/// If the peer has opened a connection that waits to be accepted, that one serves both.
LocalConnection& LocalTransport::connect(const std::shared_ptr<LocalEndpoint>& endpoint,
                                         const driver::Address& peer) {
    for (const auto& connection : connections_) {
        if (connection->has_ended() || !connection->joins(*endpoint, peer)) continue;
        check(connection->awaits_accept(), "an endpoint opened a second connection with one peer");
        return *connection;
    }
    LocalConnection& opened = add(endpoint, peer);
    if (const Status status = join(opened); status != Status::ok) opened.on_peer_end(status);
    return opened;
}

/// Makes the peer's end of a new connection.
Status LocalTransport::join(LocalConnection& opened) {
    const driver::Address& self = opened.endpoint().address;
    const driver::Address& peer = opened.peer();
    if (peer.host != self.host || !is_plugged()) return Status::unreachable;
    if (peer == self) {
        opened.pair_with(opened);
        return Status::ok;
    }
    LocalTransport* other = fabric_.local_transport(peer.incarnation & driver::local_transport_mask);
    if (other == nullptr) return Status::peer_died;
    const std::uint32_t users = fabric_.options().users;
    if (station() % users != other->station() % users) {
        opened.fall_back_after(fabric_.world().random().up_to(fabric_.world().random().pick({1us, 5000us})));
        return Status::ok;
    }
    const auto found = other->endpoints_.find(peer.incarnation);
    if (found == other->endpoints_.end() || !found->second->is_accepting) return Status::peer_closed;
    opened.pair_with(other->add(found->second, self));
    other->wake();
    return Status::ok;
}

void LocalTransport::turn_away(const LocalEndpoint& endpoint) {
    for (const auto& connection : connections_) {
        if (connection->belongs_to(endpoint) && connection->awaits_accept()) connection->drop();
    }
}

bool LocalTransport::poll() noexcept {
    check(!std::exchange(polling_, true), "a transport was polled from inside its own poll");
    bool busy = false;
    if (has_events() || retry_at_ <= fabric_.world().now()) {
        const OutsideProcess outside;
        signalled_ = false;
        retry_at_ = never;
        for (const driver::RdmaResult& result : std::exchange(copies_ended_, {})) {
            outside.call_in([&] { driver::RdmaWaiter::notify(result); });
            busy = true;
        }
        // NOLINTNEXTLINE(modernize-loop-convert): a handler may add connections.
        for (std::size_t route = 0; route < connections_.size(); ++route) {
            busy |= connections_[route]->poll(outside);
        }
    }
    if (busy) owner_.on_used();
    polling_ = false;
    return busy;
}

void LocalTransport::wake() {
    signalled_ = true;
    signal();
}

void LocalTransport::retry_soon() {
    retry_at_ = std::min(retry_at_, fabric_.world().now() + 2ms);
}

void LocalTransport::on_unplugged() {
    for (const auto& connection : connections_) connection->on_process_died();
}

std::size_t LocalTransport::open_routes() const {
    return std::ranges::count_if(connections_,
                                 [](const auto& connection) { return !connection->has_ended(); });
}

std::optional<Station> LocalTransport::destination(driver::Route route) const {
    const bool is_open = route < connections_.size() && !connections_[route]->has_ended();
    if (!check(is_open, "station {} used local route {}, which is not open", station(), route)) return {};
    return connections_[route]->peer_station();
}

}  // namespace braid::sim
