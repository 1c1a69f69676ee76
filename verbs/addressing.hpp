// How a verbs link is named on InfiniBand and RoCE. Nothing here touches a device.
#pragma once

#include <infiniband/verbs.h>

#include <optional>
#include <span>
#include <string_view>

#include <braid/types.hpp>

#include "driver/ip/address.hpp"
#include "driver/locator.hpp"

namespace braid::verbs {

/// Ports talk only within one of these. The values travel in locators.
enum class Network : std::uint8_t { infiniband = 1, roce_v1 = 2, roce_ipv4 = 3, roce_ipv6 = 4 };

constexpr bool is_roce_v2(Network network) {
    return network == Network::roce_ipv4 || network == Network::roce_ipv6;
}

const char* to_string(Network network);
Network network_of(const ibv_gid_entry& entry);

/// In a locator, in network order: network (1 byte), GID (16), LID (2), queue pair (4), qkey (4).
struct UdAddress {
    Network network = Network::infiniband;
    ibv_gid gid{};
    std::uint16_t lid = 0;  ///< Zero on RoCE.
    std::uint32_t queue_pair = 0;
    std::uint32_t qkey = 0;  ///< Random for each link, because queue pair numbers are reused.

    driver::Locator to_locator() const;
    /// Empty unless the locator names one queue pair of one port.
    static std::optional<UdAddress> from_locator(const driver::Locator& locator);
};

/// As in Link::affinity(): zero across networks, else higher for a longer common prefix.
int affinity(const UdAddress& local, const UdAddress& remote);

/// The entry that reaches furthest: RoCE v2 before v1, routable before link-local, IPv4 before IPv6, and
/// then the first. Null if there is none.
const ibv_gid_entry* most_routable(std::span<const ibv_gid_entry> entries);

/// Whether the GID is an IP address in the subnet. RoCE holds an IPv4 address as ::ffff:a.b.c.d.
bool is_in_subnet(const ibv_gid& gid, const driver::ip::Subnet& subnet);

/// The index of the first partition key with full membership, else of the first that is valid, else zero.
/// Two limited members cannot talk to each other.
unsigned best_partition(std::span<const std::uint16_t> keys);

/// The traffic class for RoCE v2, given the text of the port's `traffic_class` in sysfs, if it has one.
unsigned default_traffic_class(std::string_view setting);

/// Every UD receive starts with room for a global route header.
inline constexpr std::size_t grh_size = 40;

/// Whether that header says "congestion experienced".
bool has_congestion_mark(Network network, ConstBytes grh);

}  // namespace braid::verbs
