#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "datapath/net/connection.hpp"
#include "datapath/net/shared_link.hpp"

namespace braid::net {

/// The transport over a domain's links. It polls them, and hands each datagram to its connection, or else
/// to the Connector of its endpoint.
class Network final : public driver::Transport {
public:
    /// See Scheduler for `alarm`.
    Network(BatchClock& clock, Timers& timers, FlushAlarm* alarm, Duration peer_timeout)
        : clock_(clock), timers_(timers), scheduler_(clock, alarm), peer_timeout_(peer_timeout) {}

    /// Polls the links that lead to some peer.
    bool poll() noexcept override { return poll(false); }

    /// Also polls the links that lead to no peer yet.
    bool poll_all() noexcept { return poll(true); }

    /// Call after a pass in which shm was busy. A link that stays idle meanwhile gets a socket watcher, so
    /// that polling it costs shm no system calls.
    void on_local_work();

    void arm() noexcept override;
    Time deadline() noexcept override;
    void list_descriptors(std::vector<int>& descriptors) const override;

    /// A loopback counts as one, since its link has to be polled too.
    bool has_connections() const { return connections_.size() + loopbacks_ != 0; }
    bool has_backlog() const { return !backlog_.empty(); }
    std::size_t link_count() const { return links_.size(); }

    /// It is called when a link opens for a peer, which may be inside any call or poll. If it throws, the
    /// link is given up and it is called again.
    void on_descriptors_changed(std::function<void()> watcher) { watcher_ = std::move(watcher); }

    /// Call once nothing sleeps on their descriptors any more.
    void close_unused_links();

    // For connectors and connections.

    BatchClock& clock() { return clock_; }
    Timers& timers() { return timers_; }
    Scheduler& scheduler() { return scheduler_; }
    packet::Batch& batch() { return *batch_; }
    Duration peer_timeout() const { return peer_timeout_; }

    /// Throws Error.
    packet::EndpointLink join(const driver::LinkChoice& choice, const std::optional<driver::Locator>& listen,
                              Connector& user);
    /// For an endpoint that is open already. Throws Error.
    packet::EndpointLink join_late(const driver::LinkChoice& choice,
                                   const std::optional<driver::Locator>& listen, Connector& user);
    void leave(const packet::EndpointLink& link, const Connector& user);

    // These two return null if memory ran out, or the endpoint does not accept the peer yet.
    Connection* create(Connector& connector, const driver::Address& peer);
    Connection* accept(Connector& connector, packet::EndpointLink& link, const wire::Hello& hello);

    /// The link's rail to itself, which lasts as long as the link.
    std::optional<driver::RdmaRail> loopback(const driver::Link& link) noexcept;

    void retry_hello(Connection& connection) { owing_hellos_.push_back(connection); }
    void end_half_open(Connection& connection);
    void destroy(Connection& connection);

    /// Takes all that the reliable links have accepted so far, to its connection or else to the backlog.
    void drain();

    /// A probe with this id has gone to this connection's peer.
    void expect_answer(std::uint32_t probe, wire::Token connection) {
        version_probes_[probe % version_probes_.size()] = {probe, connection};
    }

private:
    struct VersionProbe {
        std::uint32_t id = 0;
        wire::Token connection = 0;
    };

    /// A packet or an immediate that a NIC has accepted, but that could not be handled for lack of memory. It
    /// stays in its link's receive buffer.
    struct KeptPacket {
        Connection* connection = nullptr;
        driver::Link* link = nullptr;
        driver::Incoming datagram;
    };

    Connection* find(wire::Token token) const {
        Connection* connection = connections_.at(wire::index_of(token));
        return connection != nullptr && connection->handshake().own_token() == token ? connection : nullptr;
    }

    bool poll(bool idle_links_too);
    bool poll_link(SharedLink& shared);
    static bool offer(Connection& connection, packet::EndpointLink& link, ConstBytes bytes);
    static bool offer_immediate(const KeptPacket& packet);
    void add_to_backlog(const KeptPacket& packet);
    bool retry_backlog();
    void push_back_on_all();
    void take_results(const SharedLink& shared, const driver::Events& events);
    void on_short_packet(const SharedLink& shared, const driver::Incoming& datagram);
    void on_immediate(const SharedLink& shared, const driver::Incoming& datagram);
    void on_datagram(SharedLink& shared, const driver::Incoming& datagram);
    void on_foreign_datagram(SharedLink& shared, const driver::Incoming& datagram, wire::Parsed parsed);
    static void on_other_version(Connection& connection, const wire::ProbeHead& answer);

    BatchClock& clock_;
    Timers& timers_;
    Scheduler scheduler_;
    Duration peer_timeout_;
    std::vector<std::unique_ptr<SharedLink>> links_;  ///< It may grow while a packet is handled.
    Pool<Connection> connections_;
    List<Connection, HalfOpen> half_open_;  ///< Opened by a peer, and not bound yet; oldest first.
    std::size_t half_open_count_ = 0;
    std::size_t loopbacks_ = 0;
    List<Connection, OwesHello> owing_hellos_;  ///< Their link was full.
    std::vector<KeptPacket> backlog_;  ///< In order of arrival. It has room for all that the links can keep.
    Time next_push_back_{};
    bool has_logged_backlog_ = false;
    Duration longest_sleep_ = forever;
    std::unique_ptr<packet::Batch> batch_ = std::make_unique<packet::Batch>();
    std::array<VersionProbe, 64> version_probes_{};
    std::function<void()> watcher_;
};

}  // namespace braid::net
