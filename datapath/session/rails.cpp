// Which links lead to a peer. A session starts on one rail, chosen from the peer's address. The two ends
// then list all their links, and each pairs up those of the best family that both have.

#include "datapath/session/sessions.hpp"
#include "driver/selection.hpp"

namespace braid::session {
namespace {

using namespace std::chrono_literals;
using driver::Family;

/// Time to collect what a peer sent before it died.
constexpr Duration drain_time = 20ms;

std::uint8_t first_link_of(Family family) {
    return 16 * static_cast<int>(family);
}

}  // namespace

void Sessions::connect(Session& session) {
    const driver::Address& peer = session.address;
    const bool same_host = peer.host != 0 && peer.host == address().host;
    const driver::Locator remote = same_host ? driver::shm_locator(peer.incarnation) : peer.home;
    Port* port = remote.family == Family::shm && !same_host ? nullptr : best_port(remote);
    if (port == nullptr) return doom(session, Status::unreachable, Duration::zero());
    connect(session, *port, remote, first_link_of(remote.family));
}

void Sessions::connect(Session& session, Port& port, const driver::Locator& remote, std::uint8_t name) {
    const std::uint32_t mtu = port.is_local() ? port.traits.mtu : driver::min_mtu;
    const Status status = add_rail(session, port, {remote, name, static_cast<std::uint16_t>(mtu)});
    if (status == Status::again) {
        step_at(session, clock_.now() + 1ms);
    } else if (status != Status::ok) {
        doom(session, status, drain_time);
    }
}

Port* Sessions::best_port(const driver::Locator& remote) {
    Port* best = nullptr;
    int best_affinity = 0;
    for (Port& port : ports_) {
        const int affinity = port.family() == remote.family ? port.link->affinity(remote) : 0;
        if (affinity <= best_affinity) continue;
        best = &port;
        best_affinity = affinity;
    }
    return best;
}

Status Sessions::add_rail(Session& session, Port& port, const wire::RailOffer& remote) {
    auto& rails = session.sender.rails;
    if (remote.locator.family != port.family() || remote.mtu < driver::min_mtu) return Status::unreachable;
    if (!try_to_grow([&] { rails.reserve(rails.size() + 1); })) return Status::out_of_memory;

    srd::Rail rail(port.traits);
    const Status status = port.link->connect(remote.locator, session.index, rail.route);
    if (status != Status::ok) return status;
    rail.port = port.index;
    rail.remote_name = remote.link_name;
    rail.mtu.set_ceiling(std::min<std::uint32_t>(port.traits.mtu, remote.mtu));
    rails.push_back(rail);
    ++port.routes;
    return Status::ok;
}

bool Sessions::acks_mean_delivery(const Session& session) const {
    const bool is_remote = session.state >= State::bound && !session.same_host;
    return std::ranges::all_of(ports_, [&](const Port& port) {
        return port.is_local() ? is_remote : port.traits.reliability == driver::Reliability::lossy;
    });
}

void Sessions::write_rails(wire::Writer& writer) const {
    for (const Port& port : ports_) {
        writer.put<wire::RailOffer>(
            {port.traits.locator, port.name, static_cast<std::uint16_t>(port.traits.mtu)});
    }
}

/// False if a link could not connect just now. Calling it again adds what is missing.
bool Sessions::on_rails(Session& session, ConstBytes payload) {
    auto& rails = session.sender.rails;
    if (rails.empty()) return false;
    std::array<wire::RailOffer, driver::max_links> storage{};
    const std::span offers(storage.data(),
                           std::min(storage.size(), payload.size() / sizeof(wire::RailOffer)));
    wire::Reader reader(payload);
    for (wire::RailOffer& offer : offers) offer = reader.get<wire::RailOffer>();

    const Family current = rails[0].link->locator.family;
    for (const Family family : {Family::shm, Family::efa, Family::efa_ud, Family::verbs, Family::ip}) {
        if (family == Family::shm && !session.same_host) continue;
        const bool is_complete = pair_rails(session, family, offers);
        const Family best = rails.back().link->locator.family;
        rails[0].standby = best != current;
        if (!is_complete || family == best) return is_complete;
    }
    return true;
}

/// Gives each link of the family that has no rail yet the closest of the peer's that is still free.
/// False if one of them has to try again.
bool Sessions::pair_rails(Session& session, Family family, std::span<wire::RailOffer> offers) {
    const auto& rails = session.sender.rails;
    bool is_complete = true;
    for (Port& port : ports_) {
        if (port.family() != family || std::ranges::count(rails, port.index, &srd::Rail::port) > 0) continue;
        const wire::RailOffer* best = nullptr;
        int best_affinity = 0;
        for (const wire::RailOffer& offer : offers) {
            const bool is_taken =
                std::ranges::find(rails, offer.link_name, &srd::Rail::remote_name) != rails.end();
            const int affinity =
                offer.locator.family != family || is_taken ? 0 : port.link->affinity(offer.locator);
            if (affinity <= best_affinity) continue;
            best = &offer;
            best_affinity = affinity;
        }
        if (best != nullptr && add_rail(session, port, *best) == Status::again) is_complete = false;
    }
    return is_complete;
}

}  // namespace braid::session
