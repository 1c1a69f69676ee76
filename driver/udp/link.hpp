#pragma once

#include <memory>

#include "driver/ip/interfaces.hpp"
#include "driver/link.hpp"
#include "driver/port_sharing.hpp"
#include "driver/udp/port_range.hpp"

namespace braid::driver::udp {

/// A device with its options applied.
struct Config {
    Device device{};
    unsigned interface_index = 0;
    ip::Subnet address{};
    Locator listen{};                      ///< For the first port. All zeros mean any.
    std::optional<PortSharing> sharing{};  ///< Of the first port.
    std::uint32_t paths = 1;
    std::optional<PortRange> ports{};
    bool offload = true;
    bool checks_payload = false;
};

/// Throws Error.
std::unique_ptr<Link> open_link(const Config& config);

}  // namespace braid::driver::udp
