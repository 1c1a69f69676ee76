// Which of this end's links goes with which of the peer's. Both ends come to the same pairs, as RDMA needs.
#pragma once

#include <algorithm>
#include <bitset>

#include "datapath/net/endpoint_links.hpp"

namespace braid::net {

/// The links that rails have already, by name.
struct PairedLinks {
    std::bitset<256> local;
    std::bitset<256> remote;
};

/// Pairs the free links of the family, the closest first, by calling `Status connect(local, remote)`.
template <class Connect>
void pair_links(driver::Family family, std::span<packet::EndpointLink> locals,
                std::span<const wire::LinkEntry> remotes, const PairedLinks& paired, Connect connect) {
    constexpr std::size_t side = driver::max_links;
    std::array<int, side * side> affinities{};  // A row for each local link. Zero for a pair that is out.
    for (std::size_t row = 0; row < locals.size(); ++row) {
        if (locals[row].family() != family || paired.local[locals[row].name]) continue;
        for (std::size_t column = 0; column < remotes.size(); ++column) {
            if (paired.remote[remotes[column].name]) continue;
            affinities[row * side + column] = affinity(locals[row], remotes[column].locator);
        }
    }

    for (;;) {
        const auto best = std::ranges::max_element(affinities);
        if (std::exchange(*best, 0) == 0) return;
        const std::size_t row = (best - affinities.begin()) / side;
        const std::size_t column = (best - affinities.begin()) % side;
        // Only an unreachable pair frees its links for others, since the peer finds the same. After any other
        // failure the peer keeps the pair, so this end must too.
        if (connect(locals[row], remotes[column]) == Status::unreachable) continue;
        for (std::size_t i = 0; i < side; ++i) affinities[row * side + i] = affinities[i * side + column] = 0;
    }
}

}  // namespace braid::net
