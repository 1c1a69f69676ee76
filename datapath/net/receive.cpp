// What a poll of the links brings, and whom it is for.

#include <bit>

#include "datapath/net/network.hpp"
#include "datapath/nic/sender.hpp"
#include "driver/log.hpp"

namespace braid::net {
namespace {

using driver::Incoming;
using packet::LocalLink;

/// The endpoint's use of the link, with the datagram counted there.
LocalLink& count(Connector& user, const SharedLink& shared, const Incoming& datagram) {
    LocalLink& link = *user.use_of(*shared.link);
    ++link.statistics.packets_received;
    link.statistics.bytes_received += datagram.bytes.size();
    return link;
}

/// Whether the connection takes packets without a hello, and from this link.
bool takes_packets(const Connection* connection, const SharedLink& shared) {
    return connection != nullptr && connection->handshake().state() != Handshake::State::opening &&
           connection->connector().use_of(*shared.link) != nullptr;
}

}  // namespace

bool Network::poll(bool idle_links_too) {
    bool busy = scheduler_.start_pass();
    for (const auto& shared : links_) {
        const std::size_t backlog = shared->backlog.size();
        if ((shared->routes == 0 && !idle_links_too) || !poll_link(*shared)) continue;
        scheduler_.end_batch(true);
        busy |= backlog == 0 || shared->backlog.size() != backlog;
    }
    return busy;
}

/// True if anything happened. The caller must then end the scheduler's batch.
bool Network::poll_link(SharedLink& shared) {
    if (shared.backlog.empty()) [[likely]] {
        const driver::Events events = shared.link->poll();
        if (events.empty()) return false;
        clock_.start_batch();
        scheduler_.start_batch();
        take_results(shared, events);
        shared.backlog = events.received;
    } else {
        scheduler_.start_batch();
    }

    for (; !shared.backlog.empty(); shared.backlog = shared.backlog.subspan(1)) {
        const Incoming& datagram = shared.backlog.front();
        const bool is_short = shared.is_reliable() && datagram.bytes.size() >= sizeof(wire::ShortHeader) &&
                              wire::ShortHeader::starts(datagram.bytes[0]);
        if (!is_short) {
            on_datagram(shared, datagram);
        } else if (!on_short_packet(shared, datagram)) [[unlikely]] {
            push_back_on_all(shared);
            break;
        }
    }
    return true;
}

// Pings wait behind the backlog, so each peer is told unasked, or it would take this end for dead.
[[gnu::cold]] void Network::push_back_on_all(SharedLink& shared) {
    if (!std::exchange(shared.has_logged_backlog, true)) {
        logf(LogLevel::warn, "{}: out of memory, so all senders wait until some is freed",
             shared.traits.device);
    }
    if (clock_.now() < shared.next_push_back) return;
    shared.next_push_back = clock_.now() + shared.users.front().connector->lease();
    connections_.for_each([&](Connection& connection) {
        if (takes_packets(&connection, shared)) connection.push_back();
    });
}

inline void Network::take_results(const SharedLink& shared, const driver::Events& events) {
    for (const driver::SendResult& result : events.sent) {
        const auto cookie = std::bit_cast<nic::Cookie>(result.cookie);
        Connection* connection = connections_.at(cookie.connection - 1);
        if (connection != nullptr) connection->on_send_result(cookie.sequence, result.delivered);
    }
    for (const driver::RdmaResult& result : events.copied) driver::RdmaWaiter::notify(result);
    for (const driver::RouteFailure& failure : events.failed) {
        Connection* connection = connections_.at(failure.owner);
        if (connection != nullptr) connection->on_route_failure(*shared.link, failure);
    }
}

bool Network::drain() {
    for (const auto& shared : links_) {
        if (!shared->is_reliable()) continue;
        // Each poll that finds something takes at least one entry off the link's queues.
        for (std::uint32_t polls = 0; polls <= shared->traits.receive_depth && poll_link(*shared); ++polls) {
            if (!shared->backlog.empty()) return false;
        }
    }
    return true;
}

/// False if memory ran out.
inline bool Network::on_short_packet(const SharedLink& shared, const Incoming& datagram) {
    const auto header = wire::load<wire::ShortHeader>(datagram.bytes.data());
    Connection* connection = find(header.receiver);
    if (!takes_packets(connection, shared)) [[unlikely]] {
        ++count(shared.user_for(datagram), shared, datagram).statistics.dropped_stray;
        return true;
    }
    LocalLink& link = *connection->connector().use_of(*shared.link);
    if (!connection->on_short_packet(link, header, datagram.bytes.subspan(sizeof header))) return false;
    count(connection->connector(), shared, datagram);
    return true;
}

void Network::on_datagram(SharedLink& shared, const Incoming& datagram) {
    wire::Packet packet;
    const wire::Parsed parsed = wire::parse_packet(datagram.bytes, packet);
    if (parsed != wire::Parsed::ok) [[unlikely]]
        return on_foreign_datagram(shared, datagram, parsed);

    Connection* connection = find(packet.header.receiver);
    if (!packet.has(wire::packet_flag::hello)) [[likely]] {
        if (takes_packets(connection, shared)) [[likely]] {
            return connection->on_packet(count(connection->connector(), shared, datagram), packet,
                                         datagram.congested);
        }
        ++count(shared.user_for(datagram), shared, datagram).statistics.dropped_stray;
        return;
    }

    wire::Hello hello;
    if (!wire::parse_hello(packet.hello, hello))
        return on_foreign_datagram(shared, datagram, wire::Parsed::malformed);
    if (connection != nullptr && connection->connector().use_of(*shared.link) == nullptr)
        connection = nullptr;
    Connector& user =
        connection != nullptr ? connection->connector() : shared.user_for(datagram, hello.argument);
    user.on_hello(count(user, shared, datagram), connection, packet, hello);
}

/// A probe, or something that is no packet of this version.
[[gnu::cold]] void Network::on_foreign_datagram(SharedLink& shared, const Incoming& datagram,
                                                wire::Parsed parsed) {
    if (const auto question = parse_question(datagram.bytes, shared.traits.locator.family)) {
        Connector& user = shared.user_for(datagram, question->body.incarnation);
        return user.answer_probe(count(user, shared, datagram), *question);
    }

    LinkStatistics& statistics = count(shared.user_for(datagram), shared, datagram).statistics;
    if (wire::is_probe(datagram.bytes)) {
        const auto head = wire::load<wire::ProbeHead>(datagram.bytes.data());
        const VersionProbe& asked = version_probes_[head.id % version_probes_.size()];
        if (asked.id != head.id || asked.connection == 0) ++statistics.dropped_malformed;
        if (asked.id == head.id && head.kind == wire::ProbeKind::other_version) on_other_version(head);
    } else if (parsed == wire::Parsed::foreign_version) {
        ++statistics.dropped_version;
        if (std::exchange(shared.has_logged_version, true)) return;
        logf(
            LogLevel::warn,
            "{}: refused a peer that speaks wire version {}, as this release speaks version {}; run the same "
            "release of Braid at both ends",
            shared.traits.device, std::to_integer<unsigned>(datagram.bytes[0]) & 0xf, wire::protocol_version);
    } else {
        ++statistics.dropped_malformed;
    }
}

void Network::on_other_version(const wire::ProbeHead& answer) {
    Connection* connection = find(version_probes_[answer.id % version_probes_.size()].connection);
    if (connection == nullptr || !connection->is_open() || connection->handshake().peer_token() != 0) return;
    try_to_grow([&] {
        logf(
            LogLevel::warn,
            "{} speaks wire version {}, and this release speaks version {}; run the same release of Braid at "
            "both ends",
            driver::to_string(connection->home()), answer.version, wire::protocol_version);
    });
    connection->close_when_drained(Status::unsupported);
}

}  // namespace braid::net
