#include "datapath/net/endpoint_links.hpp"

#include <algorithm>

#include "driver/log.hpp"
#include "driver/opening.hpp"

namespace braid::net {
namespace {

using driver::Family;
using driver::Locator;
using packet::EndpointLink;

constexpr std::size_t max_routed_links = 16;

}  // namespace

void EndpointLinks::open(const driver::Selection& selection, const std::optional<Locator>& listen,
                         Identity& identity, const Open& open_selected) {
    routing_ = selection.routing;
    if (routing_ != nullptr) policy_ = routing_->policy();
    links_.reserve(selection.links.size() + (policy_.adds_links ? max_routed_links : 0));
    driver::open_each(selection.links, [&](const driver::LinkChoice& choice) {
        EndpointLink& link =
            links_.emplace_back(open_selected(choice, links_.empty() ? listen : std::nullopt));
        link.name = identity.add_link(link.locator, link.traits->mtu);
    });
    selected_ = links_.size();
}

EndpointLinks::Ways EndpointLinks::ways_to(const Locator& remote, Wanted wanted) noexcept {
    Ways ways;
    const auto insert = [&](EndpointLink* link, std::size_t place) {
        std::shift_right(ways.links.begin() + place, ways.links.begin() + ++ways.count, 1);
        ways.links[place] = link;
    };
    for (EndpointLink& link : all().first(selected_)) {
        const int own = affinity(link, remote);
        const auto is_worse = [&](const EndpointLink* other) { return affinity(*other, remote) < own; };
        if (own != 0) insert(&link, std::ranges::find_if(ways, is_worse) - ways.begin());
    }

    // As with a bound socket, the address that the program listens on is the one that it sends from.
    const bool keeps_address = policy_.listens_on_one_address && ways.count != 0;
    if (keeps_address && wanted == Wanted::first_choice) return ways;
    EndpointLink* routed = follow_route(remote, ways.may_grow);
    if (routed == nullptr) return ways;
    const std::size_t place = std::ranges::find(ways, routed) - ways.begin();
    if (place == ways.count) insert(routed, place);
    if (!keeps_address)
        std::rotate(ways.links.begin(), ways.links.begin() + place, ways.links.begin() + place + 1);
    return ways;
}

// A port that is bound to one address answers from it. A port on the wildcard address does not know which
// address was dialled, so it answers by the kernel's route.
EndpointLink& EndpointLinks::to_answer(EndpointLink& arrival, const Locator& remote) noexcept {
    const bool may_have_been_any = policy_.listens_everywhere && &arrival == links_.data();
    if (!may_have_been_any || !policy_.adds_links) return arrival;
    bool may_work_later = false;
    EndpointLink* routed = follow_route(remote, may_work_later);
    return routed != nullptr ? *routed : arrival;
}

bool EndpointLinks::has_choice_of_ip_links() const {
    if (routing_ == nullptr) return false;
    return policy_.adds_links || std::ranges::count(links_, Family::ip, &EndpointLink::family) > 1;
}

/// The link that has the source address of the route. Null if there is none, and none can be added.
EndpointLink* EndpointLinks::follow_route(const Locator& remote, bool& may_work_later) noexcept {
    if (remote.family != Family::ip || !has_choice_of_ip_links()) return nullptr;
    const driver::Routing::Lookup route = routing_->look_up(remote);
    may_work_later = route.may_work_later;
    if (!route.source) return nullptr;
    for (EndpointLink& link : links_) {
        if (has_same_host(link.locator, *route.source)) return &link;
    }
    if (!policy_.adds_links) return nullptr;

    try {
        return &add_routed(*route.source);
    } catch (const Error& error) {
        may_work_later = error.status() == Status::out_of_memory;
        // One wrong setting or missing resource affects every peer.
        logf(std::exchange(has_logged_failure_, true) ? LogLevel::info : LogLevel::warn,
             "cannot open a link on the route to {}, so any other is tried: {}",
             driver::Address{.home = remote}, error.what());
    } catch (const std::bad_alloc&) {
        may_work_later = true;
    }
    return nullptr;
}

EndpointLink& EndpointLinks::add_routed(const Locator& source) {
    if (links_.size() >= selected_ + max_routed_links) {
        throw Error(Status::device_error,
                    fmt::format("an endpoint follows routes from {} addresses at most", max_routed_links));
    }
    EndpointLink& link = links_.emplace_back(open_routed_(routing_->link_at(source), source));
    link.name = first_link_of(Family::ip);
    return link;
}

void EndpointLinks::list(const Identity& identity, const EndpointLink& sender, wire::Hello& hello) const {
    std::ranges::copy(identity.links, hello.links.begin());
    hello.link_count = identity.links.size();
    hello.reply_link = &sender - links_.data();
    if (!is_routed(sender)) return;

    // A routed link is listed before shm, which stays last. In a full list it takes the last place.
    hello.reply_link = std::min(selected_, driver::max_links - 1);
    wire::LinkEntry& place = hello.links[hello.reply_link];
    if (hello.link_count < driver::max_links) hello.links[hello.link_count++] = place;
    place = {sender.locator, sender.name, static_cast<std::uint16_t>(sender.traits->mtu)};
}

std::string EndpointLinks::explain_failure(const Locator& remote) const noexcept {
    if (routing_ == nullptr || remote.family != Family::ip) return {};
    try {
        std::vector<Locator> own;
        own.reserve(links_.size());
        for (const EndpointLink& link : links_) own.push_back(link.locator);
        return routing_->explain(remote, own);
    } catch (const std::exception& error) {
        logf(LogLevel::debug, "{}", error.what());
        return {};
    }
}

}  // namespace braid::net
