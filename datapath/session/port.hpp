#pragma once

#include <memory>
#include <vector>

#include <braid/statistics.hpp>

#include "driver/link.hpp"
#include "driver/rdma.hpp"

namespace braid::session {

/// One of an endpoint's links, with what the datapath keeps about it.
struct Port {
    std::unique_ptr<driver::Link> link;
    driver::Traits traits;
    driver::Rdma* rdma = nullptr;
    std::uint8_t index = 0;
    std::uint8_t name = 0;     ///< As peers know it; see wire::RailOffer.
    std::uint32_t routes = 0;  ///< In use by sessions.
    LinkStatistics statistics;

    driver::Family family() const { return traits.locator.family; }
    bool is_local() const { return traits.reliability == driver::Reliability::local; }
};

inline std::vector<Port> make_ports(std::vector<std::unique_ptr<driver::Link>> links) {
    std::vector<Port> ports;
    for (auto& link : links) {
        Port port{
            .traits = link->traits(), .rdma = link->rdma(), .index = static_cast<std::uint8_t>(ports.size())};
        port.name = 16 * static_cast<int>(port.family());
        for (const Port& earlier : ports) port.name += earlier.family() == port.family() ? 1 : 0;
        port.statistics.device = port.traits.device;
        port.link = std::move(link);
        ports.push_back(std::move(port));
    }
    return ports;
}

}  // namespace braid::session
