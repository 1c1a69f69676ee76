#include "tests/sim/link.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "tests/sim/process.hpp"

namespace braid::sim {
namespace {

using driver::Reliability;

constexpr std::size_t poll_batch = 32;

}  // namespace

Link::Link(Fabric& fabric, LinkOwner& owner, Station station, std::uint32_t mtu, std::uint64_t incarnation)
    : fabric_(fabric), owner_(owner), station_(station), agenda_(fabric.world()), rdma_(fabric, *this) {
    const FabricOptions& options = fabric.options();
    traits_ = {
        .device = "sim",
        .locator = fabric.locator(station, incarnation),
        .reliability = options.reliability,
        .mtu = options.reliability == Reliability::local ? options.mtu : std::min(mtu, options.mtu),
        .paths = options.reliability == Reliability::lossy ? options.paths : 1,
        .path_burst = options.path_burst,
        .has_gso = options.path_burst != 0,
        .jitter = options.jitter,
        .max_window = options.max_window,
    };
    fabric.plug(station, *this);
}

Link::~Link() {
    const OutsideProcess outside;
    if (plugged_) rdma_.check_idle();
    unplug();
    owner_.on_link_closed(*this);
}

void Link::unplug() {
    if (!std::exchange(plugged_, false)) return;
    arrived_.clear();
    rdma_.abandon();
    fabric_.unplug(station_);
}

int Link::affinity(const driver::Locator& remote) const noexcept {
    return is_local() || fabric_.station_at(remote) ? 2 : 0;
}

Status Link::connect(const driver::Locator& remote, std::uint32_t owner, driver::Route& route) noexcept {
    const OutsideProcess outside;
    if (fabric_.world().random().chance(fabric_.faults.connect_refusal)) return Status::again;
    const auto station = fabric_.station_at(remote);
    if (!station) return is_local() ? Status::peer_died : Status::unreachable;

    // Numbers are reused at once, so that a stale one does visible harm.
    if (free_routes_.empty()) {
        free_routes_.push_back(routes_.size());
        routes_.emplace_back();
    }
    route = free_routes_.back();
    free_routes_.pop_back();
    routes_[route] = {.to = *station, .owner = owner, .serial = ++routes_made_};
    return Status::ok;
}

void Link::disconnect(driver::Route route) noexcept {
    const OutsideProcess outside;
    if (!destination(route)) return;
    rdma_.cut_short(route);
    routes_[route] = {};
    free_routes_.push_back(route);
    std::erase_if(fates_, [&](const Fate& fate) { return fate.route == route; });
}

std::optional<Station> Link::destination(driver::Route route) const {
    const bool is_open = route < routes_.size() && routes_[route].serial != 0;
    if (!check(is_open, "station {} used route {}, which is not open", station_, route)) return {};
    return routes_[route].to;
}

std::size_t Link::send(driver::Route route, std::span<const driver::Outgoing> batch) noexcept {
    const OutsideProcess outside;
    if (!destination(route) || !plugged_ || routes_[route].peer_gone) return batch.size();
    std::size_t taken = 0;
    for (; taken < batch.size() && has_room(routes_[route]); ++taken) {
        if (fabric_.world().random().chance(fabric_.faults.send_refusal)) break;
        transmit(route, batch[taken]);
    }
    if (taken > 0) owner_.on_link_used();
    if (taken == batch.size()) return taken;

    ++fabric_.counts.refused_sends;
    if (has_room(routes_[route])) return taken;  // No signal will follow.
    if (!std::exchange(refused_, true) && !is_local()) {
        agenda_.at(busy_slots_.front(), [this] {
            refused_ = false;
            signal();
        });
    }
    return taken;
}

std::byte* Link::reserve(driver::Route route, std::size_t size) noexcept {
    const OutsideProcess outside;
    if (!is_local() || !destination(route) || !has_room(routes_[route])) return nullptr;
    if (fabric_.world().random().chance(fabric_.faults.send_refusal)) return nullptr;
    reserved_.assign(size, std::byte{0xee});
    return reserved_.data();
}

void Link::commit(driver::Route route, std::size_t size) noexcept {
    const OutsideProcess outside;
    check(size == reserved_.size(), "{} bytes were reserved, and {} committed", reserved_.size(), size);
    if (plugged_ && !routes_[route].peer_gone) {
        transmit(route, {.head = reserved_});
        owner_.on_link_used();
    }
    reserved_.clear();
}

bool Link::has_room(const RouteState& route) {
    if (is_local()) return route.unread < fabric_.options().send_slots;
    while (!busy_slots_.empty() && busy_slots_.front() <= fabric_.world().now()) busy_slots_.pop_front();
    return busy_slots_.size() < fabric_.options().send_slots;
}

void Link::transmit(driver::Route route, const driver::Outgoing& datagram) {
    RouteState& state = routes_[route];
    Packet packet{.from = station_, .to = state.to, .path = datagram.path};
    packet.bytes.reserve(datagram.head.size() + datagram.body.size());
    packet.bytes.insert(packet.bytes.end(), datagram.head.begin(), datagram.head.end());
    packet.bytes.insert(packet.bytes.end(), datagram.body.begin(), datagram.body.end());

    const Link* receiver = fabric_.link_at(state.to);
    const std::uint32_t mtu = std::min(traits_.mtu, receiver ? receiver->traits_.mtu : traits_.mtu);
    check(packet.bytes.size() <= mtu, "a packet of {} bytes exceeds the MTU of {}", packet.bytes.size(), mtu);
    check(datagram.path < traits_.paths, "path {} does not exist", datagram.path);

    if (is_local() || (traits_.reliability == Reliability::reliable && datagram.cookie != 0)) {
        packet.report = [self = std::weak_ptr(self_), route, serial = state.serial,
                         cookie = datagram.cookie](bool delivered) {
            if (const auto link = self.lock()) (*link)->on_report(route, serial, {cookie, delivered});
        };
    }
    if (is_local()) ++state.unread;
    const Time left = fabric_.send(std::move(packet));
    if (!is_local())
        busy_slots_.push_back(left + fabric_.world().random().up_to(fabric_.faults.completion_delay));
}

void Link::on_report(driver::Route route, std::uint64_t serial, driver::SendResult result) {
    // A late report may come after the peer's answer to the very packet.
    const Duration delay = fabric_.world().random().up_to(fabric_.faults.completion_delay);
    agenda_.in(delay, [=, this] {
        if (!plugged_ || routes_[route].serial != serial) return;
        if (is_local()) {
            --routes_[route].unread;
            if (!std::exchange(refused_, false)) return;
        } else {
            fates_.push_back({route, result});
        }
        signal();
    });
}

bool Link::accept(Packet packet) {
    if (!is_local() && arrived_.size() >= fabric_.options().receive_slots) return false;
    arrived_.push_back(std::move(packet));
    signal();
    return true;
}

void Link::on_peer_gone(Station station) {
    for (RouteState& state : routes_) {
        if (state.serial == 0 || state.to != station) continue;
        state.peer_gone = true;
        failures_due_ = true;
        signal();
    }
}

void Link::on_copy_ended(driver::RdmaResult result) {
    copies_ended_.push_back(result);
    signal();
}

void Link::signal() {
    owner_.on_link_ready(std::exchange(armed_, false));
}

bool Link::has_events() const {
    return !arrived_.empty() || !fates_.empty() || !copies_ended_.empty() || failures_due_;
}

driver::Events Link::poll() noexcept {
    const OutsideProcess outside;
    release_polled();
    while (!arrived_.empty() && polled_.size() < poll_batch) {
        polled_.push_back(std::move(arrived_.front()));
        arrived_.pop_front();
        received_.push_back({polled_.back().bytes, polled_.back().congested});
        if (polled_.back().report) polled_.back().report(true);
    }
    sent_.clear();
    for (const Fate& fate : fates_) sent_.push_back(fate.result);
    fates_.clear();
    copied_.clear();
    copied_.swap(copies_ended_);
    collect_failures();

    const driver::Events events{received_, sent_, copied_, failed_};
    if (!events.empty()) owner_.on_link_used();
    return events;
}

void Link::collect_failures() {
    failed_.clear();
    if (!arrived_.empty() || !std::exchange(failures_due_, false)) return;
    for (driver::Route route = 0; route < routes_.size(); ++route) {
        RouteState& state = routes_[route];
        if (!state.peer_gone || std::exchange(state.failure_reported, true)) continue;
        failed_.push_back({route, state.owner, Status::peer_died});
    }
}

void Link::release_polled() {
    for (Packet& packet : polled_) {
        if (!packet.bytes.empty()) std::memset(packet.bytes.data(), 0xdb, packet.bytes.size());
    }
    polled_.clear();
    received_.clear();
}

Duration Link::arm() noexcept {
    const OutsideProcess outside;
    release_polled();
    armed_ = true;
    return forever;
}

}  // namespace braid::sim
