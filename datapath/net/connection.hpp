#pragma once

#include <memory>

#include "datapath/base/timers.hpp"
#include "datapath/net/handshake.hpp"
#include "datapath/net/rails.hpp"
#include "datapath/net/scheduler.hpp"
#include "datapath/packet/reassembly.hpp"
#include "datapath/packet/sender.hpp"

namespace braid::net {

class Connector;
struct HalfOpen;
struct OwesHello;

/// A connection over links. It joins a Handshake, Rails, a Receiver and one of the two kinds of Sender.
///
///   connection.cpp   frames and acks, in and out
///   lifecycle.cpp    hellos, timers and closing
///   first_rail.cpp   the way that the handshake takes
///   rail_health.cpp  rails that fail and heal
class Connection final : public driver::Connection,
                         public Timer,
                         public Hook<Scheduled>,
                         public Hook<HalfOpen>,
                         public Hook<OwesHello> {
public:
    /// It must be in the network's pool, whose index goes into its token.
    Connection(Connector& connector, const driver::Address& peer);
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;
    ~Connection();

    bool send(const driver::Frame& frame) noexcept override;
    void flush() noexcept override;
    bool detach(ConstBytes memory) noexcept override;
    bool is_borrowing() const noexcept override;
    /// With several rails, a later frame could be handled before what the peer's NIC has accepted already.
    bool is_leased() noexcept override {
        return can_send() && rails_.all().size() == 1 && sender_->is_leased();
    }
    void suspect(const driver::RdmaRail& rail) noexcept override;
    void verify() noexcept override;
    void abort(Status cause) noexcept override;
    void drop() noexcept override;
    std::span<driver::RdmaRail> rdma_rails(std::span<driver::RdmaRail> space) noexcept override;
    void describe(PeerStatistics& statistics) const override;

    Connector& connector() const { return connector_; }
    const driver::Locator& home() const { return home_; }
    bool is_open() const { return phase_ == Phase::open; }
    const Handshake& handshake() const { return handshake_; }
    driver::ConnectionHandler& handler() const { return *handler_; }

    /// Sends the first hello.
    void open(driver::ConnectionHandler& handler);

    /// Makes the route back to the sender of this hello, and offers the connection to the endpoint.
    bool open_passively(packet::EndpointLink& link, const wire::Hello& hello);

    /// Sends the handshake's hello. False if the link refused it: the network then calls this again.
    bool send_handshake_hello();

    /// For a hello that the handshake takes.
    void on_hello(packet::EndpointLink& link, const wire::Packet& packet, const wire::Hello& hello);
    void on_packet(packet::EndpointLink& link, const wire::Packet& packet, bool congested);

    /// Call when `remote` has answered at the bare address that this connection was opened to. True if
    /// another connection with `remote` takes precedence. This one may then have been destroyed, and must not
    /// take the answer.
    bool defers_to_existing(const driver::Address& remote);

    /// The answer to one of its probes has come to this link.
    void on_probe_answered(packet::EndpointLink& link);

    /// False if memory ran out: the NIC has accepted the packet, so it must be offered again.
    bool on_short_packet(packet::EndpointLink& link, const wire::ShortHeader& header, ConstBytes payload);

    /// Tells the peer that this end lives, but is short of memory.
    void push_back();

    void on_send_result(const driver::SendResult& result);
    void on_route_failure(const driver::Link& link, const driver::RouteFailure& failure);

    /// The peer no longer has the connection. It closes once what has already arrived is handled.
    void close_when_drained(Status cause);

    enum class Served : std::uint8_t { all, but_an_ack, refused };

    /// The scheduler calls this. It reports progress to the handler, and sends all that is due.
    Served serve(bool may_delay_ack);

    /// Some of its packets are in the network's backlog, which writes this.
    bool is_backlogged = false;

private:
    enum class Phase : std::uint8_t {
        open,
        aborting,  ///< It resends its goodbye until the peer answers, or the lease or the attempts end.
        draining,
    };

    static constexpr std::uint8_t no_link = UINT8_MAX;

    // connection.cpp
    bool can_send() const { return sender_ != nullptr && phase_ == Phase::open; }
    bool send_any(const driver::Frame& frame) noexcept;
    bool is_late_in_burst() const;
    bool joins_burst();
    bool refuse();
    bool transmit();
    void update_room();
    void report_progress();
    bool take_ack(packet::EndpointLink& link, const wire::Packet& packet);
    packet::Receiver::Verdict admit(packet::EndpointLink& link, wire::Serial sequence, ConstBytes payload);
    void take_payload(packet::EndpointLink& link, const wire::Header& header, ConstBytes payload,
                      std::uint8_t events);
    bool has_gaps() const { return receiver_.has_gaps() || !reassembly_.empty(); }
    void watch_gaps();
    void start_gap_tick();
    void check_gaps(Time now);
    bool send_ack();
    bool send_control(std::size_t rail, wire::Writer& packet, bool is_handshake = false);

    // lifecycle.cpp
    void on_timer(Time now) noexcept override;
    void step_at(Time deadline);
    void say_hello(Time now);
    bool is_time_to_probe() const { return attempts_ % 4 == 3; }
    void say_goodbye(Time now);
    void try_to_close(Time now);
    std::string diagnose() const;
    void establish(packet::EndpointLink& arrival, const wire::Hello& hello);
    void answer_ping(packet::EndpointLink& link, const wire::Header& ping);
    void send_pings();
    bool send_hello(std::size_t rail, wire::Signal signal);

    // first_rail.cpp
    Status add_return_rail(packet::EndpointLink& arrival, const wire::Hello& hello);
    bool move_over_ip(packet::EndpointLink& link, const wire::LinkEntry& remote);
    void receive_on(packet::EndpointLink& link);
    void try_other_ways();
    bool is_time_to_fall_back();
    void fall_back(packet::EndpointLink& link, const wire::LinkEntry& remote);
    void follow(packet::EndpointLink& link, const wire::Packet& packet, const wire::Hello& hello);
    void follow_over_ip(packet::EndpointLink& link, const wire::Packet& packet, const wire::Hello& hello);

    // rail_health.cpp
    std::size_t working_rail(std::size_t preferred) const;
    void log_rail_changes(const wire::Ack& pong);

    Connector& connector_;
    Scheduler& scheduler_;
    driver::ConnectionHandler* handler_ = nullptr;
    Handshake handshake_;
    Rails rails_;
    std::unique_ptr<packet::Sender> sender_;  ///< Null until the connection is established.
    packet::Receiver receiver_;
    packet::Reassembly reassembly_;

    Phase phase_ = Phase::open;
    Status cause_ = Status::ok;            ///< Why it is ending, once it is no longer open.
    std::uint8_t attempts_ = 0;            ///< Hellos or goodbyes that the timer has sent.
    std::uint8_t fallback_hellos_ = 0;     ///< Counts hellos, from 1, once another way to the peer is known.
    std::uint8_t inbound_link_ = no_link;  ///< See receive_on().
    bool is_passive_ = false;              ///< The peer opened it.
    bool has_refused_ = false;             ///< The handler waits for room.
    bool has_gso_ = false;
    bool checks_payload_ = false;  ///< On some rail.
    bool acks_after_gap_ = false;  ///< A short packet that wants an ack is among the early ones.
    std::uint8_t lone_sends_ = 0;  ///< As in driver::Traits.
    std::uint8_t burst_length_ = 0;
    std::uint32_t burst_pass_ = 0;
    std::uint32_t batch_bytes_ = 0;  ///< Queued packets are sent at this size, even if more follow.
    Time last_send_{};
    Time step_at_ = never;  ///< For the next hello, goodbye, or try after memory ran out.
    Time leased_until_{};   ///< See wire::Ack::lease.
    Time gap_tick_at_ = never;
    std::uint8_t gap_ticks_ = 0;
    driver::Locator home_;  ///< The peer's; over IP, the address that the first rail leads to.
};

}  // namespace braid::net
