#include "datapath/progress/prober.hpp"

#include <algorithm>

#include "datapath/progress/local_probe_link.hpp"

namespace braid::progress {
namespace {

constexpr std::uint32_t remembered_probes = 4096;

}  // namespace

Prober::Prober(std::unique_ptr<Platform> platform, const driver::Address& peer, const std::string& job_key)
    : platform_(std::move(platform)), peer_(peer), identity_(job_key, {}), next_id_(platform_->random()) {
    const std::uint64_t incarnation = platform_->random() | (~driver::local_transport_mask + 1);
    const driver::Selection selection = platform_->select_devices(std::nullopt, incarnation);
    driver::open_each(selection.links,
                      [&](const driver::LinkChoice& choice) { devices_.push_back({choice.open({})}); });
    identity_.address = {driver::Address::current_version, driver::shm_locator(incarnation), incarnation,
                         identity_.keyed_host(platform_->host_id())};
    if (selection.open_local) {
        auto transport = selection.open_local(incarnation & driver::local_transport_mask);
        devices_.push_back({local_probe_link(std::move(transport), identity_.address, *platform_)});
    }

    add_rail(closest_free_device(peer.home), peer.home);
    if (peer.home.family != driver::Family::shm && is_on_this_host(peer.host)) {
        const driver::Locator nearby = driver::shm_locator(peer.incarnation);
        add_rail(closest_free_device(nearby), nearby);
    }
}

std::vector<ProbeRail> Prober::rails() const {
    std::vector<ProbeRail> described;
    described.reserve(rails_.size());
    for (const Rail& rail : rails_) {
        described.push_back({.device = rail.device != nullptr ? rail.device->traits.device : "",
                             .remote = driver::to_string(rail.remote),
                             .status = rail.status == Status::again ? Status::ok : rail.status,
                             .paths = rail.device != nullptr ? rail.device->traits.paths : 0,
                             .mtu = rail.mtu()});
    }
    return described;
}

/// It may be one that cannot reach the locator, if no other of the family can.
Prober::OpenDevice* Prober::closest_free_device(const driver::Locator& remote) {
    OpenDevice* best = nullptr;
    for (OpenDevice& device : devices_) {
        if (device.family() != remote.family || device.routes > 0) continue;
        if (best == nullptr || device.link->affinity(remote) > best->link->affinity(remote)) best = &device;
    }
    return best;
}

Prober::Rail& Prober::add_rail(OpenDevice* device, const driver::Locator& remote) {
    Rail& rail = rails_.emplace_back(Rail{.device = device, .remote = remote});
    if (device != nullptr && device->link->affinity(remote) > 0) {
        ++device->routes;
        connect(rail);
    }
    return rail;
}

void Prober::connect(Rail& rail) {
    rail.status = rail.device->link->connect(rail.remote, &rail - rails_.data(), rail.route);
}

// Links pair as in a connection (net/rails.cpp), but in every family, not just the best.
void Prober::add_other_rails(std::vector<wire::LinkEntry> remotes, bool same_host) {
    rails_[0].remote_mtu = remotes[0].mtu;  // The home link, by whichever of its addresses it was reached.
    remotes.erase(remotes.begin());
    const bool wants_shm = same_host && rails_.size() == 1;
    std::erase_if(remotes, [&](const wire::LinkEntry& remote) {
        return remote.locator.family == driver::Family::shm && !wants_shm;
    });

    for (OpenDevice& device : devices_) {
        const auto affinity = [&](const wire::LinkEntry& remote) {
            return remote.locator.family == device.family() ? device.link->affinity(remote.locator) : 0;
        };
        const auto closest = std::ranges::max_element(remotes, {}, affinity);
        if (device.routes > 0 || closest == remotes.end() || affinity(*closest) == 0) continue;
        add_rail(&device, closest->locator).remote_mtu = closest->mtu;
        remotes.erase(closest);
    }
    for (const wire::LinkEntry& remote : remotes)
        add_rail(closest_free_device(remote.locator), remote.locator);
}

Status Prober::send(const Probe& probe) {
    if (probe.rail >= rails_.size() || probe.size < min_probe_size) return Status::invalid_argument;
    Rail& rail = rails_[probe.rail];
    if (rail.status == Status::again) connect(rail);
    if (rail.status != Status::ok) return rail.status;
    OpenDevice& device = *rail.device;
    if (probe.path >= device.traits.paths) return Status::invalid_argument;
    if (probe.size > rail.mtu()) return Status::too_large;

    const wire::ProbeHead head{
        .id = next_id_, .reply_to = device.traits.locator, .path = static_cast<std::uint8_t>(probe.path)};
    const net::ProbePacket packet = net::make_question(identity_, head, peer_.incarnation, probe.size);
    const driver::Outgoing question{.head = packet.head(), .body = packet.padding, .path = head.path};

    const Time now = platform_->now();
    if (device.link->send(rail.route, {&question, 1}) == 0) return Status::again;
    ++device.statistics.packets_sent;
    device.statistics.bytes_sent += probe.size;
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
    for (OpenDevice& device : devices_) {
        const driver::Events events = device.link->poll();
        if (events.empty()) continue;
        busy = true;
        const Time now = platform_->now();
        for (const driver::Incoming& incoming : events.received) {
            ++device.statistics.packets_received;
            device.statistics.bytes_received += incoming.bytes.size();
            if (!on_datagram(incoming.bytes, now)) ++device.statistics.dropped_stray;
        }
        for (const driver::RouteFailure& failure : events.failed)
            rails_[failure.owner].status = failure.cause;
    }
    return busy;
}

void Prober::sleep(Time deadline) {
    std::vector<pollfd> descriptors;
    for (OpenDevice& device : devices_) {
        deadline = std::min(deadline, after(platform_->now(), device.link->arm()));
        descriptors.push_back({device.link->descriptor(), POLLIN, 0});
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

    std::vector<wire::LinkEntry> remotes(std::min<std::size_t>(body.links, driver::max_links));
    for (wire::LinkEntry& remote : remotes) remote = reader.get<wire::LinkEntry>();
    const auto is_too_narrow = [](const wire::LinkEntry& remote) { return remote.mtu < driver::min_mtu; };
    if (remotes.empty() || std::ranges::any_of(remotes, is_too_narrow)) return false;
    if (body.proof != net::probe_proof(identity_, head, body)) return false;

    answer.address =
        driver::pack({.home = remotes[0].locator, .incarnation = body.incarnation, .host = body.host});
    answer.round_trip -= std::min(answer.round_trip, Duration(body.hold_ns));
    if (!peer_.is_bare() && peer_.incarnation != body.incarnation) answer.status = Status::peer_restarted;
    if (answer.status == Status::ok && !std::exchange(knows_all_rails_, true))
        add_other_rails(std::move(remotes), is_on_this_host(body.host));
    return true;
}

std::vector<LinkStatistics> Prober::statistics() const {
    std::vector<LinkStatistics> links;
    for (const OpenDevice& device : devices_) {
        links.push_back(device.statistics);
        links.back().driver = device.link->counters();
    }
    return links;
}

}  // namespace braid::progress
