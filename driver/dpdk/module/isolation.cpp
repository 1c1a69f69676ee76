#include "driver/dpdk/module/isolation.hpp"

#include <fmt/core.h>
#include <linux/if_ether.h>
#include <netpacket/packet.h>
#include <rte_errno.h>
#include <sys/socket.h>

#include <bit>

#include <braid/status.hpp>

namespace braid::driver::dpdk {
namespace {

const char* cause_of(const rte_flow_error& error) {
    return error.message != nullptr ? error.message : rte_strerror(rte_errno);
}

}  // namespace

Isolation::Isolation(std::uint16_t port, const NicRequest& request)
    : port_(port),
      device_(request.device),
      arp_socket_(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
    const sockaddr_ll address{.sll_family = AF_PACKET,
                              .sll_protocol = htons(ETH_P_ARP),
                              .sll_ifindex = static_cast<int>(request.bifurcated->index)};
    if (!arp_socket_ ||
        bind(arp_socket(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
        refuse("cannot listen for ARP", rte_strerror(errno), "run as root, or with CAP_NET_RAW");
    }
}

void Isolation::enable() {
    rte_flow_error error{};
    if (rte_flow_isolate(port_, 1, &error) == 0) return;
    refuse("cannot isolate its flows, so it would take the kernel's traffic", cause_of(error),
           "use udp or dpdk:af_packet on its interface");
}

void Isolation::claim(const Ipv4& address, std::uint16_t udp_port) {
    Claim& claim = claims_[udp_port] = {address};
    try {
        if (has_flows_) claim.flow = create_flow(address, udp_port);
    } catch (...) {
        claims_.erase(udp_port);
        throw;
    }
}

void Isolation::unclaim(std::uint16_t udp_port) noexcept {
    if (auto claim = claims_.extract(udp_port)) destroy_flow(claim.mapped());
}

void Isolation::restore_flows() {
    for (auto& [udp_port, claim] : claims_) claim.flow = create_flow(claim.address, udp_port);
    has_flows_ = true;
}

void Isolation::remove_flows() noexcept {
    for (auto& [udp_port, claim] : claims_) destroy_flow(claim);
    has_flows_ = false;
}

rte_flow* Isolation::create_flow(const Ipv4& address, std::uint16_t udp_port) const {
    rte_flow_item_ipv4 ip{};
    rte_flow_item_ipv4 ip_mask{};
    ip.hdr.dst_addr = std::bit_cast<rte_be32_t>(address);
    ip_mask.hdr.dst_addr = UINT32_MAX;
    const rte_flow_item_udp udp{.hdr = {.dst_port = htons(udp_port)}};
    const rte_flow_item_udp udp_mask{.hdr = {.dst_port = UINT16_MAX}};
    const std::array<rte_flow_item, 4> pattern = {{
        {.type = RTE_FLOW_ITEM_TYPE_ETH},
        {.type = RTE_FLOW_ITEM_TYPE_IPV4, .spec = &ip, .mask = &ip_mask},
        {.type = RTE_FLOW_ITEM_TYPE_UDP, .spec = &udp, .mask = &udp_mask},
        {.type = RTE_FLOW_ITEM_TYPE_END},
    }};
    const rte_flow_action_queue queue{.index = 0};
    const std::array<rte_flow_action, 2> actions = {{
        {.type = RTE_FLOW_ACTION_TYPE_QUEUE, .conf = &queue},
        {.type = RTE_FLOW_ACTION_TYPE_END},
    }};
    const rte_flow_attr attributes{.ingress = 1};

    rte_flow_error error{};
    if (rte_flow* flow = rte_flow_create(port_, &attributes, pattern.data(), actions.data(), &error))
        return flow;
    refuse(fmt::format("cannot make a flow rule for UDP port {}", udp_port), cause_of(error),
           "open fewer endpoints, or use udp on its interface");
}

void Isolation::destroy_flow(Claim& claim) const noexcept {
    rte_flow_error error{};
    if (claim.flow != nullptr) rte_flow_destroy(port_, std::exchange(claim.flow, nullptr), &error);
}

std::optional<Bytes> Isolation::read_arp(Bytes buffer) const noexcept {
    sockaddr_ll from{};
    socklen_t length = sizeof from;
    const ssize_t size =
        recvfrom(arp_socket(), buffer.data(), buffer.size(), 0, reinterpret_cast<sockaddr*>(&from), &length);
    // The kernel strips the tag from a frame of another VLAN, and marks it PACKET_OTHERHOST.
    if (size < 0 || from.sll_pkttype == PACKET_OTHERHOST) return std::nullopt;
    return buffer.first(size);
}

void Isolation::refuse(std::string_view problem, const char* cause, std::string_view remedy) const {
    throw Error(Status::device_error, fmt::format("{}: {} ({}); {}", device_, problem, cause, remedy));
}

}  // namespace braid::driver::dpdk
