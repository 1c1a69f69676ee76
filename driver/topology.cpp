#include "driver/topology.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <tuple>

#include "driver/ip/interfaces.hpp"
#include "driver/link.hpp"

namespace braid::driver {
namespace {

using Nics = std::vector<const Device*>;

/// The groups are in the order of their first members.
template <class Key>
std::vector<Nics> group_by(const Nics& nics, Key key) {
    std::vector<decltype(key(*nics.front()))> keys;
    std::vector<Nics> groups;
    for (const Device* nic : nics) {
        const auto own = key(*nic);
        const std::size_t index = std::ranges::find(keys, own) - keys.begin();
        if (index == keys.size()) {
            keys.push_back(own);
            groups.emplace_back();
        }
        groups[index].push_back(nic);
    }
    return groups;
}

/// The start of Device::detail: "InfiniBand", "RoCE v2", "RoCE v2 in software", "SRD".
std::string link_layer(const Device& nic) {
    return nic.detail.substr(0, nic.detail.find(','));
}

/// Identifies the NIC's PCIe switch, since each switch has its own root port.
std::string root_port(const Device& nic) {
    return nic.pci_bridges.empty() ? "" : nic.pci_bridges.front();
}

/// The subnet of the NIC's GID. Empty for the default prefix, and for a point-to-point link to a router.
std::optional<ip::Subnet> subnet(const Device& nic) {
    constexpr std::string_view ipv4_mapped = "::ffff:";
    const bool is_ipv4 = nic.address.starts_with(ipv4_mapped);
    const std::optional<ip::Host> gid = ip::parse_host(nic.address.substr(is_ipv4 ? ipv4_mapped.size() : 0));
    if (!gid || gid->is_link_local()) return std::nullopt;
    ip::Subnet found{*gid, 64};  // InfiniBand's subnet prefix.
    const ip::Interface owner = ip::interface_with(*gid).value_or(ip::Interface{});
    for (const ip::Subnet& own : owner.addresses) {
        if (own.contains(*gid)) found.prefix = own.prefix;
    }
    if (found.prefix >= (is_ipv4 ? 30 : 126)) return std::nullopt;
    for (unsigned bit = found.prefix; bit < 128; ++bit) found.host.bytes[bit / 8] &= ~(0x80U >> bit % 8);
    return found;
}

/// The link layer that has the most NICs as fast as the best one.
std::string main_link_layer(std::span<const Device> nics) {
    const auto peers = [&](const Device& nic) {
        return std::ranges::count_if(nics, [&](const Device& other) {
            return link_layer(other) == link_layer(nic) &&
                   other.bits_per_second == nics.front().bits_per_second;
        });
    };
    return link_layer(*std::ranges::max_element(nics, {}, peers));
}

void add_with_reason(std::vector<Device>& list, const Device& nic, std::string reason) {
    list.push_back(nic);
    list.back().reason = std::move(reason);
}

/// Leaves out the storage and management NICs, and gives the rest in the order of the PCIe tree.
Nics keep_suitable(std::span<const Device> nics, std::vector<Device>& unsuitable) {
    const std::string layer = main_link_layer(nics);
    const auto speed = [&](const Device& nic) { return link_layer(nic) == layer ? nic.bits_per_second : 0; };
    const Device& fastest = *std::ranges::max_element(nics, {}, speed);
    Nics suitable;
    for (const Device& nic : nics) {
        if (link_layer(nic) != layer) {
            add_with_reason(unsuitable, nic, fmt::format("{} is preferred to {}", layer, link_layer(nic)));
        } else if (nic.bits_per_second != 0 && nic.bits_per_second <= fastest.bits_per_second / 2) {
            add_with_reason(unsuitable, nic, fastest.name + " is at least twice as fast");
        } else {
            suitable.push_back(&nic);
        }
    }
    std::ranges::sort(suitable, {}, [](const Device* const& nic) {
        return std::tie(nic->numa_node, nic->pci_bridges, nic->pci_address, nic);
    });
    return suitable;
}

std::uint64_t distance(const Binding& binding, const Device& nic) {
    const auto known = binding.distances.find(nic.numa_node);
    return known == binding.distances.end() ? UINT64_MAX : known->second;
}

/// Divides the items evenly, and returns this taker's part. With fewer items than takers, neighbours share
/// one.
template <class Item>
std::span<const Item> slice(const std::vector<Item>& items, Ordinal taker) {
    const std::size_t begin = taker.index * items.size() / taker.count;
    const std::size_t end = (taker.index + 1) * items.size() / taker.count;
    return std::span(items).subspan(begin, std::max<std::size_t>(end - begin, 1));
}

/// A rank's NICs: whole PCIe switches if there are enough of them, else a part of one switch.
Nics nics_of_rank(const Nics& nics, Ordinal rank) {
    if (rank.count >= nics.size()) return {nics[rank.index % nics.size()]};
    const std::vector<Nics> switches = group_by(nics, root_port);

    // With more ranks than switches, neighbours get the same one, and divide it.
    const std::size_t own = rank.index * switches.size() / rank.count;
    const auto first_rank_of = [&](std::size_t index) {
        return (index * rank.count + switches.size() - 1) / switches.size();
    };
    const Ordinal on_switch{rank.index - first_rank_of(own), first_rank_of(own + 1) - first_rank_of(own)};

    Nics share;
    for (const Nics& group : slice(switches, rank)) {
        for (const Device* nic : slice(group, on_switch)) share.push_back(nic);
    }
    return share;
}

/// Cuts a share down to `room` NICs. `turn` picks which block of them, so that processes differ.
Nics take_block(Nics share, std::size_t room, std::size_t turn) {
    const std::size_t blocks = (share.size() + room - 1) / room;
    const std::size_t size = std::min(room, share.size());
    const std::size_t start = std::min(turn % blocks * room, share.size() - size);
    share.erase(share.begin(), share.begin() + start);
    share.resize(size);
    return share;
}

/// Subnets may be planes with no route between them, so each process takes a share of every one.
template <class Share>
Nics choose(const Nics& nearest, const Placement& placement, Share share_of) {
    std::vector<Nics> planes = group_by(nearest, subnet);
    if (planes.size() > max_links) planes = {nearest};

    const LocalRank& rank = placement.rank;
    const std::size_t turn = rank.variable.empty() ? placement.random : rank.position.index;
    Nics chosen;
    for (const Nics& plane : planes) {
        const Nics block = take_block(share_of(plane), max_links / planes.size(), turn);
        chosen.insert(chosen.end(), block.begin(), block.end());
    }
    return chosen;
}

std::string name_nodes(const Binding& binding) {
    return fmt::format("NUMA node{} {}", binding.nodes.size() == 1 ? "" : "s",
                       fmt::join(binding.nodes, ", "));
}

std::string explain(const Placement& placement, std::size_t chosen, std::size_t nearest) {
    const auto& [position, variable] = placement.rank;
    const std::string where =
        placement.binding.nodes.empty() ? "of this host" : "nearest to " + name_nodes(placement.binding);
    if (nearest == 1) return "it is the one suitable NIC " + where;
    const std::string who =
        variable.empty() ? "a process without a launcher"
                         : fmt::format("local rank {} of {} ({})", position.index, position.count, variable);
    const char* how = variable.empty() && chosen < nearest ? ", at random" : "";
    return fmt::format("{} takes {} of the {} NICs {}{}", who, chosen, nearest, where, how);
}

struct Verdict {
    Nics nearest{};
    Nics chosen{};  ///< Of the nearest.
    std::string why_chosen{};
    std::string why_not_near_one{};
    std::string why_not_far_one{};
};

Verdict choose_for_rank(const Nics& suitable, const Placement& placement) {
    const auto distance_of = [&](const Device* nic) { return distance(placement.binding, *nic); };
    const std::uint64_t least = distance_of(std::ranges::min(suitable, {}, distance_of));
    Nics nearest = suitable;
    std::erase_if(nearest, [&](const Device* nic) { return distance_of(nic) > least; });

    const Ordinal position = position_in_part(placement.rank.position, placement.binding.part);
    const Nics chosen =
        choose(nearest, placement, [&](const Nics& plane) { return nics_of_rank(plane, position); });
    const std::string why = explain(placement, chosen.size(), nearest.size());
    return {nearest, chosen, why, "left to other processes: " + why,
            "other NICs are nearer to " + name_nodes(placement.binding) + ", where this process runs"};
}

/// The GPU's position among those that are just as near to just the same NICs.
Ordinal position_among_equals(const GpuChoice& gpus, const Nics& suitable, const Nics& nearest) {
    const Nearness own = nearness(gpus.own(), *nearest.front());
    Ordinal position{.count = 0};
    for (const GpuSlot& gpu : gpus.all) {
        if (&gpu == &gpus.own()) position.index = position.count;
        const bool is_equal =
            nearest_nics(gpu, suitable) == nearest && nearness(gpu, *nearest.front()) == own;
        position.count += is_equal ? 1 : 0;
    }
    return position;
}

std::string explain(const GpuSlot& gpu, std::size_t equals, std::size_t chosen, const Nics& nearest) {
    const Nearness near = nearness(gpu, *nearest.front());
    std::string where = "of this host";
    if (near.shares_node) where = fmt::format("on its NUMA node, {}", gpu.numa_node);
    if (near.shared_bridges > 0) where = "below its PCIe bridge " + gpu.pci_bridges[near.shared_bridges - 1];
    const std::string which =
        nearest.size() == 1 ? "the one NIC" : fmt::format("{} of the {} NICs", chosen, nearest.size());
    const std::string others = equals == 1 ? "" : fmt::format("; {} GPUs are equally near", equals);
    return fmt::format("GPU {} takes {} {}{}", gpu.pci_address, which, where, others);
}

// GPUs take the NICs in blocks: where a hypervisor hides the switches, neighbours in PCI order share one.
Verdict choose_for_gpu(const Nics& suitable, const Placement& placement) {
    const GpuSlot& gpu = placement.gpu->own();
    const Nics nearest = nearest_nics(gpu, suitable);
    const Ordinal position = position_among_equals(*placement.gpu, suitable, nearest);
    const Nics chosen = choose(nearest, placement, [&](const Nics& plane) {
        const auto block = slice(plane, position);
        return Nics(block.begin(), block.end());
    });
    const std::string why = explain(gpu, position.count, chosen.size(), nearest);
    return {nearest, chosen, why, "left to others: " + why,
            "other NICs are nearer to GPU " + gpu.pci_address};
}

}  // namespace

NicShare share_nics(std::span<const Device> nics, const Placement& placement) {
    NicShare share;
    Nics left = keep_suitable(nics, share.unsuitable);
    const Verdict verdict =
        placement.gpu ? choose_for_gpu(left, placement) : choose_for_rank(left, placement);
    for (const Device* nic : verdict.chosen) share.chosen.emplace_back(*nic).why_chosen = verdict.why_chosen;

    // Spares start after the process's own, so that the ranks of failing NICs do not all move to one.
    std::ranges::rotate(left, std::ranges::find(left, verdict.chosen.front()));
    std::erase_if(left, [&](const Device* nic) { return std::ranges::count(verdict.chosen, nic) > 0; });
    if (placement.gpu) {
        std::ranges::stable_sort(left, std::ranges::greater(),
                                 [&](const Device* nic) { return nearness(placement.gpu->own(), *nic); });
    }
    const auto is_near = [&](const Device* nic) { return std::ranges::count(verdict.nearest, nic) > 0; };
    for (const Device* nic : left) {
        if (is_near(nic)) add_with_reason(share.spares, *nic, verdict.why_not_near_one);
    }
    for (const Device* nic : left) {
        if (!is_near(nic)) add_with_reason(share.spares, *nic, verdict.why_not_far_one);
    }
    return share;
}

}  // namespace braid::driver
