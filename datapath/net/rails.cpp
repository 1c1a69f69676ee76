#include "datapath/net/rails.hpp"

#include <algorithm>

#include "datapath/net/identity.hpp"
#include "driver/grow.hpp"

namespace braid::net {
namespace {

using driver::Family;
using packet::EndpointLink;
using packet::Rail;

int affinity(const EndpointLink& local, const driver::Locator& remote) {
    return local.family() == remote.family ? local.link->affinity(remote) : 0;
}

wire::LinkEntry entry_of_home(const driver::Locator& home) {
    return {home, first_link_of(home.family), driver::min_mtu};
}

bool may_work_later(Status status) {
    return status == Status::again || status == Status::out_of_memory;
}

void disconnect(const Rail& rail) {
    rail.local->link->disconnect(rail.route);
    --*rail.local->routes;
}

}  // namespace

Rails::~Rails() {
    for (const Rail& rail : rails_) disconnect(rail);
}

Status Rails::add(EndpointLink& local, const wire::LinkEntry& remote) {
    if (remote.locator.family != local.family()) return Status::unreachable;
    if (!try_to_grow([&] { rails_.reserve(rails_.size() + 1); })) return Status::out_of_memory;
    Rail rail{.local = &local,
              .mtu = static_cast<std::uint16_t>(std::min<std::uint32_t>(local.traits->mtu, remote.mtu)),
              .remote_name = remote.name};
    const Status status = local.link->connect(remote.locator, owner_, rail.route);
    if (status != Status::ok) return status;
    rails_.push_back(rail);
    ++*local.routes;
    return Status::ok;
}

Status Rails::add_best(std::span<EndpointLink> locals, const driver::Locator& remote) {
    std::array<int, driver::max_links> affinities{};
    std::ranges::transform(locals, affinities.begin(), [&](auto& local) { return affinity(local, remote); });
    Status status = Status::unreachable;
    while (status != Status::ok && !may_work_later(status)) {
        const auto best = std::ranges::max_element(affinities);
        if (std::exchange(*best, 0) == 0) break;
        status = add(locals[best - affinities.begin()], entry_of_home(remote));
    }
    return status;
}

bool Rails::move_to(EndpointLink& local, const wire::LinkEntry& remote) {
    if (rails_.size() != 1 || local.family() == Family::ip || local.family() != rails_[0].local->family())
        return false;
    if (rails_[0].local == &local && rails_[0].remote_name == remote.name) return false;
    if (add(local, remote) != Status::ok) return false;
    disconnect(rails_[0]);
    rails_.erase(rails_.begin());
    return true;
}

bool Rails::move_to_next_link(std::span<EndpointLink> locals, const driver::Locator& remote) {
    const std::size_t current = rails_[0].local - locals.data();
    for (std::size_t step = 1; step < locals.size(); ++step) {
        EndpointLink& local = locals[(current + step) % locals.size()];
        if (affinity(local, remote) != 0 && move_to(local, entry_of_home(remote))) return true;
    }
    return false;
}

bool Rails::pair(std::span<EndpointLink> locals, std::span<const wire::LinkEntry> remotes) {
    // The first rail may lead to any of the peer's links of its family.
    const Family first_family = rails_[0].local->family();
    std::uint32_t mtu = rails_[0].traits().mtu;
    for (const wire::LinkEntry& remote : remotes) {
        if (remote.locator.family == first_family) mtu = std::min<std::uint32_t>(mtu, remote.mtu);
    }
    rails_[0].mtu = mtu;

    for (const Family family : driver::link_families) {
        const bool is_complete = pair_family(family, locals, remotes);
        const Family best = rails_.back().local->family();
        rails_[0].standby = best != first_family;
        if (!is_complete || family == best) return is_complete;
    }
    return true;
}

/// Pairs the free links of the family, the closest first. Both ends come to the same pairs, as RDMA needs.
bool Rails::pair_family(Family family, std::span<EndpointLink> locals,
                        std::span<const wire::LinkEntry> remotes) {
    constexpr std::size_t side = driver::max_links;
    std::array<int, side * side> affinities{};  // A row for each local link. Zero for a pair that is out.
    for (std::size_t row = 0; row < locals.size(); ++row) {
        if (locals[row].family() != family || std::ranges::count(rails_, &locals[row], &Rail::local) > 0)
            continue;
        for (std::size_t column = 0; column < remotes.size(); ++column) {
            if (std::ranges::count(rails_, remotes[column].name, &Rail::remote_name) > 0) continue;
            affinities[row * side + column] = affinity(locals[row], remotes[column].locator);
        }
    }

    bool is_complete = true;
    for (;;) {
        const auto best = std::ranges::max_element(affinities);
        if (std::exchange(*best, 0) == 0) return is_complete;
        const std::size_t row = (best - affinities.begin()) / side;
        const std::size_t column = (best - affinities.begin()) % side;
        const Status status = add(locals[row], remotes[column]);
        // The peer finds the same pairs unreachable. It knows of no other failure here, and keeps the pair.
        if (status == Status::unreachable) continue;
        if (may_work_later(status)) is_complete = false;
        for (std::size_t i = 0; i < side; ++i) affinities[row * side + i] = affinities[i * side + column] = 0;
    }
}

}  // namespace braid::net
