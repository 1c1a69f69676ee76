#include "verbs/addressing.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <tuple>

#include "driver/text.hpp"

namespace braid::verbs {
namespace {

constexpr std::size_t gid_at = 1;
constexpr std::size_t lid_at = 17;
constexpr std::size_t queue_pair_at = 19;
constexpr std::size_t qkey_at = 23;

constexpr std::uint32_t first_ordinary_queue_pair = 2;  // 0 and 1 manage the subnet.
constexpr std::uint32_t multicast_queue_pair = 0xff'ffff;
constexpr std::uint32_t privileged_qkey = 0x8000'0000;
constexpr std::uint16_t first_multicast_lid = 0xc000;
constexpr int subnet_prefix_bits = 64;

void put(driver::Locator& locator, std::size_t at, std::size_t size, std::uint32_t value) {
    for (std::size_t i = size; i > 0; --i, value >>= 8) locator.bytes[at + i - 1] = value & 0xff;
}

std::uint32_t get(const driver::Locator& locator, std::size_t at, std::size_t size) {
    std::uint32_t value = 0;
    for (std::size_t i = 0; i < size; ++i) value = value << 8 | locator.bytes[at + i];
    return value;
}

bool is_ipv4(const ibv_gid& gid) {
    constexpr std::array<std::uint8_t, 12> mapped = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
    return std::equal(mapped.begin(), mapped.end(), gid.raw);
}

bool is_link_local(const ibv_gid& gid) {
    if (is_ipv4(gid)) return gid.raw[12] == 169 && gid.raw[13] == 254;
    return gid.raw[0] == 0xfe && (gid.raw[1] & 0xc0) == 0x80;
}

bool is_multicast(const ibv_gid& gid) {
    return is_ipv4(gid) ? gid.raw[12] >= 224 : gid.raw[0] == 0xff;
}

int common_prefix_bits(const ibv_gid& a, const ibv_gid& b) {
    int bits = 0;
    for (std::size_t i = 0; i < sizeof a.raw; ++i) {
        bits += std::countl_zero(static_cast<std::uint8_t>(a.raw[i] ^ b.raw[i]));
        if (a.raw[i] != b.raw[i]) break;
    }
    return bits;
}

}  // namespace

const char* to_string(Network network) {
    switch (network) {
    case Network::infiniband: return "InfiniBand";
    case Network::roce_v1: return "RoCE v1";
    default: return "RoCE v2";
    }
}

Network network_of(const ibv_gid_entry& entry) {
    if (entry.gid_type == IBV_GID_TYPE_IB) return Network::infiniband;
    if (entry.gid_type == IBV_GID_TYPE_ROCE_V1) return Network::roce_v1;
    return is_ipv4(entry.gid) ? Network::roce_ipv4 : Network::roce_ipv6;
}

driver::Locator UdAddress::to_locator() const {
    driver::Locator locator{.family = driver::Family::verbs};
    locator.bytes[0] = static_cast<std::uint8_t>(network);
    std::memcpy(&locator.bytes[gid_at], gid.raw, sizeof gid.raw);
    put(locator, lid_at, sizeof lid, lid);
    put(locator, queue_pair_at, sizeof queue_pair, queue_pair);
    put(locator, qkey_at, sizeof qkey, qkey);
    return locator;
}

std::optional<UdAddress> UdAddress::from_locator(const driver::Locator& locator) {
    UdAddress address{.network = static_cast<Network>(locator.bytes[0])};
    std::memcpy(address.gid.raw, &locator.bytes[gid_at], sizeof address.gid.raw);
    address.lid = get(locator, lid_at, sizeof address.lid);
    address.queue_pair = get(locator, queue_pair_at, sizeof address.queue_pair);
    address.qkey = get(locator, qkey_at, sizeof address.qkey);

    const bool known_network =
        address.network >= Network::infiniband && address.network <= Network::roce_ipv6;
    const bool lid_fits = (address.lid != 0) == (address.network == Network::infiniband);
    const bool one_port = !is_multicast(address.gid) && address.lid < first_multicast_lid;
    const bool ordinary = address.queue_pair >= first_ordinary_queue_pair &&
                          address.queue_pair < multicast_queue_pair && address.qkey < privileged_qkey;
    if (known_network && lid_fits && one_port && ordinary && address.to_locator() == locator) return address;
    return std::nullopt;
}

int affinity(const UdAddress& local, const UdAddress& remote) {
    if (local.network != remote.network) return 0;
    const int common = common_prefix_bits(local.gid, remote.gid);
    // A LID means nothing in another subnet.
    if (local.network == Network::infiniband) return common >= subnet_prefix_bits ? 1 : 0;
    return 1 + common;
}

const ibv_gid_entry* most_routable(std::span<const ibv_gid_entry> entries) {
    const auto reach = [](const ibv_gid_entry& entry) {
        return std::tuple(entry.gid_type == IBV_GID_TYPE_ROCE_V2, !is_link_local(entry.gid),
                          is_ipv4(entry.gid));
    };
    return entries.empty() ? nullptr : &*std::ranges::max_element(entries, {}, reach);
}

bool is_in_subnet(const ibv_gid& gid, const driver::ip::Subnet& subnet) {
    driver::ip::Host host{.version = static_cast<std::uint8_t>(is_ipv4(gid) ? 4 : 6)};
    std::ranges::copy(std::span(gid.raw).last(is_ipv4(gid) ? 4 : 16), host.bytes.begin());
    return subnet.contains(host);
}

unsigned best_partition(std::span<const std::uint16_t> keys) {
    constexpr std::uint16_t full_member = 0x8000;
    const auto worth = [](std::uint16_t key) {
        const bool is_valid = (key & ~full_member) != 0;
        return std::pair(is_valid, is_valid && (key & full_member) != 0);
    };
    return std::ranges::max_element(keys, {}, worth) - keys.begin();
}

// As UCX does (uct_ib_device_query_roce_tclass), so that Braid meets the queues that a fabric keeps lossless.
unsigned default_traffic_class(std::string_view setting) {
    constexpr unsigned dscp_26_with_ecn = 106;
    constexpr std::string_view prefix = "Global tclass=";
    if (!setting.starts_with(prefix)) return dscp_26_with_ecn;
    const std::optional<std::uint64_t> value = parse_number(trim(setting.substr(prefix.size())));
    return value && *value <= UINT8_MAX ? *value : dscp_26_with_ecn;
}

bool has_congestion_mark(Network network, ConstBytes grh) {
    constexpr std::byte ecn{0b11};
    // An IPv4 header fills the last 20 bytes, and its second byte ends in the ECN field.
    if (network == Network::roce_ipv4) return (grh[21] & ecn) == ecn;
    return network == Network::roce_ipv6 && (grh[1] >> 4 & ecn) == ecn;
}

}  // namespace braid::verbs
