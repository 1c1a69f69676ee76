#pragma once

#include <vector>

#include "datapath/packet/sender.hpp"

namespace braid::nic {

/// Names a packet to a reliable link. It is no pointer, because an ack may free the record first.
struct Cookie {
    wire::Serial sequence = 0;
    std::uint32_t connection = 0;  ///< Its index plus one, so that a cookie is never zero.
};

/// The thin sender, for links on which the NIC resends. It backs off when the receiver is not ready.
///
/// A send completion shows only that the peer's NIC took the packet: the peer may have given up on the
/// connection. So completions count as acknowledgements only under a lease, which is the peer's promise, in
/// the answer to a ping, to handle all that arrives within a given time. Without one, only an ack counts.
class Sender final : public packet::Sender {
public:
    /// Throws std::bad_alloc.
    Sender(packet::Resources& resources, std::span<const packet::Rail> rails, wire::Token peer,
           std::uint32_t connection_index, Duration lease);

    std::uint32_t capacity() const override { return capacity_; }
    bool transmit(packet::Receiver& receiver) override;
    void on_ack(const wire::Ack& ack, ConstBytes bitmap) override;
    void on_send_result(wire::Serial sequence, bool delivered) override;
    Time deadline() const override;
    void on_timer(Time now) override;
    wire::Serial stamp_ping() override;
    void describe(std::size_t rail, RailStatistics& statistics) const override;

private:
    struct RailState {
        std::uint32_t window = 0;     ///< Zero on a rail that carries no data.
        std::uint32_t in_flight = 0;  ///< Bytes.
        std::uint8_t refusals = 0;    ///< Since the last delivery.
        Time paused_until{};          ///< Zero if not paused.
    };

    bool has_window() override;
    std::uint32_t free_bytes(RailState& rail);
    bool send_batch(std::size_t rail);
    void retire(packet::Record& record);
    wire::Serial first_undelivered() const;
    bool awaits_ack() const;
    void review_lease();
    void ping_soon();

    std::vector<RailState> states_;
    std::uint32_t capacity_ = driver::max_mtu;
    std::uint32_t connection_index_;
    wire::Serial tracked_ = wire::first_serial;  ///< `handled` has to get this far.

    Duration lease_;
    Time lease_until_{};
    Time asked_at_ = never;          ///< When the oldest unanswered ping left,
    wire::Serial asking_stamp_ = 0;  ///< and its stamp.
    wire::Serial next_stamp_ = wire::first_serial;
    std::uint8_t unanswered_pings_ = 0;
    Time next_ping_ = never;
};

}  // namespace braid::nic
