#pragma once

#include <braid/statistics.hpp>

#include "datapath/packet/flow_budget.hpp"
#include "datapath/packet/receive_window.hpp"
#include "driver/link.hpp"

namespace braid::packet {

/// One endpoint's use of a link of its domain.
struct EndpointLink {
    driver::Link* link = nullptr;
    const driver::Traits* traits = nullptr;
    driver::Locator locator{};         ///< On a link of Family::ip, with the endpoint's own port.
    std::uint8_t name = 0;             ///< See wire::LinkEntry.
    bool has_logged_failure = false;   ///< The failure of a rail on this link.
    std::uint32_t* routes = nullptr;   ///< Counts the rails that all endpoints have on the link.
    std::uint32_t* inbound = nullptr;  ///< Likewise, the connections that may receive on it without one.
    ReceiveWindow* receive_window = nullptr;  ///< Of the link, so for all its endpoints.
    FlowBudget* flows = nullptr;              ///< Likewise. Null if no firewall tracks its flows.
    LinkStatistics statistics{};

    driver::Family family() const { return locator.family; }
    bool is_reliable() const { return traits->reliability == driver::Reliability::reliable; }

    /// Whether a packet may take any path without asking the budget.
    bool has_flows_to_spare() const { return flows == nullptr || flows->is_ample(); }
    /// Varies from packet to packet, so that one dead path does not lose them all.
    std::uint8_t any_path() const { return statistics.packets_sent % traits->paths; }

    /// Link::send(), with the counting.
    std::size_t send(driver::Route route, std::span<const driver::Outgoing> datagrams) {
        const std::size_t accepted = link->send(route, datagrams);
        for (const driver::Outgoing& datagram : datagrams.first(accepted)) {
            statistics.bytes_sent += datagram.head.size() + datagram.body.size();
        }
        statistics.packets_sent += accepted;
        return accepted;
    }
};

/// One way to a peer: one of this end's links, paired with one of the peer's.
struct Rail {
    EndpointLink* local = nullptr;
    driver::Route route = 0;
    std::uint16_t mtu = driver::min_mtu;  ///< The smaller of the two links'.
    std::uint8_t remote_name = 0;
    std::uint8_t hello_path = 0;   ///< For the handshake, unless the link has flows to spare.
    bool standby = false;          ///< Rails of a better family carry the data.
    ReceiveWindow::Usage usage{};  ///< What the peer has sent on it.

    const driver::Traits& traits() const { return *local->traits; }
};

}  // namespace braid::packet
