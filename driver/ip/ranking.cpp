#include "driver/ip/ranking.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

namespace braid::driver::ip {
namespace {

/// The kernel's own limit on stacked devices, MAX_NEST_DEV.
constexpr int max_depth = 8;

bool is_one_of(const Interface& interface, std::initializer_list<std::string_view> kinds) {
    return std::ranges::count(kinds, interface.stacking.kind) > 0;
}

bool is_bridge(const Interface& interface) {
    return is_one_of(interface, {"bridge"});
}

/// Other kinds name a parent too, but do not send through it: a veth names its other end.
bool sends_through_parent(const Interface& interface) {
    return is_one_of(interface, {"vlan", "macvlan", "macvtap", "ipvlan", "macsec"});
}

bool is_beneath(const Interface& lower, const Interface& upper) {
    if (lower.stacking.master != 0 && lower.stacking.master == upper.index) return true;
    const Stacking& stacking = upper.stacking;
    return sends_through_parent(upper) && !stacking.is_parent_elsewhere && stacking.parent == lower.index;
}

/// Judges the interface alone, not the devices beneath it.
bool is_or_implies_nic(const Interface& interface) {
    const Stacking& stacking = interface.stacking;
    const bool is_hardware = !interface.pci_address.empty() || (stacking.kind.empty() && interface.mac);
    // A container is given these to reach a NIC that stays in the host's namespace.
    const bool is_lent = sends_through_parent(interface) && stacking.is_parent_elsewhere;
    return is_hardware || is_lent || is_one_of(interface, {"bond", "team", "vlan"});
}

void follow_lower_devices(Interface& interface, std::vector<Interface>& all, int depth) {
    interface.nic_pci_address = interface.pci_address;
    interface.has_nic = is_or_implies_nic(interface);
    if (!interface.pci_address.empty() || depth == max_depth) return;

    const auto merit = [](const Interface& lower) {
        return std::tuple(lower.carrier, !lower.stacking.is_standby, lower.bits_per_second);
    };
    const Interface* best = nullptr;
    for (Interface& lower : all) {
        if (!is_beneath(lower, interface)) continue;
        follow_lower_devices(lower, all, depth + 1);
        if (lower.has_nic && (best == nullptr || merit(lower) > merit(*best))) best = &lower;
    }
    if (best == nullptr) return;
    interface.has_nic = true;
    interface.nic_pci_address = best->nic_pci_address;
    // A bond reports the sum of its active ports. A bridge reports its fastest, which may be a container's.
    const bool knows_its_speed = is_one_of(interface, {"bond", "team"}) && interface.bits_per_second != 0;
    if (!knows_its_speed) interface.bits_per_second = best->bits_per_second;
}

/// Equals keep the kernel's order, in which a primary address comes before its secondaries.
void sort_addresses(std::vector<OwnAddress>& addresses) {
    const auto demerit = [](const OwnAddress& own) {
        return std::tuple(own.host.is_link_local(), own.lifetime, own.host.version);
    };
    for (const OwnAddress& own : std::exchange(addresses, {})) {
        addresses.insert(std::ranges::upper_bound(addresses, demerit(own), {}, demerit), own);
    }
}

bool is_routable(const Interface& interface) {
    return !interface.addresses.empty() && !interface.addresses.front().host.is_link_local();
}

bool leads_out(const Interface& interface) {
    return interface.has_nic || interface.default_metric.has_value();
}

Lifetime lifetime_of(const Interface& interface) {
    return interface.addresses.empty() ? Lifetime::deprecated : interface.addresses.front().lifetime;
}

/// The first of these in which two interfaces differ decides.
enum class Criterion : std::uint8_t {
    not_loopback,
    works,
    not_a_port,
    may_reach_hosts,
    routable,
    leads_out,
    lifetime,
    speed,
    default_route,
    metric,
    age,
};

/// A score for each Criterion, in that order. Higher is better.
std::array<std::int64_t, 11> merit(const Interface& interface) {
    const bool has_routable_peers = is_routable(interface) && !is_bridge(interface);
    return {!interface.loopback,
            interface.carrier && !interface.addresses.empty(),
            interface.stacking.master == 0,
            leads_out(interface) || has_routable_peers,
            is_routable(interface),
            leads_out(interface),  // Before the speed, since every veth reports 10 Gb/s.
            -static_cast<std::int64_t>(lifetime_of(interface)),
            static_cast<std::int64_t>(interface.bits_per_second),
            interface.default_metric.has_value(),
            -std::int64_t{interface.default_metric.value_or(0)},
            -std::int64_t{interface.index}};
}

std::string speed_of(const Interface& interface) {
    if (interface.bits_per_second == 0) return "unknown";
    return fmt::format("{:g} Gb/s", static_cast<double>(interface.bits_per_second) / 1e9);
}

}  // namespace

void rank(std::vector<Interface>& all) {
    for (Interface& interface : all) {
        follow_lower_devices(interface, all, 0);
        sort_addresses(interface.addresses);
    }
    std::ranges::sort(all, std::greater{}, merit);
}

std::string why_it_loses(const Interface& loser, const Interface& winner) {
    constexpr const char* link_local = "it has only a link-local address";
    const auto scores = merit(loser);
    const auto first_difference = std::ranges::mismatch(scores, merit(winner)).in1 - scores.begin();
    switch (static_cast<Criterion>(first_difference)) {
    case Criterion::not_loopback: return "loopback reaches no other host";
    case Criterion::works: return "it has no carrier or no address";
    case Criterion::not_a_port: return "it is a port of a bridge or a bond";
    case Criterion::may_reach_hosts:
        return is_bridge(loser) ? "it is a bridge with no NIC and no default route" : link_local;
    case Criterion::routable: return link_local;
    case Criterion::leads_out: return "it has no NIC and no default route";
    case Criterion::lifetime:
        return fmt::format("its address is {}",
                           lifetime_of(loser) == Lifetime::temporary ? "temporary" : "deprecated");
    case Criterion::speed:
        return fmt::format("its speed is {}, against {}", speed_of(loser), speed_of(winner));
    case Criterion::default_route: return "it has no default route, and is no faster";
    case Criterion::metric: return "its default route has a higher metric, and it is no faster";
    case Criterion::age: break;
    }
    return "it is as good, but has a higher interface index";
}

}  // namespace braid::driver::ip
