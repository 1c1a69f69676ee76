#pragma once

#include "datapath/packet/rail.hpp"
#include "datapath/srd/congestion.hpp"
#include "datapath/srd/path_mtu.hpp"
#include "datapath/srd/paths.hpp"
#include "datapath/srd/round_trip.hpp"
#include "datapath/wire/serial.hpp"

namespace braid::srd {

/// A lossy rail, with what its acks have shown.
struct Rail : packet::Rail {
    explicit Rail(const packet::Rail& rail) : packet::Rail(rail), congestion(rail.traits()), paths(rail) {
        path_mtu.set_ceiling(rail.mtu);
    }

    /// After so many strikes, traffic prefers other rails.
    static constexpr int strikes_until_down = 3;

    bool has_gso() const { return traits().has_gso_for(path_mtu.get()); }
    Congestion::Context at(Time now) const { return {round_trip, traits(), now}; }
    bool is_down() const { return strikes >= strikes_until_down; }

    std::uint8_t timeouts = 0;  ///< Since the last delivery. Each lengthens the next.
    /// Timeouts in a row while the peer answered on another rail. A peer that computes answers on none.
    std::uint8_t strikes = 0;
    bool other_rail_answered = false;  ///< Since the last timeout.
    std::uint8_t reorder_window = 0;   ///< In quarters of a round trip. It grows with each needless resend.
    std::uint8_t true_losses = 0;      ///< Since the reorder window last changed.
    std::uint32_t in_flight = 0;       ///< Bytes.
    /// An answer to this stamp, or a later one, shows that the rail works.
    wire::Serial suspected_at = 0;
    wire::Serial last_lost = 0;  ///< The stamp of the transmission that was last found lost.
    Time last_activity{};        ///< The latest transmission, delivery or timeout.
    Time paused_until{};         ///< For pacing. Zero if not paused.
    RoundTrip round_trip;
    Congestion congestion;
    Paths paths;
    PathMtu path_mtu;
};

}  // namespace braid::srd
