#include "datapath/net/rails.hpp"

#include <algorithm>

#include "datapath/net/pairing.hpp"
#include "driver/grow.hpp"

namespace braid::net {
namespace {

using driver::Family;
using packet::EndpointLink;
using packet::Rail;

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

Status Rails::add_best(EndpointLinks& locals, const driver::Locator& remote) {
    const EndpointLinks::Ways ways = locals.ways_to(remote, EndpointLinks::Wanted::first_choice);
    Status status = Status::unreachable;
    for (EndpointLink* local : ways) {
        status = add(*local, entry_of_home(remote));
        if (status == Status::ok || may_work_later(status)) return status;
    }
    return ways.may_grow ? Status::again : status;
}

bool Rails::move_to(EndpointLink& local, const wire::LinkEntry& remote) {
    if (rails_.size() != 1 || local.family() != rails_[0].local->family()) return false;
    // One IP link may have several addresses under its name.
    const bool is_same = rails_[0].local == &local && rails_[0].remote_name == remote.name;
    if (is_same && local.family() != Family::ip) return false;
    if (add(local, remote) != Status::ok) return false;
    disconnect(rails_[0]);
    rails_.erase(rails_.begin());
    return true;
}

bool Rails::move_to_next_link(std::span<EndpointLink> locals, const driver::Locator& remote) {
    // Over IP, silence alone is no reason to leave the link that the route picks.
    if (remote.family == Family::ip) return false;
    const std::size_t current = rails_[0].local - locals.data();
    for (std::size_t step = 1; step < locals.size(); ++step) {
        EndpointLink& local = locals[(current + step) % locals.size()];
        if (affinity(local, remote) != 0 && move_to(local, entry_of_home(remote))) return true;
    }
    return false;
}

std::uint8_t Rails::hello_path(std::size_t index, Time now) {
    Rail& rail = rails_[index];
    if (rail.local->has_flows_to_spare()) return rail.local->any_path();
    const bool is_overdue = hello_search_.on_question(now) >= packet::PathSearch::least_silence;
    if (is_overdue && hello_search_.try_move(*rail.local->flows, now))
        rail.hello_path = (rail.hello_path + 1) % rail.traits().paths;
    return rail.hello_path;
}

bool Rails::pair(std::span<EndpointLink> locals, std::span<const wire::LinkEntry> remotes,
                 const driver::Locator& first) {
    // Through an address that the peer does not list, the first rail may lead to any link of its family.
    const Family first_family = rails_[0].local->family();
    const bool is_listed =
        first_family == Family::ip && std::ranges::count(remotes, first, &wire::LinkEntry::locator) > 0;
    std::uint32_t mtu = rails_[0].traits().mtu;
    for (const wire::LinkEntry& remote : remotes) {
        const bool may_receive = is_listed ? remote.locator == first : remote.locator.family == first_family;
        if (may_receive) mtu = std::min<std::uint32_t>(mtu, remote.mtu);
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

bool Rails::pair_family(Family family, std::span<EndpointLink> locals,
                        std::span<const wire::LinkEntry> remotes) {
    PairedLinks paired;
    for (const Rail& rail : rails_) paired.local[rail.local->name] = paired.remote[rail.remote_name] = true;
    bool is_complete = true;
    pair_links(family, locals, remotes, paired, [&](EndpointLink& local, const wire::LinkEntry& remote) {
        const Status status = add(local, remote);
        if (may_work_later(status)) is_complete = false;
        return status;
    });
    return is_complete;
}

}  // namespace braid::net
