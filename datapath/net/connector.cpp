#include "datapath/net/connector.hpp"

#include <netinet/in.h>

#include "datapath/net/network.hpp"
#include "datapath/net/steering.hpp"
#include "driver/log.hpp"

namespace braid::net {
namespace {

using namespace std::chrono_literals;
using packet::EndpointLink;
using wire::Hello;
using wire::Signal;
using State = Handshake::State;

/// A connection that is given up lasts until its lease is over, and must end within a second.
constexpr Duration longest_lease = 400ms;

/// As with a socket, a wildcard address to dial means this host.
driver::Address to_dial(driver::Address peer) {
    sockaddr_storage socket{};
    if (!peer.is_bare() || driver::to_socket(peer.home, socket) == 0) return peer;
    auto& v4 = reinterpret_cast<sockaddr_in&>(socket);
    auto& v6 = reinterpret_cast<sockaddr_in6&>(socket);
    if (socket.ss_family == AF_INET && v4.sin_addr.s_addr == INADDR_ANY)
        v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    if (socket.ss_family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&v6.sin6_addr))
        v6.sin6_addr = in6addr_loopback;
    return {.home = *driver::ip_locator(reinterpret_cast<sockaddr&>(socket))};
}

Status reset_cause(const Hello& hello) {
    for (const Status cause : {Status::peer_closed, Status::peer_restarted, Status::job_key_mismatch}) {
        if (hello.argument == static_cast<std::uint64_t>(cause)) return cause;
    }
    return Status::peer_reset;
}

}  // namespace

Connector::Connector(Network& network, const driver::Selection& selection,
                     const std::optional<driver::Locator>& listen, Identity& identity,
                     driver::Acceptor& acceptor)
    : network_(network),
      timers_(network.timers()),
      identity_(identity),
      acceptor_(acceptor),
      links_([this](const auto& choice, const auto& own) { return network_.join_late(choice, own, *this); }),
      resources_{network.clock(), network.batch()} {
    try {
        links_.open(selection, listen, identity, [this](const auto& choice, const auto& own) {
            return network_.join(choice, own, *this);
        });
        has_reliable_link_ = std::ranges::any_of(links_.all(), &EndpointLink::is_reliable);
        if (!links_.all().empty()) membership_ = links_.all().front().link->membership();
    } catch (...) {
        leave_links();
        throw;
    }
}

Connector::~Connector() {
    leave_links();
}

void Connector::leave_links() {
    for (const EndpointLink& link : links_.all()) network_.leave(link, *this);
}

void Connector::stop_accepting() noexcept {
    is_accepting_ = false;
    if (membership_ != nullptr) membership_->stop_accepting();
}

wire::Token Connector::make_token(std::uint32_t index) {
    const wire::Token token = (identity_.next_random() | 1) << wire::token_index_bits | index;
    return with_member(token, membership_);
}

Duration Connector::lease() const {
    const Duration timeout = network_.peer_timeout();
    return timeout == Duration::zero() ? longest_lease : std::min(timeout / 4, longest_lease);
}

driver::Connection* Connector::connect(const driver::Address& peer,
                                       driver::ConnectionHandler& handler) noexcept {
    Connection* connection = network_.create(*this, to_dial(peer));
    if (connection != nullptr) connection->open(handler);
    return connection;
}

void Connector::on_hello(EndpointLink& link, Connection* addressed, const wire::Packet& packet,
                         const Hello& hello) {
    const wire::Token receiver = packet.header.receiver;
    const bool holds_key = hello.proof == identity_.proof(receiver, hello);
    if (hello.signal == Signal::reset || hello.signal == Signal::redirect) {
        return on_reset_or_redirect(link, addressed, hello, holds_key);
    }
    // Drop a hello that is for another member. A refusal would end a working connection, while an unanswered
    // hello is resent.
    const bool came_to_shared_port = membership_ != nullptr && &link == links_.all().data();
    if (came_to_shared_port && is_for_another_member(*membership_, receiver, hello)) {
        ++link.statistics.dropped_stray;
        return;
    }
    if (!holds_key) {
        home_with_other_key_ = hello.address.home;
        return refuse(link, hello, Status::job_key_mismatch);
    }

    const bool is_known = addressed != nullptr && addressed->handshake().takes(receiver, hello);
    Connection* connection = is_known ? addressed : find_or_accept(link, hello);
    if (connection != nullptr) connection->on_hello(link, packet, hello);
}

/// The sender of a reset or a redirect has no connection, so `hello.sender` means nothing.
void Connector::on_reset_or_redirect(EndpointLink& link, Connection* addressed, const Hello& hello,
                                     bool holds_key) {
    const bool is_opening = addressed != nullptr && addressed->handshake().state() == State::opening;
    if (addressed == nullptr || !(holds_key || is_opening)) {
        ++link.statistics.dropped_stray;
    } else if (!holds_key) {
        // Without the key, all that it can say is that the keys differ.
        addressed->close_when_drained(Status::job_key_mismatch);
    } else if (hello.signal == Signal::reset && hello.argument == static_cast<std::uint64_t>(Status::again)) {
        addressed->pushed_back = true;
    } else if (hello.signal == Signal::reset) {
        addressed->close_when_drained(reset_cause(hello));
    } else if (is_opening && addressed->is_open() && hello.address.host == identity_.address.host) {
        driver::ConnectionHandler& handler = addressed->handler();
        network_.destroy(*addressed);
        handler.on_redirected(hello.address);
    }
}

