#pragma once

#include <optional>
#include <vector>

#include "datapath/packet/sender.hpp"

namespace braid::nic {

/// Names a packet to a reliable link. It is not a pointer, because an ack may free the record first.
struct Cookie {
    static constexpr unsigned attempt_bits = 31 - wire::token_index_bits;

    wire::Serial sequence = 0;
    std::uint32_t connection : wire::token_index_bits + 1 = 0;  ///< Its index plus one, so never zero.
    std::uint32_t attempt : attempt_bits = 0;  ///< Tells a late result from that of the latest transmission.
};

/// The thin sender, for links on which the NIC resends. It backs off when the receiver is not ready.
///
/// A send completion shows only that the peer's NIC took the packet: the peer may have given up on the
/// connection. So completions count as acknowledgements only under a lease, which is the peer's promise, in
/// the answer to a ping, to handle all that arrives within a given time. Without one, only an ack counts.
///
///   sender.cpp     packets, results and the lease
///   failover.cpp   which rails work
class Sender final : public packet::Sender {
public:
    /// Throws std::bad_alloc.
    Sender(packet::Resources& resources, std::span<const packet::Rail> rails, wire::Token peer,
           std::uint32_t connection_index, Duration lease);

    std::uint32_t capacity() const override { return capacity_; }
    bool transmit(packet::Receiver& receiver) override;
    bool try_send_alone(const driver::Frame& frame) override;
    void on_ack(const wire::Ack& ack, ConstBytes bitmap) override;
    void on_send_result(const driver::SendResult& result) override;
    bool is_leased() override { return resources_.clock.upper_bound() < lease_until_; }
    Time deadline() const override;
    void on_timer(Time now) override;
    wire::Serial stamp_ping() override;
    bool is_down(std::size_t rail) const override { return packet::contains(down_, rail); }
    bool was_down_at(std::size_t rail, wire::Serial ping) const override;
    bool fail(std::size_t rail) override;
    void suspect(std::size_t rail) override;
    void retry(std::size_t rail) override;
    void describe(std::size_t rail, RailStatistics& statistics) const override;

private:
    struct RailState {
        std::uint32_t window = 0;       ///< Zero on a rail that is on standby or down.
        std::uint32_t in_flight = 0;    ///< Bytes.
        std::uint8_t refusals = 0;      ///< Since the last delivery.
        bool is_quiet = false;          ///< No result or pong has come since the last watch.
        std::uint8_t strikes = 0;       ///< Watches in a row that found it quiet while the peer answered.
        wire::Serial suspected_at = 0;  ///< The pong for this ping, or a later one, shows that it works.
        Time paused_until{};            ///< Zero if not paused.
    };

    // sender.cpp
    bool has_window() override;
    std::uint32_t free_bytes(RailState& rail);
    bool stripe();
    bool send_batch(std::size_t rail, std::size_t limit);
    void write_header(wire::Writer& writer, const packet::Record& record) const;
    std::uint64_t next_cookie(const packet::Record& record) const;
    void on_refusal(packet::Record& record, bool is_unanswered);
    void retire(packet::Record& record);
    wire::Serial first_undelivered() const;
    bool awaits_ack() const;
    void review_lease();
    void acknowledge_delivered();
    void ping_soon();

    // failover.cpp
    packet::RailSet working_rails() const { return data_rails_ & ~down_; }
    void ping_one();
    void ping_all();
    void start_watch();
    void watch(Time now);
    void take_down(std::size_t rail);
    void bring_up(std::size_t rail);
    void on_pong(const wire::Ack& pong);

    std::vector<RailState> states_;
    std::uint32_t capacity_ = driver::max_mtu;
    std::uint32_t connection_index_;
    /// The end of the last packet that needs the peer's own ack.
    wire::Serial tracked_ = wire::first_serial;

    Duration lease_;
    Time lease_until_{};
    Time asked_at_ = never;          ///< When the oldest unanswered ping left,
    wire::Serial asking_stamp_ = 0;  ///< and its stamp.
    wire::Serial next_stamp_ = wire::first_serial;
    std::uint8_t unanswered_pings_ = 0;
    Time next_ping_ = never;

    packet::RailSet data_rails_ = 0;
    packet::RailSet down_ = 0;        ///< Includes failed rails. At least one data rail is always up.
    bool has_peer_answered_ = false;  ///< Since the last watch.
    std::uint8_t retries_ = 0;        ///< Since a rail last went down or became suspect.
    /// Until `handled` gets here, a NIC may still send a packet that was moved off its rail.
    std::optional<wire::Serial> moved_until_;
    Time next_watch_ = never;
    Time next_retry_{};
};

}  // namespace braid::nic
