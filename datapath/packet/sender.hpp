#pragma once

#include "datapath/packet/rail.hpp"
#include "datapath/packet/receiver.hpp"
#include "datapath/packet/send_queue.hpp"

namespace braid::packet {

/// A bit for each rail of a connection.
using RailSet = std::uint8_t;
static_assert(driver::max_links <= 8);

constexpr RailSet only(std::size_t rail) {
    return static_cast<RailSet>(1U << rail);
}

constexpr bool contains(RailSet set, std::size_t rail) {
    return (set & only(rail)) != 0;
}

/// Gets a connection's packets to the peer: srd/ over links that lose packets, nic/ over those that do not.
/// It has no I/O but Link::send(), and no timer: its connection calls it by deadline().
class Sender {
public:
    Sender(Resources& resources, std::span<const Rail> rails, wire::Token peer)
        : queue(resources), resources_(resources), rails_(rails), peer_(peer) {}
    Sender(const Sender&) = delete;
    Sender& operator=(const Sender&) = delete;
    virtual ~Sender() = default;

    /// The payload of a full packet.
    virtual std::uint32_t capacity() const = 0;

    /// Whether one more packet could leave now.
    bool has_room() { return is_in_span() && !queue.has_resends() && has_window(); }

    /// Sends the packets that are due, as far as the windows allow. An ack that `receiver` owes may ride
    /// along. False if a link refused.
    virtual bool transmit(Receiver& receiver) = 0;

    /// A fast path for a small frame that nothing is queued ahead of: it becomes a packet, and is given to
    /// the link. False if it is not taken. If the link refuses, the packet is left among the resends.
    virtual bool try_send_alone(const driver::Frame& /*frame*/) { return false; }

    /// The ack must not cover a packet that was never sent.
    virtual void on_ack(const wire::Ack& ack, ConstBytes bitmap) = 0;

    virtual void on_send_result(const driver::SendResult& /*result*/) {}

    /// As driver::Connection::is_leased().
    virtual bool is_leased() { return false; }

    virtual Time deadline() const = 0;
    virtual void on_timer(Time now) = 0;

    /// Numbers a ping that is about to leave.
    virtual wire::Serial stamp_ping() = 0;

    /// The path for an ack, a ping or a goodbye.
    virtual std::uint8_t control_path(std::size_t /*rail*/) { return 0; }

    /// For wire::Hello::seeks_path: the first says whether the next ping carries the flag, and the second
    /// reports a ping that carried it.
    virtual bool take_request_to_move(std::size_t /*rail*/) { return false; }
    virtual void on_request_to_move(std::size_t /*rail*/, Time /*now*/) {}

    /// Whether traffic keeps off the rail, because it does not seem to work.
    virtual bool is_down(std::size_t rail) const = 0;

    /// For a rail that is down: whether it was down already when this ping left. If so, a pong shows that the
    /// fault is the rail's and not the peer's.
    virtual bool was_down_at(std::size_t /*rail*/, wire::Serial /*ping*/) const { return true; }

    /// The rail will never work again. False if that leaves none for the data.
    virtual bool fail(std::size_t rail) = 0;

    /// Pings the rail, which is among the suspects until the peer answers on it.
    virtual void suspect(std::size_t rail) = 0;

    /// Pings a rail that is down or suspect, unless it has been tried lately.
    virtual void retry(std::size_t rail) = 0;

    /// The link on which a packet is lost even in the smallest fragments, while the peer answers pings.
    virtual const EndpointLink* narrow_link() const { return nullptr; }

    virtual void describe(std::size_t rail, RailStatistics& statistics) const = 0;

    SendQueue queue;
    wire::Serial acknowledged = wire::first_serial;  ///< These two are as in driver::Connection.
    wire::Serial handled = wire::first_serial;
    RailSet pings_due = 0;  ///< The connection sends them, and clears this.
    RailSet suspects = 0;
    RailSet logged_as_down = 0;  ///< The connection writes this.
    RailSet failed = 0;
    /// A resend may overtake an original that a NIC still reads from an ordinary buffer. So nothing counts as
    /// acknowledged, or is sent in place, until the links borrow nothing. The connection then clears this.
    bool awaits_links = false;
    std::uint32_t packets_resent = 0;

protected:
    /// With several rails, a batch ends here so that the next can go to another.
    static constexpr std::size_t bytes_per_stripe = 48 << 10;

    virtual bool has_window() = 0;
    bool is_in_span() const {
        return wire::distance(acknowledged, queue.next_sequence()) < SendQueue::max_span;
    }

    RailSet all_rails() const { return static_cast<RailSet>((1U << rails_.size()) - 1); }

    void count_resend(const Rail& rail) {
        ++rail.local->statistics.packets_resent;
        ++packets_resent;
    }

    Resources& resources_;
    std::span<const Rail> rails_;
    wire::Token peer_;
};

}  // namespace braid::packet
