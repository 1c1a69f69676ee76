// How a connection opens and closes. The handler is told of the end from the timer, never inside a call that
// the handler has made.

#include <algorithm>

#include "datapath/base/port.hpp"
#include "datapath/net/connection.hpp"
#include "datapath/net/connector.hpp"
#include "datapath/net/network.hpp"
#include "datapath/nic/sender.hpp"
#include "datapath/srd/sender.hpp"

namespace braid::net {
namespace {

using namespace std::chrono_literals;
namespace flag = wire::packet_flag;
using packet::EndpointLink;
using wire::Hello;
using wire::Signal;
using State = Handshake::State;

constexpr Duration first_retry = 1ms;
constexpr Duration longest_retry = 100ms;

/// A closing endpoint says goodbye this often, because the goodbye carries its last ack.
constexpr int goodbyes_at_close = 8;

/// A link that cannot connect for so many hellos is left out.
constexpr int max_pairing_attempts = 8;

/// A batch for a link that states no burst.
constexpr std::uint32_t default_batch_bytes = 64 << 10;

Duration retry_delay(int doublings) {
    return std::min(first_retry * (1 << std::min(doublings, 8)), longest_retry);
}

/// For a peer that has answered no hello. `is_heard`: its own hellos have arrived.
std::string explain_silence(const driver::Locator& home, bool is_heard) {
    const std::string obstacle = home.family == driver::Family::ip
                                     ? fmt::format("a firewall blocks its UDP port {}", port_of(home))
                                     : "the network drops what is sent to it";
    if (is_heard) {
        return fmt::format("its packets arrive, but it has never answered, so probably {}; try `braid ping`",
                           obstacle);
    }
    return fmt::format(
        "it has never answered, so probably {} or its answers; or it has exited, is stopped, or runs without "
        "Braid's preload; try `braid ping`",
        obstacle);
}

}  // namespace

Connection::Connection(Connector& connector, const driver::Address& peer)
    : connector_(connector),
      scheduler_(connector.network().scheduler()),
      handshake_(connector.make_token(Pool<Connection>::index_of(*this)), peer.incarnation),
      rails_(Pool<Connection>::index_of(*this)),
      receiver_(connector.resources()),
      home_(peer.home) {
    sent = acknowledged = handled = wire::first_serial;
    is_in_handshake = true;
}

Connection::~Connection() {
    if (inbound_link_ != no_link) --*connector_.links().all()[inbound_link_].inbound;
}

void Connection::open(driver::ConnectionHandler& handler) {
    handler_ = &handler;
    say_hello(connector_.clock().now());
    // The first frames wait for the answer, which must not wait for the program's next call.
    if (scheduler_.can_hold()) scheduler_.hold(*this);
}

bool Connection::open_passively(EndpointLink& link, const Hello& hello) {
    is_passive_ = true;
    if (add_return_rail(link, hello) != Status::ok) return false;
    handler_ = connector_.acceptor().accept(hello.address, *this);
    return handler_ != nullptr;
}

void Connection::say_hello(Time now) {
    // Each delay is tried twice, as in srd/. Without jitter, the hellos of connections that opened together
    // would fill a link together each time, and it would refuse the answers.
    const Duration delay = retry_delay(attempts_ / 2);
    const auto jitter = static_cast<int>(connector_.identity().next_random() % 256);
    step_at(now + delay - delay * jitter / 1024);
    if (++attempts_ == 0) attempts_ = 128;
    if (rails_.all().empty()) {
        const Status status = rails_.add_best(connector_.links(), home_);
        if (status == Status::again || status == Status::out_of_memory) return;
        if (status != Status::ok) return close_when_drained(status);
    } else if (attempts_ > hellos_on_one_link) {
        try_other_ways();
    }
    send_handshake_hello();
    // A peer of another version drops hellos, but answers a probe.
    if (handshake_.peer_token() == 0 && is_time_to_probe()) {
        connector_.probe(rails_.all()[0], handshake_.own_token());
    }
}

bool Connection::send_handshake_hello() {
    braid::unlink<OwesHello>(*this);
    if (phase_ != Phase::open || send_hello(0, Signal::none)) return true;
    connector_.network().retry_hello(*this);
    return false;
}

void Connection::on_hello(EndpointLink& link, const wire::Packet& packet, const Hello& hello) {
    if (hello.signal == Signal::goodbye) {
        const bool is_closing = hello.argument == static_cast<std::uint64_t>(Status::closed);
        // An unbound end cannot tell its peer's reset from that of a connection which a replay has opened.
        if (!is_closing && handshake_.state() == State::opening) return;
        if (packet.has(flag::ack)) take_ack(link, packet);
        // The peer's queue pair may be reported gone before its goodbye is read.
        if (is_closing && cause_ == Status::peer_died) cause_ = Status::peer_closed;
        close_when_drained(is_closing ? Status::peer_closed : Status::peer_reset);
        return connector_.answer(link, hello, Signal::reset, Status::peer_reset);
    }
    if (phase_ != Phase::open) return;
    if (packet.header.receiver == handshake_.own_token() && defers_to_existing(hello.address)) return;
    if (rails_.all().empty() && add_return_rail(link, hello) != Status::ok) return;
    if (sender_ == nullptr) follow(link, packet, hello);

    if (handshake_.advance(packet.header.receiver, hello)) {
        connector_.network().end_half_open(*this);
        handler_->on_established(hello.address);
    }
    if (handshake_.state() == State::bound && hello.has(Hello::bound)) establish(link, hello);
    if (sender_ != nullptr && hello.has(Hello::seeks_path))
        sender_->on_request_to_move(rails_.on(link), connector_.clock().now());
    if (hello.signal == Signal::ping) return answer_ping(link, packet.header);
    // Two ends that both fail to establish would otherwise answer each other without a pause.
    const bool has_failed = handshake_.state() == State::bound && hello.has(Hello::bound);
    if (!hello.has(Hello::established) && !has_failed) send_handshake_hello();
}

// This connection ends without a goodbye, because the peer could mistake one for the other connection's.
bool Connection::defers_to_existing(const driver::Address& remote) {
    if (!is_open() || handshake_.peer_incarnation() != 0) return false;
    driver::Connection* other = connector_.acceptor().connection_with(remote);
    if (other == nullptr || other == this) return false;
    if (const auto* rival = dynamic_cast<const Connection*>(other)) {
        // Keep this connection if the other has not heard from the peer. The peer cannot be bound to that
        // one, and its address may be closed.
        if (rival->handshake_.peer_token() == 0) return false;
        const std::uint64_t incarnation = rival->handshake_.peer_incarnation();
        if (incarnation != 0 && incarnation != remote.incarnation) return false;
        if (!rival->is_open()) return true;
    }
    driver::ConnectionHandler& handler = *handler_;
    connector_.network().destroy(*this);
    handler.on_redirected(remote);
    return true;
}

/// If this fails, the timer sends a hello, and the answer to that calls it again.
void Connection::establish(EndpointLink& arrival, const Hello& hello) {
    if (arrival.family() == driver::Family::ip) receive_on(arrival);
    const bool is_paired =
        rails_.pair(connector_.links().listed_with(*rails_.all()[0].local), hello.listed_links(), home_);
    const std::span<const packet::Rail> rails = rails_.all();
    const EndpointLink& link = *rails.back().local;
    const auto make_sender = [&] {
        packet::Resources& resources = connector_.resources();
        if (link.is_reliable()) {
            sender_ = std::make_unique<nic::Sender>(resources, rails, hello.sender,
                                                    Pool<Connection>::index_of(*this),
                                                    std::chrono::microseconds(hello.lease_us));
        } else {
            sender_ = std::make_unique<srd::Sender>(resources, rails, hello.sender);
        }
    };
    if (!(is_paired || attempts_ >= max_pairing_attempts) || !try_to_grow(make_sender)) {
        return step_at(connector_.clock().now() + first_retry);
    }

    handshake_.establish();
    const driver::Traits& traits = *link.traits;
    const std::uint32_t mtu = rails.back().mtu;
    has_gso_ = traits.has_gso_for(mtu);
    checks_payload_ =
        std::ranges::any_of(rails, [](const packet::Rail& rail) { return rail.traits().checks_payload; });
    batch_bytes_ = has_gso_ ? traits.gso_batch_bytes(mtu) : default_batch_bytes;
    lone_sends_ = scheduler_.can_hold() ? traits.lone_sends : 0;
    room = max_frame_size = sender_->capacity();
    if (const driver::Rdma* rdma = link.link->rdma()) rdma_threshold = rdma->rdma_traits().threshold;
    is_in_handshake = false;
    registers_memory = std::ranges::any_of(rails, [](const packet::Rail& rail) {
        return !rail.standby && (rail.local->link->rdma() != nullptr || rail.traits().sends_in_place);
    });
    scheduler_.schedule(*this);
}

void Connection::answer_ping(EndpointLink& link, const wire::Header& ping) {
    if (receiver_.owes_ack()) send_ack();  // First, because its echo measures the round trip.
    const bool grants_lease = connector_.has_reliable_link();
    if (grants_lease) leased_until_ = connector_.clock().now() + connector_.lease();

    std::array<std::byte, sizeof(wire::Header) + wire::max_ack_size> space;
    wire::Writer pong(space);
    pong.put<wire::Header>({.flags = flag::ack, .receiver = handshake_.peer_token()});
    receiver_.write_pong(pong, ping, grants_lease ? wire::Ack::lease : 0);
    if (send_control(rails_.on(link), pong)) return;
    // The link is full. An ack waits for its turn there, and also tells the peer what has arrived.
    receiver_.owe_ack_now(rails_.on(link));
    scheduler_.schedule(*this);
}

void Connection::send_pings() {
    const packet::RailSet due = std::exchange(sender_->pings_due, 0);
    for (std::size_t rail = 0; rail < rails_.all().size(); ++rail) {
        if (packet::contains(due, rail)) send_hello(rail, Signal::ping);
    }
    connector_.timers().fire_by(*this, sender_->deadline());
}

bool Connection::send_hello(std::size_t rail, Signal signal) {
    Hello hello = connector_.make_hello(*rails_.all()[rail].local, signal);
    handshake_.describe(hello);
    if (handshake_.peer_incarnation() == 0 && hello.address.host != 0) hello.flags |= Hello::seeks_local;

    wire::Header header{.flags = flag::hello, .receiver = handshake_.peer_token()};
    if (signal == Signal::ping) {
        header.sequence = sender_->stamp_ping();
        header.attempt = rail;
        if (sender_->take_request_to_move(rail)) hello.flags |= Hello::seeks_path;
    } else if (signal == Signal::goodbye) {
        hello.argument = static_cast<std::uint64_t>(cause_);
        header.flags |= flag::ack;
    }
    hello.proof = connector_.identity().proof(header.receiver, hello);

    std::array<std::byte, driver::min_mtu> space;
    wire::Writer packet(space);
    packet.put<wire::Header>(header);
    packet.put<Hello>(hello);
    if (signal == Signal::goodbye) packet.put<wire::Ack>({.cumulative = receiver_.first_unhandled()});
    return send_control(rail, packet, signal == Signal::none);
}

void Connection::verify() noexcept {
    if (phase_ != Phase::open || rails_.all().empty()) return;
    if (sender_ == nullptr) {
        send_hello(0, Signal::none);
    } else {
        sender_->pings_due |= packet::only(working_rail(0));
        send_pings();
    }
}

void Connection::abort(Status cause) noexcept {
    if (phase_ != Phase::open) return;
    phase_ = Phase::aborting;
    cause_ = cause;
    attempts_ = 0;
    step_at_ = never;
    say_goodbye(connector_.clock().now());
}

void Connection::say_goodbye(Time now) {
    const bool is_closing = cause_ == Status::closed && sender_ != nullptr;
    const bool must_wait = is_closing ? attempts_ < goodbyes_at_close : now < leased_until_;

    // The goodbye is sent on every rail, since any may have failed. The last goodbye is sent three times on a
    // lossy rail, since nobody will resend it.
    for (std::size_t rail = 0; rail < rails_.all().size() && handshake_.peer_token() != 0; ++rail) {
        const int copies = must_wait || rails_.all()[rail].local->is_reliable() ? 1 : 3;
        for (int i = 0; i < copies; ++i) send_hello(rail, Signal::goodbye);
    }
    if (!must_wait) return close_when_drained(cause_);
    step_at(now + retry_delay(attempts_++) / 2);
}

void Connection::drop() noexcept {
    if (phase_ != Phase::draining) {
        cause_ = Status::closed;
        attempts_ = goodbyes_at_close;
        leased_until_ = {};
        say_goodbye(connector_.clock().now());
    }
    connector_.network().destroy(*this);
}

void Connection::close_when_drained(Status cause) {
    if (phase_ == Phase::open) cause_ = cause;
    phase_ = Phase::draining;
    step_at(connector_.clock().now());
}

void Connection::try_to_close(Time now) {
    Network& network = connector_.network();
    const bool may_have_arrivals = handshake_.state() != State::opening && connector_.has_reliable_link();
    if (may_have_arrivals) {
        network.drain();
        if (is_backlogged || receiver_.is_blocked()) return step_at(now + first_retry);
    }
    if (is_borrowing()) return step_at(now + first_retry);

    if (sender_ != nullptr) report_progress();
    driver::ConnectionHandler& handler = *handler_;
    const Status cause = cause_;
    std::string diagnosis;
    if (handler.is_awaited()) try_to_grow([&] { diagnosis = diagnose(); });
    network.destroy(*this);
    handler.on_failed(cause, diagnosis.empty() ? nullptr : diagnosis.c_str());
}

/// Why it has failed, and the remedy. Empty if no more is known than the cause says. Throws std::bad_alloc.
std::string Connection::diagnose() const {
    if (cause_ != Status::peer_timed_out && cause_ != Status::unreachable) return {};
    if (handshake_.state() == State::opening) {
        std::string wrong_route = is_passive_ ? "" : connector_.links().explain_failure(home_);
        if (!wrong_route.empty() || cause_ != Status::peer_timed_out) return wrong_route;
        // A peer that is refused may exit before it has refused this end in turn.
        if (connector_.has_seen_other_key_at(home_)) return braid::describe(Status::job_key_mismatch);
        return explain_silence(home_, handshake_.peer_token() != 0);
    }
    const EndpointLink* link = sender_ != nullptr ? sender_->narrow_link() : nullptr;
    if (link == nullptr) return {};
    return fmt::format(
        "the path from {} is too narrow: it passes pings, but not datagrams of {} bytes; raise "
        "the MTU of its hops, which `tracepath` lists",
        link->traits->device, driver::min_mtu);
}

void Connection::step_at(Time deadline) {
    step_at_ = std::min(step_at_, deadline);
    connector_.timers().fire_by(*this, deadline);
}

void Connection::on_timer(Time now) noexcept {
    Scheduler& scheduler = scheduler_;  // try_to_close() may destroy this connection.
    scheduler.start_batch();
    scheduler.schedule(*this);
    if (can_send()) sender_->on_timer(now);
    if (has_gaps() && is_open()) check_gaps(now);
    if (now < step_at_) {
        connector_.timers().fire_by(*this, step_at_);
        return scheduler.end_batch(false);
    }

    step_at_ = never;
    if (receiver_.is_blocked()) {
        receiver_.catch_up(*handler_);
        receiver_.owe_ack_now(receiver_.ack_rail());
        if (receiver_.is_blocked()) step_at(now + first_retry);
    }
    if (phase_ == Phase::draining) {
        try_to_close(now);
    } else if (phase_ == Phase::aborting) {
        say_goodbye(now);
    } else if (sender_ == nullptr) {
        say_hello(now);
    }
    scheduler.end_batch(false);
}

}  // namespace braid::net