/// The connection for a hello that echoes no token of ours. Null if the hello has been dealt with.
Connection* Connector::find_or_accept(EndpointLink& link, const Hello& hello) {
    const driver::Address& self = identity_.address;
    const bool is_goodbye = hello.signal == Signal::goodbye;
    if (!is_goodbye && hello.argument != 0 && hello.argument != self.incarnation) {
        // Only an ip:port passes from one endpoint to another.
        refuse(link, hello,
               link.family() == driver::Family::ip ? Status::peer_restarted : Status::peer_closed);
        return nullptr;
    }

    driver::Connection* current = acceptor_.connection_with(hello.address);
    if (is_goodbye || hello.has(Hello::bound) || hello.signal == Signal::ping ||
        (!is_accepting_ && current == nullptr)) {
        refuse(link, hello, is_accepting_ ? Status::peer_reset : Status::peer_closed);
        return nullptr;
    }
    if (hello.has(Hello::seeks_local) && self.host != 0 && hello.address.host == self.host) {
        answer(link, hello, Signal::redirect, Status::ok);
        return nullptr;
    }
    if (current == nullptr) {
        Connection* accepted = network_.accept(*this, link, hello);
        if (accepted == nullptr) answer(link, hello, Signal::reset, Status::again);
        return accepted;
    }

    auto* own = dynamic_cast<Connection*>(current);
    if (own != nullptr && own->handshake().takes(0, hello)) return own;
    ++link.statistics.dropped_stray;
    current->verify();
    return nullptr;
}

void Connector::refuse(EndpointLink& link, const Hello& asker, Status cause) {
    ++link.statistics.dropped_stray;
    logf(LogLevel::debug, "refused {}: {}", asker.address, describe(cause));
    answer(link, asker, Signal::reset, cause);
}

Hello Connector::make_hello(const EndpointLink& link, Signal signal) const {
    Hello hello{.signal = signal,
                .lease_us = static_cast<std::uint32_t>(lease() / 1us),
                .address = identity_.address};
    links_.list(identity_, link, hello);
    return hello;
}

void Connector::answer(EndpointLink& arrival, const Hello& asker, Signal signal, Status cause) {
    const driver::Locator& to = asker.links[asker.reply_link].locator;
    EndpointLink& link = links_.to_answer(arrival, to);
    driver::Route route = 0;
    if (to.family != link.family() || link.link->connect(to, no_connection, route) != Status::ok) return;

    Hello hello = make_hello(link, signal);
    hello.sender = 1;  // No connection has this token.
    hello.argument = static_cast<std::uint64_t>(cause);
    hello.proof = identity_.proof(asker.sender, hello);
    // All peers say goodbye at once as a job ends. None needs the answer, so it is not worth a new flow.
    const bool saves_flows = asker.signal == Signal::goodbye && !link.has_flows_to_spare();
    const std::uint8_t path = saves_flows ? 0 : link.any_path();

    std::array<std::byte, sizeof(wire::Header) + sizeof(Hello)> bytes{};
    wire::Writer packet(bytes);
    packet.put<wire::Header>({.flags = wire::packet_flag::hello, .receiver = asker.sender, .path = path});
    packet.put<Hello>(hello);
    wire::seal(bytes);
    const driver::Outgoing datagram{.head = bytes, .path = path};
    link.send(route, {&datagram, 1});
    link.link->disconnect(route);
}

void Connector::answer_probe(EndpointLink& arrival, const ProbeQuestion& question) {
    // Making a route may take a NIC as long as many round trips. It is timed, so that the asker can subtract
    // it.
    clock().start_batch();
    const Time start = clock().now();
    EndpointLink& link = links_.to_answer(arrival, question.head.reply_to);
    driver::Route route = 0;
    if (link.link->connect(question.head.reply_to, no_connection, route) != Status::ok) {
        ++arrival.statistics.dropped_stray;
        return;
    }
    clock().start_batch();

    const ProbeCircumstances circumstances{is_accepting_, link.traits->mtu, clock().now() - start};
    const ProbePacket answer = make_answer(identity_, question, circumstances, arrival.statistics);
    const auto path = static_cast<std::uint8_t>(question.head.path % link.traits->paths);
    const driver::Outgoing datagram{.head = answer.head(), .body = answer.padding, .path = path};
    link.send(route, {&datagram, 1});
    link.link->disconnect(route);
}

void Connector::probe(const packet::Rail& rail, wire::Token connection) {
    const auto id = static_cast<std::uint32_t>(identity_.next_random());
    const wire::ProbeHead head{.id = with_member(id, membership_), .reply_to = rail.local->locator};
    network_.expect_answer(head.id, connection);
    const ProbePacket question = make_question(identity_, head, 0, min_probe_size);
    const driver::Outgoing datagram{.head = question.head(), .body = question.padding};
    rail.local->send(rail.route, {&datagram, 1});
}

void Connector::probe_from(EndpointLink& link, const driver::Locator& remote, wire::Token connection) {
    packet::Rail rail{.local = &link};
    if (link.link->connect(remote, no_connection, rail.route) != Status::ok) return;
    probe(rail, connection);
    link.link->disconnect(rail.route);
}

std::optional<driver::RdmaRail> Connector::loopback(std::uint32_t turn) noexcept {
    std::array<driver::Link*, driver::max_links> fit{};
    std::size_t count = 0;
    for (const packet::EndpointLink& local : links_.all()) {
        const driver::Rdma* rdma = local.link->rdma();
        if (rdma != nullptr && rdma->rdma_traits().reaches_gpus) fit[count++] = local.link;
    }
    return count != 0 ? network_.loopback(*fit[turn % count]) : std::nullopt;
}

void Connector::add_to(Statistics& statistics) const {
    for (const EndpointLink& link : links_.all()) {
        statistics.links.push_back(link.statistics);
        statistics.links.back().driver = link.link->counters();
    }
    statistics.packets_in_flight += resources_.records.size();
    statistics.buffer_bytes += resources_.buffers.bytes_in_use();
}

}  // namespace braid::net
