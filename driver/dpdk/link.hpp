#pragma once

#include <memory>

#include "driver/dpdk/nic.hpp"
#include "driver/link.hpp"

namespace braid::driver::dpdk {

/// What the links that share an Ethernet port must agree on.
struct PortConfig {
    NicRequest nic{};
    ip::Subnet address{};
    std::optional<ip::Host> gateway{};

    bool operator==(const PortConfig&) const = default;
};

/// What each of them chooses for itself.
struct LinkOptions {
    std::uint32_t paths = 1;
    bool checks_payload = false;
};

/// Opens the Ethernet port too, unless this process has it open. UDP port zero means any. Throws Error.
std::unique_ptr<Link> open_link(const PortConfig& config, const LinkOptions& options, std::uint16_t udp_port);

}  // namespace braid::driver::dpdk
