#include "datapath/progress/prober.hpp"

#include <algorithm>

#include "datapath/progress/local_probe_link.hpp"
#include "driver/opening.hpp"

namespace braid::progress {
namespace {

using driver::Family;
using packet::EndpointLink;
using Wanted = net::EndpointLinks::Wanted;

constexpr std::uint32_t remembered_probes = 4096;

}  // namespace

Prober::Prober(std::unique_ptr<Platform> platform, const driver::Address& peer, const std::string& job_key)
    : platform_(std::move(platform)),
      peer_(peer),
      identity_(job_key, {}),
      links_([this](const auto& choice, const auto& own) { return adopt(choice.open({own})); }),
      next_id_(platform_->random()) {
    const std::uint64_t incarnation = platform_->random() | (~driver::local_transport_mask + 1);
    const driver::Selection selection = platform_->select_devices(std::nullopt, incarnation);
    links_.open(selection, std::nullopt, identity_,
                [this](const auto& choice, const auto& own) { return adopt(choice.open({own})); });
    identity_.address = {driver::Address::current_version, driver::shm_locator(incarnation), incarnation,
                         identity_.keyed_host(platform_->host_id())};
    if (auto transport = driver::open_local(selection, incarnation & driver::local_transport_mask)) {
        local_ = adopt(local_probe_link(std::move(transport), identity_.address, *platform_));
    }

    if (peer.home.family != Family::shm) add_first_rail();
    if (peer.home.family == Family::shm || is_on_this_host(peer.host)) add_local_rail(peer.incarnation);
    named_rails_ = rails_.size();
}

EndpointLink Prober::adopt(std::unique_ptr<driver::Link> link) {
    driver::Link& own = *owned_links_.emplace_back(std::move(link));
    const driver::Traits& traits = own.traits();
    return {
        .link = &own, .traits = &traits, .locator = traits.locator, .statistics = {.device = traits.device}};
}

std::vector<ProbeRail> Prober::rails() const {
    std::vector<ProbeRail> described;
    described.reserve(rails_.size());
    for (const Rail& rail : rails_) {
        described.push_back({.device = rail.local != nullptr ? rail.local->traits->device : "",
                             .remote = driver::to_string(rail.remote),
                             .status = rail.status == Status::again ? Status::ok : rail.status,
                             .paths = rail.local != nullptr ? rail.local->traits->paths : 0,
                             .mtu = rail.mtu()});
    }
    return described;
}

/// For a locator that no link suits, so that its rail can say which one fails to reach it.
EndpointLink* Prober::free_link_of(Family family) {
    for (EndpointLink& link : links_.all()) {
        const auto has_it = [&](const Rail& rail) {
            return rail.local != nullptr && rail.local->name == link.name;
        };
        if (link.family() == family && std::ranges::none_of(rails_, has_it)) return &link;
    }
    return nullptr;
}

Prober::Rail& Prober::add_rail(EndpointLink* local, const driver::Locator& remote) {
    Rail& rail = rails_.emplace_back(Rail{.local = local, .remote = remote});
    if (local != nullptr && net::affinity(*local, remote) > 0) connect(rail);
    return rail;
}

void Prober::connect(Rail& rail) {
    rail.status = rail.local->link->connect(rail.remote, 0, rail.route);
}

void Prober::add_first_rail() {
    for (EndpointLink* link : links_.ways_to(peer_.home, Wanted::first_choice)) {
        rails_.clear();
        const Status status = add_rail(link, peer_.home).status;
        if (status == Status::ok || status == Status::again) return;
    }
    if (rails_.empty()) add_rail(free_link_of(peer_.home.family), peer_.home);
}

void Prober::add_fallback_rails() {
    for (EndpointLink* link : links_.ways_to(peer_.home, Wanted::fallbacks_too)) {
        if (link != rails_[0].local) add_rail(link, peer_.home);
    }
}

/// The rail of the first answer is the one that a connection takes, so the other fallbacks go.
void Prober::keep_one_fallback(ProbeAnswer& answer) {
    const std::size_t answered = answer.probe.rail;
    for (std::size_t i = named_rails_; i < rails_.size(); ++i) {
        if (i != answered && rails_[i].status == Status::ok)
            rails_[i].local->link->disconnect(rails_[i].route);
    }
    std::erase_if(unanswered_, [&](const auto& entry) { return entry.second.probe.rail >= named_rails_; });
    const bool is_fallback = answered >= named_rails_;
    if (is_fallback) {
        rails_[named_rails_] = rails_[answered];
        answer.probe.rail = named_rails_;
    }
    rails_.resize(named_rails_ + (is_fallback ? 1 : 0));
}

void Prober::add_local_rail(std::uint64_t incarnation) {
    add_rail(local_ ? &*local_ : nullptr, driver::shm_locator(incarnation));
}

// Links pair as in a connection, but in every family, not just the best.
void Prober::add_other_rails(std::size_t first, std::span<const wire::LinkEntry> remotes) {
    // The home link, by whichever of its addresses it was reached.
    rails_[0].remote_mtu = rails_[first].remote_mtu = remotes[0].mtu;
    net::PairedLinks paired;
    paired.remote[remotes[0].name] = true;
    std::span<EndpointLink> locals;
    if (const EndpointLink* local = rails_[first].local; local != nullptr) {
        paired.local[local->name] = true;
        if (local->family() != Family::shm) locals = links_.listed_with(*local);
    }

    for (const Family family : driver::link_families) {
        net::pair_links(family, locals, remotes, paired,
                        [&](EndpointLink& local, const wire::LinkEntry& remote) {
                            Rail& rail = add_rail(&local, remote.locator);
                            rail.remote_mtu = remote.mtu;
                            const Status status = rail.status;
                            if (status == Status::unreachable) rails_.pop_back();
                            if (status != Status::unreachable) paired.remote[remote.name] = true;
                            return status;
                        });
    }
    for (const wire::LinkEntry& remote : remotes) {
        if (paired.remote[remote.name] || remote.locator.family == Family::shm) continue;
        add_rail(free_link_of(remote.locator.family), remote.locator);
    }
}

Status Prober::send(const Probe& probe) {
    if (probe.rail >= rails_.size() || probe.size < min_probe_size) return Status::invalid_argument;
    Rail& rail = rails_[probe.rail];
    if (rail.status == Status::again) connect(rail);
    if (rail.status != Status::ok) return rail.status;
    EndpointLink& local = *rail.local;
    if (probe.path >= local.traits->paths) return Status::invalid_argument;
    if (probe.size > rail.mtu()) return Status::too_large;

    const wire::ProbeHead head{
        .id = next_id_, .reply_to = local.locator, .path = static_cast<std::uint8_t>(probe.path)};
    const net::ProbePacket packet = net::make_question(identity_, head, peer_.incarnation, probe.size);
    const driver::Outgoing question{.head = packet.head(), .body = packet.padding, .path = head.path};

    const Time now = platform_->now();
    if (local.send(rail.route, {&question, 1}) == 0) return Status::again;
    unanswered_.erase(next_id_ - remembered_probes);
    unanswered_[next_id_++] = {probe, now};
    if (probe.rail == 0 && !knows_all_rails_ && ++sent_on_first_ == net::hellos_on_one_link)
        add_fallback_rails();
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
    for_each_link(*this, [&](EndpointLink& local) {
        const driver::Events events = local.link->poll();
        if (events.empty()) return;
        busy = true;
        const Time now = platform_->now();
        for (const driver::Incoming& incoming : events.received) {
            ++local.statistics.packets_received;
            local.statistics.bytes_received += incoming.bytes.size();
            if (!on_datagram(incoming.bytes, now)) ++local.statistics.dropped_stray;
        }
        for (const driver::RouteFailure& failure : events.failed) on_route_failure(local, failure);
    });
    return busy;
}

void Prober::on_route_failure(const EndpointLink& local, const driver::RouteFailure& failure) {
    for (Rail& rail : rails_) {
        if (rail.local == &local && rail.status == Status::ok && rail.route == failure.route)
            rail.status = failure.cause;
    }
}

void Prober::sleep(Time deadline) {
    std::vector<pollfd> descriptors;
    for (const std::unique_ptr<driver::Link>& link : owned_links_) {
        deadline = std::min(deadline, after(platform_->now(), link->arm()));
        descriptors.push_back({link->descriptor(), POLLIN, 0});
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
    std::vector<wire::LinkEntry> remotes;
    if (head.kind == wire::ProbeKind::other_version) {
        answer.status = Status::unsupported;
    } else if (head.kind != wire::ProbeKind::answer || !read_body(head, reader, answer, remotes)) {
        return false;
    }
    unanswered_.erase(asked);
    if (answer.status == Status::ok && !std::exchange(knows_all_rails_, true)) learn_rails(answer, remotes);
    answers_.push_back(answer);
    return true;
}

void Prober::learn_rails(ProbeAnswer& answer, std::span<const wire::LinkEntry> remotes) {
    keep_one_fallback(answer);
    add_other_rails(answer.probe.rail >= named_rails_ ? named_rails_ : 0, remotes);
    const driver::Address peer = driver::unpack(answer.address);
    const auto is_local = [](const Rail& rail) { return rail.remote.family == Family::shm; };
    if (is_on_this_host(peer.host) && std::ranges::none_of(rails_, is_local))
        add_local_rail(peer.incarnation);
}

bool Prober::read_body(const wire::ProbeHead& head, wire::Reader& reader, ProbeAnswer& answer,
                       std::vector<wire::LinkEntry>& remotes) const {
    const auto body = reader.get<wire::ProbeBody>();
    if (!reader.ok() || head.version != wire::protocol_version) return false;
    answer.status = body.status;
    if (body.status == Status::job_key_mismatch) return true;

    remotes.resize(std::min<std::size_t>(body.links, driver::max_links));
    for (wire::LinkEntry& remote : remotes) remote = reader.get<wire::LinkEntry>();
    const auto is_too_narrow = [](const wire::LinkEntry& remote) { return remote.mtu < driver::min_mtu; };
    if (remotes.empty() || std::ranges::any_of(remotes, is_too_narrow)) return false;
    if (body.proof != net::probe_proof(identity_, head, body)) return false;

    answer.address =
        driver::pack({.home = remotes[0].locator, .incarnation = body.incarnation, .host = body.host});
    answer.round_trip -= std::min(answer.round_trip, Duration(body.hold_ns));
    if (!peer_.is_bare() && peer_.incarnation != body.incarnation) answer.status = Status::peer_restarted;
    return true;
}

std::vector<LinkStatistics> Prober::statistics() const {
    std::vector<LinkStatistics> links;
    for_each_link(*this, [&](const EndpointLink& local) {
        links.push_back(local.statistics);
        links.back().driver = local.link->counters();
    });
    return links;
}

}  // namespace braid::progress
