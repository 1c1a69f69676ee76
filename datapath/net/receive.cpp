// Polls the links, and hands each event to its connection or endpoint.

#include <bit>

#include "datapath/net/network.hpp"
#include "datapath/nic/sender.hpp"
#include "driver/log.hpp"

namespace braid::net {
namespace {

using driver::Incoming;
using packet::EndpointLink;

/// Starting to watch a link costs about as much as so many polls of it.
constexpr std::uint32_t local_work_before_watching = 8;

/// The endpoint's use of the link, with the datagram counted there.
EndpointLink& count(EndpointLink& link, const Incoming& datagram) {
    ++link.statistics.packets_received;
    link.statistics.bytes_received += datagram.bytes.size();
    return link;
}

EndpointLink& count(Connector& user, const SharedLink& shared, const Incoming& datagram) {
    return count(*user.use_of(*shared.link), datagram);
}

/// The endpoint's use of the link. Null unless the connection takes packets without a hello, and from there.
inline EndpointLink* arrival_link(const Connection* connection, const SharedLink& shared) {
    if (connection == nullptr || connection->handshake().state() == Handshake::State::opening) return nullptr;
    return connection->connector().use_of(*shared.link);
}

}  // namespace

bool Network::poll(bool idle_links_too) {
    // Hellos go first, because connections with data would take all the room that a full link has regained.
    while (!owing_hellos_.empty() && owing_hellos_.first()->send_handshake_hello()) {
    }
    bool busy = scheduler_.start_pass();
    if (has_backlog()) [[unlikely]]
        busy |= retry_backlog();
    for (std::size_t i = 0; i < links_.size(); ++i) {  // NOLINT(modernize-loop-convert): it may grow
        SharedLink& shared = *links_[i];
        if (!idle_links_too && (shared.is_quiet() || shared.routes + shared.inbound == 0)) continue;
        if (!poll_link(shared)) continue;
        scheduler_.end_batch(true);
        busy = true;
    }
    return busy;
}

void Network::on_local_work() {
    for (const auto& shared : links_) {
        if (shared->is_quiet() || shared->routes + shared->inbound == 0) continue;
        if (++shared->local_work % local_work_before_watching == 0) shared->watcher = shared->link->watch();
    }
}

/// True if anything happened. The caller must then end the scheduler's batch.
[[gnu::always_inline]] inline bool Network::poll_link(SharedLink& shared) {
    const driver::Events events = shared.link->poll();
    if (events.empty()) return false;
    shared.watcher = nullptr;
    shared.local_work = 0;
    clock_.start_batch();
    scheduler_.start_batch();
    take_results(shared, events);
    for (const Incoming& datagram : events.received) {
        const bool is_short = shared.is_reliable() && datagram.bytes.size() >= sizeof(wire::ShortHeader) &&
                              wire::ShortHeader::starts(datagram.bytes[0]);
        if (is_short) {
            on_short_packet(shared, datagram);
        } else {
            on_datagram(shared, datagram);
        }
    }
    return true;
}

/// False if the packet has to wait for memory. The connection's later ones then wait too: they fill the link,
/// which stops their sender before it overruns the reorder window.
inline bool Network::offer(Connection& connection, EndpointLink& link, ConstBytes bytes) {
    const auto header = wire::load<wire::ShortHeader>(bytes.data());
    if (!connection.is_backlogged && connection.on_short_packet(link, header, bytes.subspan(sizeof header)))
        [[likely]]
        return true;
    connection.is_backlogged = true;
    return false;
}

/// As offer().
bool Network::offer_immediate(const KeptPacket& packet) {
    Connection& connection = *packet.connection;
    const auto immediate = wire::load<driver::Immediate>(packet.datagram.bytes.data());
    if (connection.is_backlogged) return false;
    if (connection.handler().on_immediate(immediate.data, immediate.length)) return true;
    connection.is_backlogged = packet.link->traits().reliability == driver::Reliability::reliable;
    return !connection.is_backlogged;
}

[[gnu::cold]] void Network::add_to_backlog(const KeptPacket& packet) {
    packet.link->keep(packet.datagram);
    backlog_.push_back(packet);
    if (std::exchange(has_logged_backlog_, true)) return;
    logf(LogLevel::warn,
         "{}: out of memory, or of staging memory for a GPU, so senders wait until some is freed",
         packet.link->traits().device);
}

/// True if any packet was taken.
[[gnu::cold]] bool Network::retry_backlog() {
    scheduler_.start_batch();
    for (const KeptPacket& packet : backlog_) packet.connection->is_backlogged = false;
    const std::size_t taken = std::erase_if(backlog_, [](const KeptPacket& packet) {
        EndpointLink& link = *packet.connection->connector().use_of(*packet.link);
        const bool is_taken = packet.datagram.is_immediate
                                  ? offer_immediate(packet)
                                  : offer(*packet.connection, link, packet.datagram.bytes);
        if (!is_taken) return false;
        packet.link->release(packet.datagram);
        return true;
    });
    if (has_backlog() && clock_.now() >= next_push_back_) push_back_on_all();
    scheduler_.end_batch(true);
    return taken != 0;
}

// A link that the backlog has filled receives no pings and no acks. So each peer is sent a push-back ack, so
// that it does not time out on this end. Nor does this end time out on the peer's silence.
void Network::push_back_on_all() {
    next_push_back_ = clock_.now() + backlog_.front().connection->connector().lease();
    const bool may_be_full = std::ranges::any_of(links_, [&](const auto& shared) {
        return shared->is_reliable() && 2 * backlog_.size() >= shared->traits.receive_depth;
    });
    connections_.for_each([&](Connection& connection) {
        if (!connection.connector().has_reliable_link()) return;
        connection.pushed_back |= may_be_full;
        if (connection.handshake().state() != Handshake::State::opening) connection.push_back();
    });
}

inline void Network::take_results(const SharedLink& shared, const driver::Events& events) {
    for (const driver::SendResult& result : events.sent) {
        const auto cookie = std::bit_cast<nic::Cookie>(result.cookie);
        Connection* connection = connections_.at(cookie.connection - 1);
        if (connection != nullptr) connection->on_send_result(result);
    }
    for (const driver::RdmaResult& result : events.copied) driver::RdmaWaiter::notify(result);
    for (const driver::RouteFailure& failure : events.failed) {
        Connection* connection = connections_.at(failure.owner);
        if (connection != nullptr) connection->on_route_failure(*shared.link, failure);
    }
}

void Network::drain() {
    for (std::size_t i = 0; i < links_.size(); ++i) {  // NOLINT(modernize-loop-convert): it may grow
        SharedLink* shared = links_[i].get();
        if (!shared->is_reliable()) continue;
        // Each poll that finds something takes at least one entry off the link's queues.
        for (std::uint32_t polls = 0; polls <= shared->traits.receive_depth && poll_link(*shared);) ++polls;
    }
}

inline void Network::on_short_packet(const SharedLink& shared, const Incoming& datagram) {
    Connection* connection = find(wire::load<wire::ShortHeader>(datagram.bytes.data()).receiver);
    EndpointLink* link = arrival_link(connection, shared);
    if (link == nullptr) [[unlikely]] {
        ++count(shared.user_for(datagram), shared, datagram).statistics.dropped_stray;
        return;
    }
    if (!offer(*connection, count(*link, datagram), datagram.bytes)) [[unlikely]]
        add_to_backlog({connection, shared.link.get(), datagram});
}

[[gnu::noinline]] void Network::on_immediate(const SharedLink& shared, const Incoming& datagram) {
    Connection* connection = connections_.at(wire::load<driver::Immediate>(datagram.bytes.data()).owner);
    if (arrival_link(connection, shared) == nullptr) return;
    const KeptPacket packet{connection, shared.link.get(), datagram};
    if (!offer_immediate(packet)) add_to_backlog(packet);
}

void Network::on_datagram(SharedLink& shared, const Incoming& datagram) {
    wire::Packet packet;
    const wire::Parsed parsed = wire::parse_packet(datagram.bytes, packet);
    if (parsed != wire::Parsed::ok) [[unlikely]] {
        // An Immediate is too short for any header, so packets need not be tested for being one.
        static_assert(sizeof(driver::Immediate) < sizeof(wire::ShortHeader));
        if (datagram.is_immediate) return on_immediate(shared, datagram);
        return on_foreign_datagram(shared, datagram, parsed);
    }

    Connection* connection = find(packet.header.receiver);
    if (!packet.has(wire::packet_flag::hello)) [[likely]] {
        if (EndpointLink* link = arrival_link(connection, shared)) [[likely]]
            return connection->on_packet(count(*link, datagram), packet, datagram.congested);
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

    Connector& user = shared.user_for(datagram);
    EndpointLink& link = count(user, shared, datagram);
    LinkStatistics& statistics = link.statistics;
    if (wire::is_probe(datagram.bytes)) {
        const auto head = wire::load<wire::ProbeHead>(datagram.bytes.data());
        const VersionProbe& asked = version_probes_[head.id % version_probes_.size()];
        if (asked.id != head.id || asked.connection == 0) ++statistics.dropped_malformed;
        Connection* connection = asked.id == head.id ? find(asked.connection) : nullptr;
        if (connection == nullptr) return;
        if (head.kind == wire::ProbeKind::other_version) return on_other_version(*connection, head);
        if (&connection->connector() != &user) return;
        // An endpoint that has a connection with this one already ignores hellos for a second, but not
        // probes.
        const std::optional<driver::Address> sender = sender_of_answer(user.identity(), datagram.bytes);
        if (!sender || !connection->defers_to_existing(*sender)) connection->on_probe_answered(link);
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

void Network::on_other_version(Connection& connection, const wire::ProbeHead& answer) {
    if (!connection.is_open() || connection.handshake().peer_token() != 0) return;
    try_to_grow([&] {
        logf(
            LogLevel::warn,
            "{} speaks wire version {}, and this release speaks version {}; run the same release of Braid at "
            "both ends",
            driver::to_string(connection.home()), answer.version, wire::protocol_version);
    });
    connection.close_when_drained(Status::unsupported);
}

}  // namespace braid::net
