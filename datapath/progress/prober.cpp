#include "datapath/progress/prober.hpp"

#include <algorithm>

namespace braid::progress {
namespace {

constexpr std::uint32_t remembered_probes = 4096;

}  // namespace

Prober::Prober(std::unique_ptr<Platform> platform, const driver::Address& peer, const std::string& job_key)
    : platform_(std::move(platform)),
      peer_(peer),
      ports_(session::make_ports(platform_->open_links({.incarnation = platform_->random() | 1}))),
      identity_({.host = session::Identity::keyed_host(platform_->host_id(), job_key)}, job_key, {}),
      next_id_(platform_->random()) {
    add_rail(closest_free_port(peer.home), peer.home);
    if (peer.home.family != driver::Family::shm && is_on_this_host(peer.host)) {
        const driver::Locator nearby = driver::shm_locator(peer.incarnation);
        add_rail(closest_free_port(nearby), nearby);
    }
}

std::vector<ProbeRail> Prober::rails() const {
    std::vector<ProbeRail> described;
    described.reserve(rails_.size());
    for (const Rail& rail : rails_) {
        described.push_back({.device = rail.port != nullptr ? rail.port->traits.device : "",
                             .remote = driver::to_string(rail.remote),
                             .status = rail.status == Status::again ? Status::ok : rail.status,
                             .paths = rail.port != nullptr ? rail.port->traits.paths : 0,
                             .mtu = rail.mtu()});
    }
    return described;
}

/// It may be one that cannot reach the locator, if no other of the family can.
session::Port* Prober::closest_free_port(const driver::Locator& remote) {
    session::Port* best = nullptr;
    for (session::Port& port : ports_) {
        if (port.family() != remote.family || port.routes > 0) continue;
        if (best == nullptr || port.link->affinity(remote) > best->link->affinity(remote)) best = &port;
    }
    return best;
}

Prober::Rail& Prober::add_rail(session::Port* port, const driver::Locator& remote) {
    Rail& rail = rails_.emplace_back(Rail{.port = port, .remote = remote});
    if (port != nullptr && port->link->affinity(remote) > 0) {
        ++port->routes;
        connect(rail);
    }
    return rail;
}

void Prober::connect(Rail& rail) {
    rail.status = rail.port->link->connect(rail.remote, &rail - rails_.data(), rail.route);
}

// Links pair as in a session (session/rails.cpp), but in every family, not just the best.
void Prober::add_other_rails(std::vector<wire::RailOffer> offers, bool same_host) {
    rails_[0].remote_mtu = offers[0].mtu;  // The home link, by whichever of its addresses it was reached.
    offers.erase(offers.begin());
    const bool wants_shm = same_host && rails_.size() == 1;
    std::erase_if(offers, [&](const wire::RailOffer& offer) {
        return offer.locator.family == driver::Family::shm && !wants_shm;
    });

    for (session::Port& port : ports_) {
        const auto affinity = [&](const wire::RailOffer& offer) {
            return offer.locator.family == port.family() ? port.link->affinity(offer.locator) : 0;
        };
        const auto closest = std::ranges::max_element(offers, {}, affinity);
        if (port.routes > 0 || closest == offers.end() || affinity(*closest) == 0) continue;
        add_rail(&port, closest->locator).remote_mtu = closest->mtu;
        offers.erase(closest);
    }
    for (const wire::RailOffer& offer : offers) add_rail(closest_free_port(offer.locator), offer.locator);
}

Status Prober::send(const Probe& probe) {
    if (probe.rail >= rails_.size() || probe.size < min_probe_size) return Status::invalid_argument;
    Rail& rail = rails_[probe.rail];
    if (rail.status == Status::again) connect(rail);
    if (rail.status != Status::ok) return rail.status;
    session::Port& port = *rail.port;
    if (probe.path >= port.traits.paths) return Status::invalid_argument;
    if (probe.size > rail.mtu()) return Status::too_large;

    const wire::ProbeHead head{
        .id = next_id_, .reply_to = port.traits.locator, .path = static_cast<std::uint8_t>(probe.path)};
    std::array<std::byte, sizeof(wire::ProbeHead) + sizeof(wire::ProbeBody)> start{};
    wire::Writer writer(start);
    writer.put<wire::ProbeHead>(head);
    writer.put<wire::ProbeBody>({.proof = session::probe_proof(identity_, head, {})});
    const driver::Outgoing question{
        .head = start, .body = session::probe_padding(probe.size - start.size()), .path = head.path};

    const Time now = platform_->now();
    if (port.link->send(rail.route, {&question, 1}) == 0) return Status::again;
    ++port.statistics.packets_sent;
    port.statistics.bytes_sent += probe.size;
    unanswered_.erase(next_id_ - remembered_probes);
    unanswered_[next_id_++] = {probe, now};
    return Status::ok;
}

std::optional<ProbeAnswer> Prober::receive(Timeout timeout) {
    const Time start = platform_->now();
    const Time deadline = after(start, std::max(timeout, Timeout::zero()));
    for (poll(); answers_.empty(); poll()) {
        const Time now = platform_->now();
        if (now >= deadline) return std::nullopt;
        if (now - start >= platform_->spin_time()) sleep(deadline);
    }
    const ProbeAnswer answer = answers_.front();
    answers_.pop_front();
    return answer;
}

/// True if anything happened.
bool Prober::poll() {
    bool busy = false;
    for (session::Port& port : ports_) {
        const driver::Events events = port.link->poll();
        if (events.empty()) continue;
        busy = true;
        const Time now = platform_->now();
        for (const driver::Incoming& incoming : events.received) {
            ++port.statistics.packets_received;
            port.statistics.bytes_received += incoming.bytes.size();
            if (!on_datagram(incoming.bytes, now)) ++port.statistics.dropped_stray;
        }
        for (const driver::RouteFailure& failure : events.failed)
            rails_[failure.owner].status = failure.cause;
    }
    return busy;
}

void Prober::sleep(Time deadline) {
    std::vector<pollfd> descriptors;
    for (session::Port& port : ports_) {
        deadline = std::min(deadline, after(platform_->now(), port.link->arm()));
        descriptors.push_back({port.link->descriptor(), POLLIN, 0});
    }
    if (!poll()) platform_->sleep(descriptors, deadline);
}

/// False if it answers no probe of ours.
bool Prober::on_datagram(ConstBytes bytes, Time now) {
    wire::Reader reader(bytes);
    const auto head = reader.get<wire::ProbeHead>();
    const auto asked = unanswered_.find(head.id);
    if (!wire::is_probe(bytes) || asked == unanswered_.end()) return false;

    ProbeAnswer answer{.probe = asked->second.probe,
                       .round_trip = now - asked->second.sent,
                       .oldest_version = head.oldest_version,
                       .newest_version = head.version};
    if (head.kind == wire::ProbeKind::other_version) {
        answer.status = Status::unsupported;
    } else if (head.kind != wire::ProbeKind::answer || !read_body(head, reader, answer)) {
        return false;
    }
    answers_.push_back(answer);
    unanswered_.erase(asked);
    return true;
}

bool Prober::read_body(const wire::ProbeHead& head, wire::Reader& reader, ProbeAnswer& answer) {
    const auto body = reader.get<wire::ProbeBody>();
    if (!reader.ok() || head.version != wire::protocol_version) return false;
    answer.status = body.status;
    if (body.status == Status::job_key_mismatch) return true;

    std::vector<wire::RailOffer> offers(std::min<std::size_t>(body.links, wire::max_probe_links));
    for (wire::RailOffer& offer : offers) offer = reader.get<wire::RailOffer>();
    const auto is_too_narrow = [](const wire::RailOffer& offer) { return offer.mtu < driver::min_mtu; };
    if (offers.empty() || std::ranges::any_of(offers, is_too_narrow)) return false;
    if (body.proof != session::probe_proof(identity_, head, body)) return false;

    answer.address =
        driver::pack({.home = offers[0].locator, .incarnation = body.incarnation, .host = body.host});
    answer.round_trip -= std::min(answer.round_trip, Duration(body.hold_ns));
    if (!peer_.is_bare() && peer_.incarnation != body.incarnation) answer.status = Status::peer_restarted;
    if (answer.status == Status::ok && !std::exchange(knows_all_rails_, true))
        add_other_rails(std::move(offers), is_on_this_host(body.host));
    return true;
}

std::vector<LinkStatistics> Prober::statistics() const {
    std::vector<LinkStatistics> links;
    for (const session::Port& port : ports_) {
        links.push_back(port.statistics);
        links.back().driver = port.link->counters();
    }
    return links;
}

}  // namespace braid::progress
