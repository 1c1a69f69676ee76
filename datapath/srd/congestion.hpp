#pragma once

#include <cstdint>

#include "datapath/srd/round_trip.hpp"
#include "driver/link.hpp"

namespace braid::srd {

/// A window that follows queueing delay, as in Swift and Ultra Ethernet's NSCC. Loss shrinks it only
/// together with delay, or when there is too much of it to be chance.
class Congestion {
public:
    explicit Congestion(const driver::Traits& link);

    std::uint32_t window() const { return static_cast<std::uint32_t>(window_); }

    struct Feedback {
        std::uint32_t acked_bytes = 0;
        std::uint32_t acked_packets = 0;
        std::uint32_t in_flight_before = 0;
        bool marked = false;  ///< By ECN.
    };
    void on_ack(const Feedback& feedback, const RoundTrip& round_trip, const driver::Traits& link, Time now);
    void on_loss(const RoundTrip& round_trip, const driver::Traits& link, Time now);
    void on_timeout(const RoundTrip& round_trip, const driver::Traits& link, Time now);

    /// The pause after a packet of this size. It is zero unless the window is smaller than the packet.
    Duration pause_after(std::uint32_t size, const RoundTrip& round_trip) const;

private:
    void shrink(float factor, const RoundTrip& round_trip, const driver::Traits& link, Time now);

    float window_;
    float loss_rate_ = 0;
    Time last_shrunk_{};
};

}  // namespace braid::srd
