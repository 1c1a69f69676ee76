#pragma once

#include "datapath/srd/congestion.hpp"
#include "datapath/srd/path_mtu.hpp"
#include "datapath/srd/paths.hpp"
#include "datapath/srd/round_trip.hpp"
#include "driver/link.hpp"

namespace braid::srd {

/// One way to a peer: a local link paired with one of the peer's.
struct Rail {
    explicit Rail(const driver::Traits& traits) : link(&traits), congestion(traits) {}

    /// After so many timeouts in a row, traffic prefers other rails.
    static constexpr int timeouts_until_down = 4;

    bool is(driver::Reliability reliability) const { return link->reliability == reliability; }
    bool sends_runs() const { return link->sends_runs && link->path_burst >= 2 * mtu.get(); }
    bool is_down() const { return timeouts >= timeouts_until_down; }

    const driver::Traits* link;
    driver::Route route = 0;
    std::uint8_t port = 0;         ///< Which of the endpoint's links.
    std::uint8_t remote_name = 0;  ///< The peer's link; see wire::RailOffer.
    bool standby = false;          ///< A better family of links has taken over.

    std::uint8_t timeouts = 0;     ///< Since the last delivery.
    std::uint8_t refusals = 0;     ///< By the receiver of a confirmed link, since the last delivery.
    std::uint8_t patience = 0;     ///< With reordering. It grows when a resend proves needless.
    std::uint8_t true_losses = 0;  ///< Since patience last changed.
    std::uint32_t in_flight = 0;   ///< Bytes.
    std::uint32_t timed = 0;       ///< Packets in flight that wait for an ack.
    Time last_activity{};          ///< The latest transmission or delivery.
    Time paused_until{};           ///< For pacing or back-off. Zero if not paused.

    RoundTrip round_trip;
    Congestion congestion;
    Paths paths;
    PathMtu mtu;
};

}  // namespace braid::srd
