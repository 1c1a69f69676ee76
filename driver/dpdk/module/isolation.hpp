#pragma once

#include <rte_flow.h>

#include "driver/descriptor.hpp"
#include "driver/dpdk/nic.hpp"

namespace braid::driver::dpdk {

/// Shares a bifurcated port with the kernel. In isolated mode DPDK receives only what a flow rule matches,
/// and there is one rule for each of Braid's UDP ports. The kernel needs ARP too, so no rule takes that:
/// a packet socket gets a copy. Calls that can fail throw Error.
class Isolation {
public:
    Isolation(std::uint16_t port, const NicRequest& request);

    /// Comes before the port is configured.
    void enable();

    void claim(const Ipv4& address, std::uint16_t udp_port);
    void unclaim(std::uint16_t udp_port) noexcept;

    /// Rules exist only while the port is started. The claims outlast them.
    void restore_flows();
    void remove_flows() noexcept;

    /// Readable while an ARP frame waits.
    int arp_socket() const { return arp_socket_.get(); }
    /// Returns the part of the buffer that holds the next one, if there is one. Any thread may call it.
    std::optional<Bytes> read_arp(Bytes buffer) const noexcept;

private:
    struct Claim {
        Ipv4 address{};
        rte_flow* flow = nullptr;
    };

    rte_flow* create_flow(const Ipv4& address, std::uint16_t udp_port) const;
    void destroy_flow(Claim& claim) const noexcept;
    [[noreturn]] void refuse(std::string_view problem, const char* cause, std::string_view remedy) const;

    std::uint16_t port_;
    std::string device_;
    Descriptor arp_socket_;
    std::map<std::uint16_t, Claim> claims_;  ///< By UDP port.
    bool has_flows_ = false;
};

}  // namespace braid::driver::dpdk
