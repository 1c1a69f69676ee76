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

}  // namespace

Rails::~Rails() {
    for (const Rail& rail : rails_) {
        rail.local->link->disconnect(rail.route);
        --*rail.local->routes;
    }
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
    const auto best =
        std::ranges::max_element(locals, {}, [&](auto& local) { return affinity(local, remote); });
    if (best == locals.end() || affinity(*best, remote) == 0) return Status::unreachable;
    return add(*best, {remote, first_link_of(remote.family), driver::min_mtu});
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

/// Gives each link of the family that has no rail yet the closest of the peer's that is still free.
bool Rails::pair_family(Family family, std::span<EndpointLink> locals,
                        std::span<const wire::LinkEntry> remotes) {
    bool is_complete = true;
    for (EndpointLink& local : locals) {
        if (local.family() != family || std::ranges::count(rails_, &local, &Rail::local) > 0) continue;
        const auto suitability = [&](const wire::LinkEntry& remote) {
            const bool is_taken = std::ranges::count(rails_, remote.name, &Rail::remote_name) > 0;
            return is_taken ? 0 : affinity(local, remote.locator);
        };
        const auto best = std::ranges::max_element(remotes, {}, suitability);
        if (suitability(*best) == 0) continue;
        const Status status = add(local, *best);
        if (status == Status::again || status == Status::out_of_memory) is_complete = false;
    }
    return is_complete;
}

}  // namespace braid::net
